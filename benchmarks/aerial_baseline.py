"""The shipped airborne model beside PDAL's SMRF, on labelled tiles with their classes erased.

    python -m benchmarks.aerial_baseline FOLDER ...     # errors
    python -m benchmarks.aerial_baseline                # speed, on 10 million generated points

`pdal` must be on the PATH; conda-forge has it.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import command, in_fresh_process, processor, seconds
from gauss_jax.io.las.layout import LasFile
from gauss_jax.io.las.writing import write_las
from gauss_jax.io.listing import files_in
from gauss_jax.io.points import LAS_SUFFIXES
from gauss_jax.viz.report import table

TARGET = "3.5 times as fast as SMRF, within 2 GB"
POINTS = 10_000_000


def smrf(source: Path, target: Path) -> None:
    """PDAL's defaults, after its two noise filters."""
    stages = "elm", "outlier", "smrf", "--filters.smrf.ignore=Classification[7:7]"
    subprocess.run(
        ["pdal", "translate", source, target, *stages, "--writers.las.forward=all"],
        check=True,
        capture_output=True,
    )


def errors(folder: Path, scratch: Path) -> list[dict[str, Any]]:
    for name in ("erased", "SMRF", "aerial"):
        (scratch / name).mkdir()
    for path in files_in(folder, LAS_SUFFIXES):
        write_las(
            path, erased := scratch / "erased" / path.name, np.zeros(LasFile(path).count, int), {}
        )
        smrf(erased, scratch / "SMRF" / path.name)
        command("segment", erased, "--out", scratch / "aerial" / path.name)
    rows: dict[str, dict[str, Any]] = {}
    for method in ("aerial", "SMRF"):
        command("score", scratch / method, folder, "--out", scratch / "score")
        found = json.loads((scratch / "score/score.json").read_text())
        for row in (*found["files"], {"file": "mean", **found["headline"]}):
            own = {f"{key}, {method}": row[key] for key in ("ground error", "terrain error")}
            rows.setdefault(row["file"], {"file": row["file"]}).update(own)
    return list(rows.values())


def speed(scratch: Path) -> list[dict[str, Any]]:
    (warm_up,), _ = in_fresh_process(
        "benchmarks.user_paths", "made", "write_tile", str(scratch), 300_000
    )
    (tile,), _ = in_fresh_process(
        "benchmarks.user_paths", "made", "write_tile", str(scratch), POINTS
    )
    command("segment", warm_up, "--out", scratch / "out.laz", "--votes=1")
    ours, peak = command("segment", tile, "--out", scratch / "out.laz")
    theirs = seconds(lambda: smrf(Path(tile), scratch / "smrf.laz"), 1, 0)
    rows = [
        {"method": "aerial", "seconds": ours, "GB": peak},
        {"method": "SMRF", "seconds": theirs},
    ]
    return [row | {"points/s": round(POINTS / row["seconds"])} for row in rows]


def main() -> None:
    print(f"{processor()}; the target is {TARGET}")
    for folder in sys.argv[1:] or [None]:
        with tempfile.TemporaryDirectory() as scratch:
            print(table(errors(Path(folder), Path(scratch)) if folder else speed(Path(scratch)), 3))


if __name__ == "__main__":
    main()
