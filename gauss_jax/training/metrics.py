"""Where a run reports: the progress bar, `metrics.jsonl` and TensorBoard."""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto import event_pb2
from tqdm import tqdm

from gauss_jax.errors import reading
from gauss_jax.training.storage import is_bucket, replace_text

UPLOAD_SECONDS = 60


def read_metrics(workdir: epath.Path) -> list[dict[str, Any]]:
    path = workdir / "metrics.jsonl"
    with reading(path, "metrics"):
        # A kill can cut the last line short; every whole line ends in a newline.
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines if line]


class _DiskLog:
    """Each row is on the disk as soon as it is added."""

    def __init__(self, workdir: epath.Path, lines: list[str]) -> None:
        self._path = workdir / "metrics.jsonl"
        replace_text(self._path, "".join(lines))
        (workdir / "tensorboard").mkdir(exist_ok=True)
        # Unlike SummaryWriter it has no thread, so a full disk is an error that can be caught.
        self._events = EventsWriter(str(workdir / "tensorboard/events"))

    def add(self, line: str, events: list[Any]) -> None:
        with self._path.open("a") as file:
            file.write(line)
        for event in events:
            self._events.write_event(event)
        self.flush()

    def flush(self) -> None:
        self._events.flush()

    def close(self) -> None:
        self._events.close()


class _BucketLog:
    """Now and then `metrics.jsonl` is written whole, and the new events as a file of their own."""

    def __init__(self, workdir: epath.Path, lines: list[str]) -> None:
        self._workdir, self._lines = workdir, lines
        self._events: list[Any] = []
        self._written = time.monotonic()

    def add(self, line: str, events: list[Any]) -> None:
        self._lines.append(line)
        self._events += events
        if time.monotonic() > self._written + UPLOAD_SECONDS:
            self.flush()

    def flush(self) -> None:
        if not self._events:
            return
        time.sleep(max(0, self._written + 1 - time.monotonic()))
        replace_text(self._workdir / "metrics.jsonl", "".join(self._lines))
        with tempfile.TemporaryDirectory() as scratch:
            writer = EventsWriter(f"{scratch}/events")
            for event in self._events:
                writer.write_event(event)
            writer.close()
            for file in Path(scratch).iterdir():
                (self._workdir / "tensorboard" / file.name).write_bytes(file.read_bytes())
        self._events, self._written = [], time.monotonic()

    close = flush


def _event(step: int, **content: Any) -> Any:
    return event_pb2.Event(wall_time=time.time(), step=step, **content)


class Reporter:
    """Only the first process of a job reports."""

    def __init__(self, workdir: epath.Path, start: int, total: int) -> None:
        self._log: _DiskLog | _BucketLog | None = None
        if jax.process_index() == 0:
            # Steps after the checkpoint are about to be run, and logged, again.
            kept = [json.dumps(row) + "\n" for row in read_metrics(workdir) if row["step"] <= start]
            self._log = (_BucketLog if is_bucket(workdir) else _DiskLog)(workdir, kept)
            restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
            self._log.add("", [_event(start + 1, session_log=restart)])
        self.bar = tqdm(
            initial=start, total=total, unit="step", mininterval=1, disable=not self._log
        )

    def report(self, step: int, values: dict[str, Any]) -> None:
        if not self._log:
            return
        events = [
            _event(
                step, summary=summary.scalar(f"{name}/{index}" if np.ndim(value) else name, number)
            )
            for name, value in values.items()
            for index, number in enumerate(np.atleast_1d(value))
        ]
        self._log.add(json.dumps({"step": step, **values}) + "\n", events)
        shown = (
            f"{name.replace('sigma', 'σ')}=" + "/".join(f"{v:.4g}" for v in np.atleast_1d(value))
            for name, value in values.items()
            if name != "seconds_per_step"
        )
        self.bar.set_postfix_str(" ".join(shown), refresh=False)

    def flush(self) -> None:
        """Before a checkpoint, since a resumed run does not log that far back again."""
        if self._log:
            self._log.flush()

    def close(self) -> None:
        self.bar.close()
        if self._log:
            self._log.close()
