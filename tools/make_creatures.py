"""Write a generated family of four-legged creatures in vertex correspondence, to try `custom`.

python tools/make_creatures.py FOLDER [COUNT] [SEED]
"""

import argparse
from pathlib import Path

import numpy as np

from gauss_jax.bodies.creatures import creature
from gauss_jax.io.ply import write_ply

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("count", type=int, nargs="?", default=64)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(args.seed)
    for index in range(args.count):
        write_ply(args.folder / f"creature_{index:03}.ply", creature(generator))
