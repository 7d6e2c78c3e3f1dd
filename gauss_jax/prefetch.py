"""Prepare inputs on threads while the device works."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

lazy import jax

from gauss_jax.runtime import usable_cores


def spare_cores() -> int:
    """When the device is the CPU, it keeps most of the cores."""
    cores = usable_cores()
    return max(1, cores // 4) if jax.default_backend() == "cpu" else min(cores, 16)


def prefetched(
    make: Callable[[Any], Any],
    items: Iterable[Any],
    workers: int | None = None,
    executor: Callable[[int], Executor] = ThreadPoolExecutor,
) -> Generator[Any]:
    """Yields `make(item)` in order."""
    workers = workers or spare_cores()
    ahead: deque[Future[Any]] = deque()
    pool = executor(workers)
    try:
        for item in items:
            ahead.append(pool.submit(make, item))
            if len(ahead) > workers + 1:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def side_by_side[T, R](work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """On a thread for each core, for work that is mostly inside NumPy or SciPy."""
    return prefetched(work, items, min(usable_cores(), 8))
