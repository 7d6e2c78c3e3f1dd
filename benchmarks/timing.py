"""What the benchmarks share."""

import itertools
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gauss_jax.runtime import usable_cores


def seconds(call: Callable[[], Any], repeats: int = 5, warm_ups: int = 1) -> float:
    """The median time of a call, which must wait for its own result."""
    times = []
    for _ in range(warm_ups + repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_ups:])


def measure_process(*arguments: object, **environment: str) -> tuple[float, float, str]:
    """Seconds, peak memory in GB, and the output of a fresh Python process."""
    line = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(line, stdout=output, stderr=errors, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        elapsed = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if status:
            raise RuntimeError(f"{' '.join(line)} failed:\n{errors.read()[-3000:]}")
        return elapsed, usage.ru_maxrss * 1024 / 1e9, output.read()


def command(*arguments: object) -> tuple[float, float]:
    """Seconds and peak GB of `gauss-jax`."""
    return measure_process("-c", "from gauss_jax.cli import main; main()", *arguments)[:2]


def in_fresh_process(module: str, function: str, *arguments: object) -> tuple[Any, float]:
    """A function's result and its peak GB, free of other libraries' threads and memory."""
    code = f"import json, {module} as m; print(json.dumps(m.{function}(*{arguments!r})))"
    _, peak, output = measure_process("-c", code)
    return json.loads(output.splitlines()[-1]), peak


def jax_step(
    config_name: str, *overrides: str, fresh_batches: bool = False
) -> tuple[Callable[[], None], Callable[[int], Any]]:
    """The trainer's own step, on one batch or on fresh ones, and the function that makes them."""
    import jax

    from gauss_jax import runtime, tasks
    from gauss_jax.training.loading import load_batches
    from gauss_jax.training.optimizer import build_optimizer
    from gauss_jax.training.step import Launcher, fresh_state, to_host

    runtime.keep_freed_memory()
    runtime.compile_quickly_on_gpus()
    runtime.cache_compilations()
    config = tasks.load_config(config_name, *(f"--config.{override}" for override in overrides))
    task = tasks.build_task(config)
    optimizer = build_optimizer(config, task)
    launcher = Launcher(config, task, optimizer)
    state = launcher.place_state(to_host(jax.jit(lambda: fresh_state(task, optimizer, 0))()))
    batches: Any = map(
        launcher.place_batch,
        load_batches(task.batch, itertools.count(), launcher.own_examples, config.train.workers),
    )
    if not fresh_batches:
        batches = itertools.repeat(launcher.place_batch(task.batch(0)))

    def step() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(launcher.run(state, *next(batches)))

    return step, task.batch


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(": ")[1] for line in lines if "model name" in line), platform.machine())
    return f"{usable_cores()} cores of {name}"
