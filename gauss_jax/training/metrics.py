"""Where a run reports: the progress bar, `metrics.jsonl` and TensorBoard."""

import json
import time
from typing import Any

import jax
import numpy as np
from etils import epath
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto import event_pb2
from tqdm import tqdm

from gauss_jax.errors import reading
from gauss_jax.training.workdir import replace_text


def read_metrics(workdir: epath.Path) -> list[dict[str, Any]]:
    path = workdir / "metrics.jsonl"
    with reading(path, "metrics"):
        # A kill can cut the last line short; every whole line ends in a newline.
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines if line]


class Reporter:
    """Only the first process of a job reports."""

    def __init__(self, workdir: epath.Path, start: int, total: int) -> None:
        self._active = jax.process_index() == 0
        self._path = workdir / "metrics.jsonl"
        if self._active:  # Steps after the checkpoint are about to be run, and logged, again.
            kept = [row for row in read_metrics(workdir) if row["step"] <= start]
            replace_text(self._path, "".join(json.dumps(row) + "\n" for row in kept))
            (workdir / "tensorboard").mkdir(exist_ok=True)
            # Unlike SummaryWriter it has no thread, so a full disk is an error that can be caught.
            self._events = EventsWriter(str(workdir / "tensorboard/events"))
            restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
            self._write_event(start + 1, session_log=restart)
        self.bar = tqdm(
            initial=start, total=total, unit="step", mininterval=1, disable=not self._active
        )

    def report(self, step: int, values: dict[str, Any]) -> None:
        if not self._active:
            return
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            for index, number in enumerate(np.atleast_1d(value)):
                tag = f"{name}/{index}" if np.ndim(value) else name
                self._write_event(step, summary=summary.scalar(tag, number))
        shown = (
            f"{name.replace('sigma', 'σ')}=" + "/".join(f"{v:.4g}" for v in np.atleast_1d(value))
            for name, value in values.items()
            if name != "seconds_per_step"
        )
        self.bar.set_postfix_str(" ".join(shown), refresh=False)

    def _write_event(self, step: int, **content: Any) -> None:
        self._events.write_event(event_pb2.Event(wall_time=time.time(), step=step, **content))
        self._events.flush()

    def close(self) -> None:
        self.bar.close()
        if self._active:
            self._events.close()
