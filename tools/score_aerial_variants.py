"""The shipped airborne model's three-class mIoU on bare, thinned and tilted copies of tiles.

python tools/score_aerial_variants.py TILE.laz ...
"""

import sys

import laspy
import numpy as np

import gauss_jax
from gauss_jax.segmentation.classes import class_numbers
from gauss_jax.segmentation.evaluation.scoring import confusion_matrix, three_class_miou
from gauss_jax.viz.report import table

CODES = np.arange(1, 7)

rows = []
for path in sys.argv[1:]:
    tile = laspy.read(path)
    true = class_numbers(np.array(tile.classification), CODES)
    xyz, true = tile.xyz[true >= 0] - tile.xyz.min(0), true[true >= 0]
    # Each point's rank in a random order, as the density at which it would still be kept.
    density = np.random.default_rng(0).permutation(len(xyz)) / np.prod(xyz.max(0)[:2])
    variants = {
        "coordinates only": (np.inf, 0),
        "5 points/m²": (5, 0),
        "0.3 points/m²": (0.3, 0),
        "60% slope": (np.inf, 0.6),
    }
    row = {"tile": path}
    for name, (most, slope) in variants.items():
        kept = density < most
        found = gauss_jax.segment(xyz[kept] + slope * xyz[kept, :1] * (0, 0, 1))
        confusion = confusion_matrix(true[kept], class_numbers(found, CODES), len(CODES))
        row[name] = three_class_miou(confusion, CODES.tolist())
    rows.append(row)
print(table(rows, 3))
