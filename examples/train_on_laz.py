"""Train on your own labelled LAZ files and apply the model. Generated tiles stand in for yours.

python examples/train_on_laz.py OUT [--config.KEY=VALUE ...]
"""

import sys
from pathlib import Path

import laspy
import numpy as np

import gauss_jax
from gauss_jax.cli import main as command  # command([...]) is `gauss-jax ...`.

out = Path(sys.argv[1])
command(["samples", str(out)])
settings = f"data.path={out / 'reference'}", "data.validation=north_east", "train.steps=200"
config = gauss_jax.load_config("stpc_custom", *(f"--config.{s}" for s in settings), *sys.argv[2:])
gauss_jax.train(config, out / "run")

labels = gauss_jax.segment(out / "tiles/north_east.laz", model=out / "run")
true = laspy.read(out / "reference/north_east.laz").classification
print(f"{np.mean(labels == true):.1%} of the held-out tile's points are right")
