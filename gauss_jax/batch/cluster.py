"""The same jobs on a Dask cluster whose workers see the same files."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gauss_jax import __version__, runtime
from gauss_jax.batch.jobs import Job, Outcome, failure, outcomes
from gauss_jax.errors import GaussJaxError, first_line

log = logging.getLogger(__name__)

CONNECT_SECONDS = 15

Work = list[tuple[Job, list[str]]]  # Jobs, each with the names that are due.


def on_cluster(address: str, work: Work, scratch: Path) -> Iterator[tuple[Job, list[Outcome]]]:
    """As they finish. Dask gives the job of a lost worker to another."""
    try:
        from distributed import Client
    except ImportError as error:
        raise GaussJaxError('--scheduler needs Dask: pip install ".[cluster]"') from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GaussJaxError(
            f"{address}: no Dask scheduler answers ({first_line(error)})"
        ) from error
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # It logs tracebacks.
    with client:
        if not client.nthreads():
            log.warning("%s: the scheduler has no workers; waiting for some to join.", address)
        suspects: Work = []
        yield from _finished(client, address, work, scratch, suspects)
        # Dask blames every job that was on a worker when it died, so each is tried alone.
        for own in suspects:
            yield from _finished(client, address, [own], scratch, None)


def _finished(
    client: Any, address: str, work: Work, scratch: Path, suspects: Work | None
) -> Iterator[tuple[Job, list[Outcome]]]:
    from distributed import KilledWorker, as_completed

    futures = {
        client.submit(_CheckedCall(job, due, scratch), pure=False, priority=-number): (job, due)
        for number, (job, due) in enumerate(work)
    }
    for future in as_completed(futures, loop=client.loop):
        job, due = futures.pop(future)
        if future.cancelled():
            raise GaussJaxError(f"{address}: the scheduler is gone; the same command resumes")
        try:
            yield job, future.result()
        except KilledWorker:
            if suspects is not None:
                suspects.append((job, due))
                continue
            cause = "kills its worker, perhaps for lack of memory"
            yield job, [Outcome(name, {}, cause=f"{name}: {cause}") for name in due]
        except Exception as error:
            yield job, [failure(name, error) for name in due]


class _CheckedCall:
    """One opaque object, since Dask would take the tuples among its arguments apart.

    It refuses a worker of another version.
    """

    def __init__(self, job: Job, due: list[str], scratch: Path) -> None:
        self._job, self._due, self._scratch, self._version = job, due, scratch, __version__

    def __call__(self) -> list[Outcome]:
        if self._version != __version__:
            raise GaussJaxError(
                f"a worker has gauss-jax {__version__}, but this command has {self._version}"
            )
        if not self._scratch.is_dir():
            raise GaussJaxError(f"{self._scratch}: a worker cannot see it; share the file system")
        runtime.compile_quickly_on_gpus()
        runtime.cache_compilations()
        return list(outcomes(self._job, self._due, self._scratch))
