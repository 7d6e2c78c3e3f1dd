"""Run what is due of a folder's jobs, and report on all of them."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from gauss_jax.batch.cluster import on_cluster
from gauss_jax.batch.jobs import JOURNAL, Job, Outcome, outcomes
from gauss_jax.batch.journal import Journal
from gauss_jax.errors import GaussJaxError, writing
from gauss_jax.interrupts import stop_if_interrupted
from gauss_jax.io.locks import owned
from gauss_jax.io.output import check_replaceable, staged_folder
from gauss_jax.io.scratch import PREFIX, scratch_folder, sweep
from gauss_jax.io.tables import write_csv

log = logging.getLogger(__name__)

REPORT = "report.csv"


def run_folder(
    jobs: Sequence[Job],
    left_out: dict[str, str],
    out: Path,
    unit: str,
    scheduler: str | None,
    gather: Callable[[dict[str, Any]], None] = lambda rows: None,
) -> None:
    """`out` is absolute. A failure costs only its item, and is refused once the rest are done.

    `gather` is then given the report's row for each that is done, by name.
    """
    check_replaceable(out / REPORT, ())
    items = {item.name: item for job in jobs for item in job.items}
    with writing(out), _owned(out), scratch_folder(out) as scratch:
        journal = Journal(out)
        done = {name: journal.finished_row(item) for name, item in items.items()}
        rows = {
            name: _row("pending") if row is None else _row("done") | row
            for name, row in done.items()
        }
        work = [(job, [item.name for item in job.items if done[item.name] is None]) for job in jobs]
        work = [(job, due) for job, due in work if due]
        earlier = [items[name].size for name, row in done.items() if row is not None]
        bar = tqdm(
            total=sum(item.size for item in items.values()),
            initial=sum(earlier),
            unit=unit,
            unit_scale=unit == "point",
            delay=2,
        )
        try:
            with bar, logging_redirect_tqdm([logging.getLogger("gauss_jax")]):
                for outcome in _results(work, scratch, scheduler):
                    if outcome.cause:
                        log.error("%s", outcome.cause)
                        rows[outcome.name] = _row("failed", outcome.cause)
                    else:
                        journal.add(items[outcome.name], outcome)
                        rows[outcome.name] = _row("done") | outcome.row
                    bar.update(items[outcome.name].size)
                    stop_if_interrupted()
        finally:
            _write_report(out, rows | {k: _row("left out", why) for k, why in left_out.items()})
        gather({name: row for name, row in rows.items() if row["status"] == "done"})
    failed = sum(row["status"] == "failed" for row in rows.values())
    summary = f"{len(rows) - failed} of {len(rows)} files are done, {len(earlier)} of them earlier"
    if doubted := sum(bool(row.get("low_confidence")) for row in rows.values()):
        summary += f"; {doubted} have low confidence"
    if left_out:
        names = ", ".join([*left_out][:3]) + ", …" * (len(left_out) > 3)
        summary += f"; {len(left_out)} more are left out ({names})"
    if failed:
        raise GaussJaxError(f"{out / REPORT}: {summary}; {failed} failed")
    log.info("%s; see %s.", summary, out / REPORT)


def _row(status: str, cause: str = "") -> dict[str, Any]:
    return {"status": status, "cause": cause}


@contextmanager
def _owned(out: Path) -> Iterator[None]:
    with owned(out, f"{JOURNAL}.lock", "gauss-jax"):
        try:
            yield
        finally:
            sweep(out.rglob(f"{PREFIX}*"))  # What lost workers and killed runs have left.


def _results(
    work: list[tuple[Job, list[str]]], scratch: Path, scheduler: str | None
) -> Iterator[Outcome]:
    users = Counter(name for job, _ in work for name in job.scratch)
    finished: Iterable[tuple[Job, Iterable[Outcome]]]
    if scheduler and work:
        finished = on_cluster(scheduler, work, scratch)
    else:
        finished = ((job, outcomes(job, due, scratch)) for job, due in work)
    for job, found in finished:
        yield from found
        users.subtract(job.scratch)
        for name in job.scratch:
            if not users[name]:
                (scratch / name).unlink(missing_ok=True)


def _write_report(out: Path, rows: dict[str, dict[str, Any]]) -> None:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[name, *(rows[name].get(column, "") for column in columns)] for name in sorted(rows)]
    with staged_folder(out) as staged:
        write_csv(staged / REPORT, [["file", *columns], *lines])
