"""Classify a folder of LiDAR tiles, make their terrain models, and score the result.

python examples/classify_survey.py OUT
"""

import sys
from pathlib import Path

import laspy
import numpy as np
import rasterio

from gauss_jax.cli import main as command  # command([...]) is `gauss-jax ...`.

out = Path(sys.argv[1])
command(["samples", str(out)])
command(["segment", f"{out}/tiles", "--out", f"{out}/classified", "--terrain"])

true = laspy.read(out / "reference/north_east.laz")
ground = true.xyz[true.classification == 2]
with rasterio.open(out / "classified/north_east.tif") as terrain:
    heights = np.concatenate([*terrain.sample(ground[:, :2])])
print(
    f"The terrain is {100 * np.median(np.abs(heights - ground[:, 2])):.1f} cm from the true ground"
)
command(["score", f"{out}/classified", f"{out}/reference", "--out", f"{out}/score"])
