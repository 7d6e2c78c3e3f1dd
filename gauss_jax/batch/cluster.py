"""The same jobs on a Dask cluster whose workers see the same files."""

from collections.abc import Iterator
from pathlib import Path

from gauss_jax import runtime
from gauss_jax.batch.jobs import Job, Outcome, failure, outcomes
from gauss_jax.errors import GaussJaxError, first_line

CONNECT_SECONDS = 15


def on_cluster(
    address: str, work: list[tuple[Job, list[str]]], scratch: Path
) -> Iterator[tuple[Job, list[Outcome]]]:
    """As they finish. Dask gives the job of a lost worker to another."""
    try:
        from distributed import Client, as_completed
    except ImportError as error:
        raise GaussJaxError('--scheduler needs Dask: pip install ".[cluster]"') from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GaussJaxError(
            f"{address}: no Dask scheduler answers ({first_line(error)})"
        ) from error
    with client:
        futures = {
            client.submit(_Call(job, due, scratch), pure=False, priority=-number): (job, due)
            for number, (job, due) in enumerate(work)
        }
        for future in as_completed(futures, loop=client.loop):
            job, due = futures.pop(future)
            try:
                found = future.result()
            except Exception as error:  # Such as a job that kills every worker it is given to.
                found = [failure(name, error) for name in due]
            yield job, found


class _Call:
    """One opaque object, since Dask would take the tuples among its arguments apart."""

    def __init__(self, job: Job, due: list[str], scratch: Path) -> None:
        self._job, self._due, self._scratch = job, due, scratch

    def __call__(self) -> list[Outcome]:
        if not self._scratch.is_dir():
            raise GaussJaxError(f"{self._scratch}: a worker cannot see it; share the file system")
        runtime.cache_compilations()
        return list(outcomes(self._job, self._due, self._scratch))
