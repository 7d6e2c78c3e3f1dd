"""Process-wide set-up for commands and training. Importing the library changes none of this."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import platform
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

lazy import jax

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -3, -4, -8  # glibc's malloc.h
TRITON_FLAG = "--xla_gpu_enable_triton_gemm"
# Idle BLAS threads would spin on cores that have other work. Fewer threads would round differently.
# These count only before NumPy loads.
NO_SPINNING = {"OPENBLAS_THREAD_TIMEOUT": "4", "OMP_WAIT_POLICY": "passive"}


def usable_cores() -> int:
    """The job's own, which a scheduler may have limited, rather than the machine's."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK") or cores))  # Slurm may not pin.


def compile_quickly_on_gpus() -> None:
    """Tuning XLA's Triton products takes minutes. This counts only before JAX first computes."""
    flags = os.environ.get("XLA_FLAGS", "")
    has_cuda = any(importlib.util.find_spec(f"jax_cuda{version}_plugin") for version in (12, 13))
    if has_cuda and TRITON_FLAG not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {TRITON_FLAG}=false".strip()


def quick_compilation(platform: str) -> dict[str, int]:
    """Options for `jax.jit`. A training step compiles up to a third sooner, and runs as fast."""
    return {"xla_backend_optimization_level": 1} if platform == "cpu" else {}


def device_per_core(most: int) -> None:
    """XLA cannot spread small operations over cores, but it runs devices side by side.

    This counts only before JAX first computes, and gives way to JAX_NUM_CPU_DEVICES.
    """
    if jax.config.values["jax_num_cpu_devices"] < 0:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", min(usable_cores(), most))


def cache_folder() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("GAUSS_JAX_CACHE") or Path(root) / "gauss-jax")


def cache_compilations() -> None:
    """JAX keys each entry by the program, the device and its own version."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        warnings.showwarning = functools.partial(_drop_damaged_entries, warnings.showwarning)


def _drop_damaged_entries(
    show: Callable[..., None], message: object, *details: Any, **more: Any
) -> None:
    """JAX warns of a truncated entry and compiles anew, but writes only where no entry is."""
    found = re.match(
        r"Error reading persistent compilation cache entry for '([\w.-]+)'", str(message)
    )
    if not found:
        return show(message, *details, **more)
    for entry in (cache_folder() / "compiled").glob(f"{found[1]}-*"):
        entry.unlink(missing_ok=True)


def keep_freed_memory(large_blocks: bool = True) -> None:
    """XLA's CPU backend allocates its scratch space on every call. By default glibc returns that
    to the system each time, and faulting it in again costs a sixth of a training step.

    Keeping it takes a single arena, whose lock would stall a machine with many busy threads.
    Large blocks of ever-changing sizes, such as a cloud's regions, would fragment that arena.
    """
    if platform.libc_ver()[0] == "glibc" and usable_cores() <= 4:
        mallopt = ctypes.CDLL(None).mallopt
        mapping = (M_MMAP_MAX, 0) if large_blocks else (M_MMAP_THRESHOLD, 2**25)
        for option, value in (mapping, (M_TRIM_THRESHOLD, 2**31 - 1), (M_ARENA_MAX, 1)):
            mallopt(option, value)
