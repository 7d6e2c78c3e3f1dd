"""Match two scans. Generated bodies stand in for yours.

python examples/match_scans.py OUT
"""

import sys
from pathlib import Path

import numpy as np

import gauss_jax
from gauss_jax.cli import main as command  # command([...]) is `gauss-jax ...`.

out = Path(sys.argv[1])
command(["samples", str(out)])
a, b = out / "template.ply", out / "scans/whole.ply"
command(["match", str(a), str(b), "--out", str(out)])

result = gauss_jax.match(a, b)
# These two bodies share their vertex numbers, so the true map is known.
misses = np.linalg.norm(result.b.vertices[result.a_to_b] - result.b.vertices, axis=1)
print(f"{result}; the median match is {100 * np.median(misses):.1f} cm from the truth")
