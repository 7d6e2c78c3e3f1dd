"""Prepare inputs on threads while the device works."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax


def prefetched(make: Callable[[Any], Any], items: Iterable[Any]) -> Generator[Any, None, None]:
    """Yields `make(item)` in order. When the device is the CPU, it keeps most of the cores."""
    cores = os.cpu_count() or 1
    workers = max(1, cores // 4) if jax.default_backend() == "cpu" else min(cores, 16)
    ahead: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            ahead.append(pool.submit(make, item))
            if len(ahead) > workers + 1:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
