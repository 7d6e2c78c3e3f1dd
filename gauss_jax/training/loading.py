"""Prepare this host's share of each batch ahead of the step: on threads, or in processes."""

import functools
import multiprocessing
import os
import signal
import sys
import threading
import types
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from multiprocessing.context import SpawnContext, SpawnProcess
from typing import Any, ClassVar

import numpy as np
lazy from jax import tree

from gauss_jax.errors import GaussJaxError
from gauss_jax.prefetch import prefetched, spare_cores
from gauss_jax.runtime import NO_SPINNING
from gauss_jax.training.source import Batch, BatchSource

_source: BatchSource  # In a worker, the one that it runs.


def load_batches(
    source: Callable[[int], Batch], steps: Iterable[int], numbers: np.ndarray, workers: int | None
) -> Generator[Batch]:
    """For each step, the examples with these rising numbers. `workers` counts processes."""
    if not isinstance(source, BatchSource):
        yield from prefetched(lambda step: tree.map(lambda a: a[numbers], source(step)), steps)
        return
    if workers is None:  # A single process would only add copying to what a thread does.
        workers = spare_cores() if spare_cores() > 1 else 0
    if not workers:
        yield from prefetched(lambda step: source.examples(step, numbers.tolist()), steps)
        return
    context = _Context() if type(source).__module__ != "__main__" else SpawnContext()
    pool = functools.partial(
        ProcessPoolExecutor, mp_context=context, initializer=_start_worker, initargs=(source,)
    )
    try:
        yield from prefetched(functools.partial(_examples, numbers.tolist()), steps, workers, pool)
    except BrokenExecutor as error:
        raise GaussJaxError(
            "a process that prepares batches has died, perhaps for lack of memory; lower "
            "train.workers, and the same command resumes"
        ) from error


class _Worker(SpawnProcess):
    def start(self) -> None:
        """Left alone, a new process runs the user's script again, JAX and training included."""
        script, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
        unset = {name: value for name, value in NO_SPINNING.items() if name not in os.environ}
        os.environ.update(unset)
        try:
            super().start()
        finally:
            for name in unset:
                del os.environ[name]
            sys.modules["__main__"] = script

    def terminate(self) -> None:
        self.kill()  # It ignores SIGTERM.


class _Context(SpawnContext):
    Process: ClassVar[Any] = _Worker


def _start_worker(source: BatchSource) -> None:
    global _source
    _source = source
    for kind in (signal.SIGINT, signal.SIGTERM):  # These reach a whole job; the trainer decides.
        signal.signal(kind, signal.SIG_IGN)
    threading.Thread(target=_end_with_trainer, daemon=True).start()


def _end_with_trainer() -> None:
    if trainer := multiprocessing.parent_process():
        trainer.join()
        os._exit(1)


def _examples(numbers: list[int], step: int) -> Batch:
    return _source.examples(step, numbers)
