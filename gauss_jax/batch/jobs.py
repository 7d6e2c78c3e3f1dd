"""What a command hands to the runner."""

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gauss_jax.errors import GaussJaxError, first_line
from gauss_jax.interrupts import stop_if_interrupted

JOURNAL = ".gauss-jax-jobs"


class Item(NamedTuple):
    """One input, which is one row of the report."""

    name: str
    recipe: Any  # As JSON, all that its outputs depend on.
    size: int  # Its share of the progress bar.


class Outcome(NamedTuple):
    name: str
    row: dict[str, Any]  # Its columns of the report.
    outputs: Sequence[Path] = ()
    cause: str | None = None  # Why it failed.
    inputs: Sequence[Path] = ()  # Files that it turned out to depend on, such as textures.


class Job(NamedTuple):
    """Items that are best done together."""

    items: Sequence[Item]
    # Picklable. Given the names that are due, and a folder that all jobs share for scratch files.
    run: Callable[[Collection[str], Path], Iterator[Outcome]]
    scratch: Collection[str] = ()  # The shared files that it may use; they go when no job does.


def failure(name: str, error: Exception) -> Outcome:
    stop_if_interrupted()
    is_refusal = isinstance(error, GaussJaxError)
    cause = str(error) if is_refusal else f"{name}: {type(error).__name__}: {first_line(error)}"
    return Outcome(name, {}, cause=cause)


def outcomes(job: Job, due: Collection[str], scratch: Path) -> Iterator[Outcome]:
    """One for each name that is due, whatever goes wrong."""
    pending = dict.fromkeys(due)
    try:
        for outcome in job.run(due, scratch):
            del pending[outcome.name]
            yield outcome
    except Exception as error:
        yield from (failure(name, error) for name in pending)
