"""Batches a second from a thread and from processes, and a step with each.

python -m benchmarks.loading
"""

import functools
import time

import numpy as np
from tabulate import tabulate

from benchmarks.timing import in_fresh_process, processor, train_step

MODULE = "benchmarks.loading"
CONFIG, BATCHES = "stpc_demo", 150


def feed(name: str, workers: int) -> list[float]:
    """Seconds to the first batch, and batches a second after the tenth."""
    from gauss_jax import tasks
    from gauss_jax.training.loading import load_batches

    task = tasks.build_task(tasks.load_config(name))
    steps, start = range(BATCHES), time.perf_counter()
    batches = load_batches(task.batch, steps, np.arange(task.examples), workers)
    times = [time.perf_counter() for _ in batches]
    return [times[0] - start, (BATCHES - 11) / (times[-1] - times[10])]


def main() -> None:
    rows, run = [], functools.partial(in_fresh_process, MODULE)
    for loader, workers in (("a thread", 0), ("processes", 2)):
        step = train_step(CONFIG, 20, f"train.workers={workers}")[0]
        rows.append([CONFIG, loader, *run("feed", CONFIG, workers)[0], step])
    print(processor())
    print(
        tabulate(
            rows, ["config", "loader", "first s", "batches/s", "step s"], "github", floatfmt=".3g"
        )
    )


if __name__ == "__main__":
    main()
