"""Folders of tiles beside the same points in one file.

python -m benchmarks.survey                  # speed
python -m benchmarks.survey TILE.laz ...     # accuracy at the seams of tiles cut in four
"""

import copy
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import laspy
import numpy as np

from benchmarks.inputs import write_tile
from benchmarks.timing import command, processor, seconds
from gauss_jax import cli, segment
from gauss_jax.io import asprs
from gauss_jax.segmentation.folders import plan
from gauss_jax.viz.report import table

TARGETS = "1.5 times the one file; seconds to plan; 0.3 points of accuracy"
SEAM = 3  # Metres.


def cut(data: laspy.LasData, count: int, folder: Path) -> np.ndarray:
    """Into count × count files. Returns the number of each point's."""
    folder.mkdir()
    xy = data.xyz[:, :2] - data.xyz[:, :2].min(0)
    numbers = (xy / xy.max(0) * count).astype(int).clip(max=count - 1) @ [count, 1]
    order = np.argsort(numbers, kind="stable")
    for number, rows in enumerate(np.split(order, np.cumsum(np.bincount(numbers))[:-1])):
        laspy.LasData(copy.deepcopy(data.header), data.points[rows]).write(folder / f"{number}.laz")
    return numbers


def speed(scratch: Path) -> list[dict[str, Any]]:
    one = write_tile(scratch, 10_000_000)
    cut(laspy.read(one), 10, scratch / "tiles")
    command("segment", scratch / "tiles/0.laz", "--out", scratch / "warm.laz", "--votes=1")
    cases = {
        "10 million points in one file": (one, scratch / "out.laz"),
        "the same in 100 tiles": (scratch / "tiles", scratch / "out"),
        "again, with nothing due": (scratch / "tiles", scratch / "out"),
        "with --terrain": (scratch / "tiles", scratch / "out", "--terrain"),
    }
    rows = [
        {"case": name, "seconds": command("segment", source, "--out", *rest)[0]}
        for name, (source, *rest) in cases.items()
    ]
    rows.append(
        {
            "case": "score, on those 100 tiles",
            "seconds": command(
                "score", scratch / "out", scratch / "tiles", "--out", scratch / "score"
            )[0],
        }
    )
    whole = laspy.read(one)
    cut(
        laspy.LasData(whole.header, whole.points[np.arange(0, len(whole), 20)]),
        100,
        scratch / "many",
    )
    with mock.patch("gauss_jax.segmentation.command.run_folder"):  # All but the work itself.
        line = ["segment", str(scratch / "many"), "--out", str(scratch / "none")]
        planning = seconds(lambda: cli.main(line), 1, 0)
    return [*rows, {"case": "planning 10,000 tiles", "seconds": planning}]


def seams(path: Path, scratch: Path) -> dict[str, Any]:
    """The share of points near a seam that are right as ground, vegetation or building."""
    data = laspy.read(path)
    true = np.array(data.classification)
    data.classification[:] = 0
    data.write(scratch / "whole.laz")
    numbers, xy = cut(data, 2, scratch / "tiles"), data.xyz[:, :2]
    is_scored = (np.abs(xy - (xy.min(0) + xy.max(0)) / 2) < SEAM).any(1) & (true >= 2) & (true <= 6)
    plan.BLOCK_POINTS = 1  # Each on its own with a margin, as large tiles go.
    cli.main(["segment", str(scratch / "tiles"), "--out", str(scratch / "out")])
    found = {name: np.zeros_like(true) for name in ("with context", "each alone")}
    for number in range(4):
        found["with context"][numbers == number] = laspy.read(
            scratch / f"out/{number}.laz"
        ).classification
        found["each alone"][numbers == number] = segment(scratch / f"tiles/{number}.laz")

    def accuracy(labels: np.ndarray) -> float:
        is_right = (labels == true) | (asprs.is_vegetation(labels) & asprs.is_vegetation(true))
        return 100 * is_right[is_scored].mean()

    found = {"merged": segment(scratch / "whole.laz"), **found}
    return {"tile": path.name, **{name: accuracy(labels) for name, labels in found.items()}}


def main() -> None:
    rows = []
    for path in sys.argv[1:] or [None]:
        with tempfile.TemporaryDirectory() as scratch:
            rows += [seams(Path(path), Path(scratch))] if path else speed(Path(scratch))
    print(f"{processor()}; the targets are {TARGETS}\n{table(rows, 2)}")


if __name__ == "__main__":
    main()
