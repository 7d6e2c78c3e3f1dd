"""Where a run reports: the progress bar, `log.txt`, `metrics.jsonl` and TensorBoard."""

import functools
import json
import logging
import sys
import tempfile
import time
from collections.abc import Sequence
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

log = logging.getLogger(__name__)

METRICS, TEXT_LOG = "metrics.jsonl", "log.txt"
NOT_ON_THE_BAR = "loss/", "gradient_norm", "learning_rate", "seconds_per_step"
UPLOAD_SECONDS = 60


def read_metrics(workdir: epath.Path) -> list[dict[str, Any]]:
    path = workdir / METRICS
    with reading(path, "metrics"):
        # A kill can cut the last line short; every whole line ends in a newline.
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines if line]


class _DiskLog:
    """Each line is on the disk as soon as it is added."""

    def __init__(self, workdir: epath.Path, metrics: str) -> None:
        self._workdir = workdir
        replace_text(workdir / METRICS, metrics)
        (workdir / "tensorboard").mkdir(exist_ok=True)
        # Unlike SummaryWriter it has no thread, so a full disk is an error that can be caught.
        self._events = EventsWriter(str(workdir / "tensorboard/events"))

    def add(self, lines: dict[str, str], events: Sequence[Any] = ()) -> None:
        for name, line in lines.items():
            with (self._workdir / name).open("ab") as file:
                file.write(_encoded(line))
        for event in events:
            self._events.write_event(event)
        self.flush()

    def flush(self) -> None:
        self._events.flush()

    def close(self) -> None:
        self._events.close()


class _BucketLog:
    """Now and then the text files are written whole, and the new events as a file of their own."""

    def __init__(self, workdir: epath.Path, metrics: str) -> None:
        earlier = (workdir / TEXT_LOG).read_bytes() if (workdir / TEXT_LOG).exists() else b""
        self._files = {METRICS: bytearray(_encoded(metrics)), TEXT_LOG: bytearray(earlier)}
        self._workdir, self._written, self._has_news = workdir, time.monotonic(), False
        self._events: list[Any] = []

    def add(self, lines: dict[str, str], events: Sequence[Any] = ()) -> None:
        for name, line in lines.items():
            self._files[name] += _encoded(line)
        self._events += events
        self._has_news = True
        if time.monotonic() > self._written + UPLOAD_SECONDS:
            self.flush()

    def flush(self) -> None:
        if not self._has_news:
            return
        time.sleep(max(0, self._written + 1 - time.monotonic()))
        for name, content in self._files.items():
            (self._workdir / name).write_bytes(bytes(content))
        with tempfile.TemporaryDirectory() as scratch:
            writer = EventsWriter(f"{scratch}/events")
            for event in self._events:
                writer.write_event(event)
            writer.close()
            for file in Path(scratch).iterdir():
                (self._workdir / "tensorboard" / file.name).write_bytes(file.read_bytes())
        self._events, self._written, self._has_news = [], time.monotonic(), False

    close = flush


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # A path need not be valid Unicode.


def _event(step: int, **content: Any) -> Any:
    return event_pb2.Event(wall_time=time.time(), step=step, **content)


def _shown(values: dict[str, Any]) -> str:
    return " ".join(
        f"{name}=" + "/".join(f"{number:.4g}" for number in np.atleast_1d(value))
        for name, value in values.items()
    )


class Reporter:
    """Only the first process of a job reports."""

    def __init__(self, workdir: epath.Path, start: int, total: int) -> None:
        self._log: _DiskLog | _BucketLog | None = None
        self._start, self._total = start, total
        if jax.process_index() == 0:
            # Steps after the checkpoint are about to be run, and logged, again.
            kept = [json.dumps(row) + "\n" for row in read_metrics(workdir) if row["step"] <= start]
            self._log = (_BucketLog if is_bucket(workdir) else _DiskLog)(workdir, "".join(kept))
            restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
            self._log.add({}, [_event(start + 1, session_log=restart)])

    @functools.cached_property
    def bar(self) -> tqdm:
        return tqdm(
            initial=self._start,
            total=self._total,
            unit="step",
            mininterval=1,
            disable=not self._log,
        )

    def say(self, text: str, is_warning: bool = False) -> None:
        """On the screen and in the text log."""
        if self._log:
            with tqdm.external_write_mode(sys.stderr):
                log.log(logging.WARNING if is_warning else logging.INFO, "%s", text)
        self.write(text)

    def write(self, text: str) -> None:
        if self._log:
            self._log.add({TEXT_LOG: f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n"})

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
        self._log.add({METRICS: json.dumps({"step": step, **values}) + "\n"}, events)
        self.write(f"step {step}: {_shown(values)}")
        brief = {k: v for k, v in values.items() if not k.startswith(NOT_ON_THE_BAR)}
        self.bar.set_postfix_str(_shown(brief).replace("sigma", "σ"), refresh=False)

    def flush(self) -> None:
        """Before a checkpoint, since a resumed run does not log that far back again."""
        if self._log:
            self._log.flush()

    def close(self) -> None:
        self.bar.close()
        if self._log:
            self._log.close()
