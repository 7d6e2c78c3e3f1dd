"""What the benchmarks share."""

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

from gauss_jax.runtime import NO_SPINNING, usable_cores

BLAS_TIMEOUT = "OPENBLAS_THREAD_TIMEOUT"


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
    # Like the command's. PyTorch's own OpenMP threads are left to spin, which suits them.
    _, peak, output = measure_process("-c", code, **{BLAS_TIMEOUT: NO_SPINNING[BLAS_TIMEOUT]})
    return json.loads(output.splitlines()[-1]), peak


def logged_steps(
    run: Path, config_name: str, count: int, *overrides: str, period: int = 1
) -> tuple[list[float], float, float]:
    """The seconds a step that `train.py` logs, and its whole seconds and peak GB."""
    settings = (*overrides, f"train.steps={count * period}", f"train.log_every={period}")
    arguments = "--config", config_name, "--workdir", run, *(f"--config.{s}" for s in settings)
    elapsed, peak, _ = measure_process("train.py", *arguments)
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["seconds_per_step"] for line in lines], elapsed, peak


def train_step(config_name: str, period: int, *overrides: str) -> tuple[float, float]:
    """A step of `train.py`, and its peak GB: the median of three periods between lines of its log.
    One more warms up, and in a last one the batches run out."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch) / "run"
        steps, _, peak = logged_steps(run, config_name, 5, *overrides, period=period)
    return statistics.median(steps[1:-1]), peak


def jax_step(config_name: str, *overrides: str) -> tuple[Callable[[], None], Callable[[int], Any]]:
    """The trainer's own step, on one batch, and the function that makes batches."""
    import jax

    from gauss_jax import runtime, tasks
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
    batch = launcher.place_batch(task.batch(0))

    def step() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(launcher.run(state, *batch))

    return step, task.batch


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(": ")[1] for line in lines if "model name" in line), platform.machine())
    return f"{usable_cores()} cores of {name}"
