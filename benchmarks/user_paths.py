"""Every path that users call, in fresh processes, with peak memory.

    python -m benchmarks.user_paths [start match segment data train large]

It runs on whichever device JAX finds. The compilation cache starts empty.
"""

import json
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import in_fresh_process, measure_process, processor, seconds

MODULE = "benchmarks.user_paths"
Row = tuple[str, float, float, str]  # What, seconds, GB, and a remark or target.


def _command(*arguments: object) -> tuple[float, float]:
    return measure_process("-c", "from gauss_jax.cli import main; main()", *arguments)[:2]


def start(folder: Path) -> Iterator[Row]:
    yield "import gauss_jax", *measure_process("-c", "import gauss_jax")[:2], ""
    yield "gauss-jax --help", *_command("--help"), ""


def match(folder: Path) -> Iterator[Row]:
    cases = (
        (1000, "cold", ""),
        (1000, "cached", "5 s"),
        (100_000, "cached", ""),
        (10**6, "cached", "30 s, 2 GB"),
    )
    for points, state, target in cases:
        files, _ = in_fresh_process(MODULE, "made", "write_scans", str(folder), points)
        yield (
            f"match, {points:,} points, {state}",
            *_command("match", *files, "--out", folder / "m"),
            target,
        )


def segment(folder: Path) -> Iterator[Row]:
    for points, state in ((10**5, "cold"), (10**5, "cached"), (10**6, "cached"), (10**7, "cached")):
        (tile,), _ = in_fresh_process(MODULE, "made", "write_tile", str(folder), points)
        time, peak = _command("segment", tile, "--out", folder / "out.laz")
        target = "; target 100,000 and 3 GB" * (points == 10**7)
        yield (
            f"segment, {points:,} points, {state}",
            time,
            peak,
            f"{points / time:,.0f} points/s{target}",
        )


def made(function: str, folder: str, points: int) -> list[str]:
    """In a process of its own, since a child's peak memory starts from its parent's."""
    from benchmarks import inputs

    return list(map(str, np.atleast_1d(getattr(inputs, function)(Path(folder), points))))


def batch_seconds(name: str, overrides: list[str]) -> list[float]:
    from gauss_jax import tasks

    config = tasks.load_config(name, *overrides)
    set_up, task = seconds(lambda: tasks.build_task(config), 1, 0), tasks.build_task(config)
    return [set_up, seconds(lambda: task.batch(1))]


def data(folder: Path) -> Iterator[Row]:
    for name, size in (
        ("4gh600", 24),
        ("4gh600", 240),
        ("human", 8),
        ("human", 128),
        ("stpc_demo", 4),
        ("stpc_demo", 40),
    ):
        (set_up, batch), peak = in_fresh_process(
            MODULE, "batch_seconds", name, [f"--config.train.batch_size={size}"]
        )
        yield (
            f"one batch of {size}, {name}",
            batch,
            peak,
            f"{1 / batch:.1f} a second on one thread; set-up {set_up:.1f} s",
        )


def checkpoint_seconds(run: str, copy: str) -> list[float]:
    from gauss_jax.training import checkpoints
    from gauss_jax.training.runs import checkpoint_folder, work_path

    found: list[Any] = []
    source, parts = checkpoint_folder(work_path(run), "latest"), ("weights", "optimizer")
    load = seconds(lambda: found.append(checkpoints.load_newest(source, parts)), 1, 0)
    writer = checkpoints.Writer(work_path(copy), keep=1)
    pause = seconds(lambda: writer.save(*found[0]), 1, 0)
    return [pause, seconds(writer.close, 1, 0), load]


def train(folder: Path) -> Iterator[Row]:
    for name, steps in (("demo", 30), ("stpc_demo", 12), ("human", 5), ("4gh600", 2)):
        run = folder / name
        settings = f"--config.train.steps={steps}", "--config.train.log_every=1"
        time, peak = _command("train", "--config", name, "--workdir", run, *settings)
        lines = (run / "metrics.jsonl").read_text().splitlines()
        first, *rest = (json.loads(line)["seconds_per_step"] for line in lines)
        yield (
            f"train {name}, {steps} steps, cold",
            time,
            peak,
            f"first step {first:.1f} s, then {statistics.median(rest):.2f} s",
        )
        yield (
            f"evaluate {name}, 2 pairs or clouds",
            *_command("evaluate", "--workdir", run, "--limit=2"),
            "",
        )
    (pause, rest, load), peak = in_fresh_process(
        MODULE, "checkpoint_seconds", str(run), str(folder / "copy")
    )
    yield (
        "checkpoint 4gh600",
        pause,
        peak,
        f"{rest:.2f} s more in the background; loading {load:.2f} s",
    )


def remap_seconds(points: int) -> float:
    import jax

    from gauss_jax import tasks
    from gauss_jax.matching.pair_inference import PairNetwork

    config = tasks.load_config("4gh600")
    network = PairNetwork(
        config, jax.jit(tasks.build_task(config).init)(jax.random.key(0, impl="rbg"))
    )
    x, y = np.random.default_rng(0).normal(0, 0.25, (2, points, 3))
    return seconds(lambda: network.remap(x, y), 1, 0)


def large(folder: Path) -> Iterator[Row]:
    yield (
        "4gh600 remap, 10,000 points, cold",
        *in_fresh_process(MODULE, "remap_seconds", 10_000),
        "4 GB",
    )


def main() -> None:
    groups = {group.__name__: group for group in (start, match, segment, data, train, large)}
    print(f"{processor()}\n\n| Path | Seconds | Peak GB | Remark or target |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GAUSS_JAX_CACHE"] = scratch
        for name in sys.argv[1:] or groups:
            for what, time, peak, remark in groups[name](Path(scratch)):
                print(f"| {what} | {time:.3g} | {peak:.2f} | {remark} |", flush=True)


if __name__ == "__main__":
    main()
