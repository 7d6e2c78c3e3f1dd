"""Every path that users call, in fresh processes, with peak memory.

    python -m benchmarks.user_paths [GROUP ...]

The groups are start, match, register, segment, survey, data, train, kinds, cold, specimens,
finetune, study, steps, large and huge.

It runs on whichever device JAX finds. The compilation cache starts empty. `huge` needs 6 GB of
temporary space, and runs only when it is named.
"""

import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.timing import (
    command,
    in_fresh_process,
    jax_step,
    logged_steps,
    measure_process,
    processor,
    seconds,
)
from gauss_jax import cli

MODULE = "benchmarks.user_paths"
Row = tuple[str, float, float, str]  # What, seconds, GB, and a remark or target.


def start(folder: Path) -> Iterator[Row]:
    yield "import gauss_jax", *measure_process("-c", "import gauss_jax")[:2], ""
    yield "gauss-jax --help", *command("--help"), ""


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
            *command("match", *files, "--out", folder / "m"),
            target,
        )


def register(folder: Path) -> Iterator[Row]:
    yield "samples", *command("samples", folder / "samples"), ""
    template = folder / "samples/template.ply"
    for points in (10_000, 100_000, 10**6):
        (scan, _), _ = in_fresh_process(MODULE, "made", "write_scans", str(folder), points)
        measured = command("register", template, scan, "--out", folder / "fit.ply")
        yield f"register, {points:,} points", *measured, ""
    for count in (2, 20):
        (frames := folder / f"frames_{count}").mkdir()
        for number in range(count):
            shutil.copy(folder / "a_100000.ply", frames / f"{number}.ply")
        measured = command("register", template, frames, "--out", f"{frames}_fits", "--sequence")
        yield f"register --sequence, {count} frames of 100,000 points", *measured, ""


def kinds(folder: Path) -> Iterator[Row]:
    """All that `custom` does beside its steps, and `evaluate` without ground truth."""
    for count in (1, 4, 40):
        (data,), _ = in_fresh_process(MODULE, "made", "write_creatures", str(folder), count)
        run = Path(f"{data}_run")
        measured = logged_steps(run, "custom", 1, f"data.path={data}")[1:]
        yield f"train custom, {count} meshes, one step", *measured, "with a self-training round"
        if count > 1:
            yield f"evaluate, {count} meshes", *command("evaluate", "--workdir", run), ""


def first_step_seconds(data: str) -> None:
    """Prints them, and ends the process there."""
    start = perf_counter()

    def stop(keeper: Any, step: int, state: Any, *_: Any) -> None:
        int(state.step)
        print(perf_counter() - start, flush=True)
        os._exit(0)

    with mock.patch("gauss_jax.training.loop._Bookkeeper.after_step", stop):
        cli.main(
            ["train", "--config=custom", f"--workdir={data}_cold", f"--config.data.path={data}"]
        )


def cold(folder: Path) -> Iterator[Row]:
    for count in (1, 4, 40):
        (data,), _ = in_fresh_process(MODULE, "made", "write_creatures", str(folder), count)
        with mock.patch.dict(os.environ, GAUSS_JAX_CACHE=f"{data}_cache"):
            measured = in_fresh_process(MODULE, "first_step_seconds", data)
        yield f"train custom, {count} meshes, cold, to its first step", *measured, "25 s"


def specimens(folder: Path) -> Iterator[Row]:
    """Untrained, so that this times the alignment before training, and the commands."""
    measure_process("-m", "benchmarks.skulls", skulls := folder / "skulls")
    meshes, run = skulls / "meshes", folder / "skulls_run"
    measured = logged_steps(run, "custom", 1, f"data.path={meshes}")[1:]
    yield "train custom, 11 skulls, one step", *measured, ""
    for count in (1, 3):
        (marks := folder / f"marks_{count}").mkdir()
        for path in sorted((skulls / "landmarks").iterdir())[:count]:
            shutil.copy(path, marks)
        options = "--landmarks", marks, "--model", run, "--out", folder / f"placed_{count}"
        measured = command("register", meshes, meshes, *options)
        yield f"register {11 - count} skulls from {count} templates", *measured, ""


def finetune(folder: Path) -> Iterator[Row]:
    for points in (10**5, 10**6, 10**7):
        (tile,), _ = in_fresh_process(MODULE, "made", "write_tile", str(folder), points)
        run = folder / f"tuned_{points}"
        steps, *measured = logged_steps(run, "aerial.finetune", 5, f"data.path={tile}")
        yield f"aerial.finetune, {points:,} points, 5 steps", *measured, f"a step {steps[2]:.2f} s"
    yield "export", *command("export", "--workdir", run, "--out", folder / "tuned.npz"), ""


def study(folder: Path) -> Iterator[Row]:
    for name in ("heads", "attention", "errors"):
        measured = command("study", name, "paper", "--out", folder / name, "--limit=5")
        yield f"study {name} paper, 5 pairs", *measured, ""


def survey(folder: Path) -> Iterator[Row]:
    for points in (10**5, 10**6, 10**7):
        (tile,), _ = in_fresh_process(MODULE, "made", "write_tile", str(folder), points)
        result = folder / "terrain.laz"
        measured = command("segment", tile, "--out", result, "--terrain", "--height-above-ground")
        yield f"segment with terrain and heights, {points:,} points", *measured, ""
        yield (
            f"score, {points:,} points",
            *command("score", result, tile, "--out", folder / "s"),
            "",
        )


def segment(folder: Path) -> Iterator[Row]:
    for points, state in ((10**5, "cold"), (10**5, "cached"), (10**6, "cached"), (10**7, "cached")):
        (tile,), _ = in_fresh_process(MODULE, "made", "write_tile", str(folder), points)
        time, peak = command("segment", tile, "--out", folder / "out.laz")
        target = "; target 400,000 and 2 GB" * (points == 10**7)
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


def huge(folder: Path) -> Iterator[Row]:
    for function, points, out in (
        ("write_tile", 5 * 10**7, "laz"),
        ("write_text", 2 * 10**7, "txt"),
    ):
        (file,), _ = in_fresh_process(MODULE, "made", function, str(folder), points)
        time, peak = command("segment", file, "--out", folder / f"out.{out}")
        yield f"segment, {points:,} points, {out}", time, peak, f"{points / time:,.0f} points/s"


def subsampling_seconds(tile: str) -> float:
    from gauss_jax import tasks
    from gauss_jax.segmentation.batches.cache import cached_regions
    from gauss_jax.segmentation.data.catalogue import open_data

    settings = tasks.load_config("stpc_custom").data
    return seconds(lambda: cached_regions(open_data(settings, tile).training, settings), 1, 0)


def data(folder: Path) -> Iterator[Row]:
    for points in (10**5, 10**6, 10**7):
        (tile,), _ = in_fresh_process(MODULE, "made", "write_tile", str(folder), points)
        time, peak = in_fresh_process(MODULE, "subsampling_seconds", tile)
        yield f"subsample for training, {points:,} points", time, peak, ""


def step_seconds(name: str, size: int) -> list[float]:
    step, batch = jax_step(name, f"train.batch_size={size}")
    return [seconds(step, 3), seconds(lambda: batch(1), 3)]


def steps(folder: Path) -> Iterator[Row]:
    cases = {"demo": (2, 16, 160), "stpc_demo": (1, 4, 40), "human": (1, 8, 80), "4gh600": (24,)}
    for name, sizes in cases.items():
        for size in sizes:
            (step, batch), peak = in_fresh_process(MODULE, "step_seconds", name, size)
            remark = f"preparing the batch takes {batch:.3f} s, {batch / step:.0%}; target 10%"
            yield f"a step of {name}, batch of {size}", step, peak, remark


def checkpoint_seconds(run: str, copy: str) -> list[float]:
    from gauss_jax.training import checkpoints
    from gauss_jax.training.runs import checkpoint_folder, work_path

    found: list[Any] = []
    source, parts = checkpoint_folder(work_path(run), "latest"), ("weights", "optimizer")
    load = seconds(lambda: found.append(checkpoints.load_newest(source, parts)), 1, 0)
    writer = checkpoints.Writer(work_path(copy), keep=1)
    pause = seconds(lambda: writer.save(*found[0]), 1, 0)
    return [pause, seconds(writer.close, 1, 0), load]


def _train(name: str, run: Path, count: int, state: str) -> Row:
    (first, *rest), time, peak = logged_steps(run, name, count)
    remark = f"first step {first:.1f} s, then {statistics.median(rest):.2f} s"
    return f"train {name}, {count} steps, {state}", time, peak, remark


def train(folder: Path) -> Iterator[Row]:
    for name, count in (("demo", 30), ("stpc_demo", 12), ("human", 5), ("4gh600", 2)):
        run = folder / name
        yield _train(name, run, count, "cold")
        yield _train(name, folder / f"{name}_again", count, "cached")
        for limit in (1, 2) if name == "stpc_demo" else (1, 2, 20):  # It has two test scenes.
            state = "cold" if limit == 1 else "cached"
            measured = command("evaluate", "--workdir", run, f"--limit={limit}")
            yield f"evaluate {name}, {limit} pairs or clouds, {state}", *measured, ""
        (pause, rest, load), peak = in_fresh_process(
            MODULE, "checkpoint_seconds", str(run), str(folder / f"{name}_copy")
        )
        remark = f"{rest:.2f} s more in the background; loading {load:.2f} s"
        yield f"checkpoint {name}", pause, peak, remark


def remap_seconds(points: int) -> float:
    import jax

    from gauss_jax import tasks
    from gauss_jax.matching.paper.network import PairNetwork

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
    groups = {
        group.__name__: group
        for group in (
            start,
            match,
            register,
            segment,
            survey,
            data,
            train,
            kinds,
            cold,
            specimens,
            finetune,
            study,
            steps,
            large,
            huge,
        )
    }
    print(f"{processor()}\n\n| Path | Seconds | Peak GB | Remark or target |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GAUSS_JAX_CACHE"] = scratch
        for name in sys.argv[1:] or list(groups)[:-1]:
            for what, time, peak, remark in groups[name](Path(scratch)):
                print(f"| {what} | {time:.3g} | {peak:.2f} | {remark} |", flush=True)


if __name__ == "__main__":
    main()
