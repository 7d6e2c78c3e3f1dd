"""Batches a second from threads, the trainer's processes and Grain's, and a step with each.

python -m benchmarks.loading
"""

import functools
import os
import time
from typing import Any

import numpy as np
from tabulate import tabulate

from benchmarks.timing import in_fresh_process, jax_step, processor, seconds

MODULE = "benchmarks.loading"
BATCHES = 150


def feed(name: str, loader: str, workers: int) -> list[float]:
    """Seconds to the first batch, and batches a second after the tenth."""
    from gauss_jax import tasks
    from gauss_jax.training.loading import NO_SPINNING, load_batches

    task = tasks.build_task(tasks.load_config(name))
    steps, start = range(BATCHES), time.perf_counter()
    if loader == "Grain":
        import grain
        from absl import flags

        flags.FLAGS.mark_as_parsed()
        os.environ.update(NO_SPINNING)  # As for the trainer's workers.
        ordered = grain.MapDataset.range(BATCHES).map(task.batch)
        unthreaded = ordered.to_iter_dataset(
            grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
        )
        batches: Any = unthreaded.mp_prefetch(grain.MultiprocessingOptions(workers, 2))
    else:
        batches = load_batches(task.batch, steps, np.arange(task.examples), workers)
    times = [time.perf_counter() for _ in batches]
    return [times[0] - start, (BATCHES - 11) / (times[-1] - times[10])]


def step_seconds(name: str, workers: int) -> float:
    step, _ = jax_step(name, f"train.workers={workers}", fresh_batches=True)
    return seconds(lambda: [step() for _ in range(20)], 3) / 20


def main() -> None:
    rows, run = [], functools.partial(in_fresh_process, MODULE)
    for name in ("demo", "stpc_demo"):
        for loader, workers in (("a thread", 0), ("processes", 2), ("Grain", 2)):
            step = None if loader == "Grain" else run("step_seconds", name, workers)[0]
            rows.append([name, loader, *run("feed", name, loader, workers)[0], step])
    print(processor())
    print(
        tabulate(
            rows, ["config", "loader", "first s", "batches/s", "step s"], "github", floatfmt=".3g"
        )
    )


if __name__ == "__main__":
    main()
