"""Match two scans. Two generated bodies stand in for yours.

python examples/match_scans.py OUT
"""

import sys
from pathlib import Path

import numpy as np

import gauss_jax
from gauss_jax.cli import main
from gauss_jax.io.ply import write_ply
from gauss_jax.matching.data.collection import generated_members

out = Path(sys.argv[1])
out.mkdir(parents=True, exist_ok=True)
a, b = out / "a.ply", out / "b.ply"
for path in (a, b):
    write_ply(path, generated_members(path.name, 2, coarse=False)[0].shape)

main(["match", str(a), str(b), "--out", str(out)])  # The same as `gauss-jax match A B --out OUT`.

result = gauss_jax.match(a, b)
# These two bodies share their vertex numbers, so the true map is known.
misses = np.linalg.norm(result.b.vertices[result.a_to_b] - result.b.vertices, axis=1)
print(f"{result}; the median match is {100 * np.median(misses):.1f} cm from the truth")
