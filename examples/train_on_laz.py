"""Train on your own labelled LAZ files and apply the model. Generated scenes stand in for yours.

python examples/train_on_laz.py OUT [--config.KEY=VALUE ...]
"""

import sys
from pathlib import Path

import laspy
import numpy as np

import gauss_jax
from gauss_jax.segmentation.data.scenes import generate_scene

out, rng = Path(sys.argv[1]), np.random.default_rng(0)
(out / "tiles").mkdir(parents=True, exist_ok=True)
for name in ("tiles/north", "tiles/east", "tiles/south", "new"):
    scene, tile = generate_scene(rng), laspy.create(point_format=6)
    tile.x, tile.y, tile.z = scene.xyz.T
    tile.classification = scene.labels * (name != "new")
    tile.write(out / f"{name}.laz")

overrides = f"--config.data.path={out / 'tiles'}", "--config.train.steps=200", *sys.argv[2:]
gauss_jax.train(gauss_jax.load_config("stpc_custom", *overrides), out / "run")
labels = gauss_jax.segment(out / "new.laz", model=out / "run")
print(f"{np.mean(labels == scene.labels):.1%} of the new tile's points are right")
