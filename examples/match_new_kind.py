"""Teach the matcher a new kind of shape from one mesh, then match two others.

python examples/match_new_kind.py OUT [--config.KEY=VALUE ...]
"""

import sys
from pathlib import Path

import gauss_jax
from gauss_jax.cli import main as command  # command([...]) is `gauss-jax ...`.

out = Path(sys.argv[1])
command(["samples", str(out)])
config = gauss_jax.load_config("custom", f"--config.data.path={out}/creatures/0.ply", *sys.argv[2:])
gauss_jax.train(config, out / "run")

result = gauss_jax.match(out / "creatures/1.ply", out / "creatures/2.ply", model=out / "run")
print(f"The match has a confidence of {result.confidence:.0%}")
print(gauss_jax.evaluate(out / "run", data=str(out / "creatures")).text)
