"""Register a template onto a folder of scans, whole and partial, and read the table.

python examples/register_scans.py OUT
"""

import csv
import sys
from pathlib import Path

from gauss_jax.cli import main as command  # command([...]) is `gauss-jax ...`.

out = Path(sys.argv[1])
command(["samples", str(out)])
command(["register", f"{out}/template.ply", f"{out}/scans", "--out", f"{out}/fits"])

rows = list(csv.DictReader((out / "fits/report.csv").read_text().splitlines()))
print(f"The worst fit is {100 * max(float(row['distance']) for row in rows):.2f} cm from its scan")
for row in rows:
    print(f"{row['file']} shows {float(row['seen']):.0%} of the template")
