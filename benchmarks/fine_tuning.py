"""`aerial.finetune` on the western half of a forest tile: its time, and what it changes.

    python -m benchmarks.fine_tuning FOREST.laz TOWN.laz ... [--config.KEY=VALUE ...]

It scores the forest's eastern half and the towns, before and after.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import laspy
import numpy as np

from benchmarks.timing import command, processor
from gauss_jax.io import asprs
from gauss_jax.segmentation.evaluation.scoring import WITHOUT_OTHERS
from gauss_jax.viz.report import table

TARGET = "300 s; a terrain error under 3%; no new wires or buildings; mIoU falls by under 0.02"


def figures(tile: Path, model: object, scratch: Path) -> dict[str, Any]:
    result = scratch / "result.laz"
    command("segment", tile, "--out", result, "--model", model, "--relabel-all")
    command("score", result, tile, "--out", scratch / "score")
    found = json.loads((scratch / "score/score.json").read_text())["headline"]
    labels = laspy.read(result).classification
    row = {key: found.get(key) for key in ("terrain error", WITHOUT_OTHERS)}
    return row | {asprs.NAMES[c]: np.mean(labels == c) for c in (asprs.BUILDING, asprs.WIRE)}


def main(scratch: Path, forest: str, *rest: str) -> None:
    whole, overrides = laspy.read(forest), [own for own in rest if own.startswith("--")]
    is_west = whole.x < np.median(np.array(whole.x))
    whole[is_west].write(west := scratch / "west.laz")
    whole[~is_west].write(east := scratch / "east.laz")
    settings = f"--config.data.path={west}", f"--config.data.cache={scratch}", *overrides
    run = scratch / "run"
    seconds, peak = command("train", "--config=aerial.finetune", "--workdir", run, *settings)
    print(f"{processor()}: {seconds:.0f} s and {peak:.1f} GB. The target is {TARGET}.")
    rows = [
        {"tile": tile.stem, "model": when, **figures(tile, model, scratch)}
        for tile in (east, *(Path(own) for own in rest if own not in overrides))
        for when, model in (("before", "aerial"), ("after", run))
    ]
    print(table(rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *sys.argv[1:])
