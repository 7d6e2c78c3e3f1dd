"""A run folder while a trainer owns it: the lock, the stored config and the checkpoints."""

import json
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath
from flax.traverse_util import unflatten_dict
from jax.experimental import multihost_utils
from ml_collections import ConfigDict

from gauss_jax.choices import CHECKPOINT_KINDS
from gauss_jax.errors import GaussJaxError, writing
from gauss_jax.io.locks import owned
from gauss_jax.training import checkpoints
from gauss_jax.training.config import conflicts, from_stored, task_config
from gauss_jax.training.environment import environment
from gauss_jax.training.metrics import read_metrics
from gauss_jax.training.migrations import NewerFormatError
from gauss_jax.training.runs import checkpoint_folder, run_record, stored_split, work_path
from gauss_jax.training.split import Split
from gauss_jax.training.step import State
from gauss_jax.training.storage import is_bucket, replace_text
from gauss_jax.training.stored import flatten, unflatten_like
from gauss_jax.training.task import Variables


def exclusive(workdir: epath.Path) -> AbstractContextManager[None]:
    if jax.process_index() or is_bucket(workdir):
        return nullcontext()
    return owned(Path(workdir), ".lock", "trainer")


def _is_free(path: epath.Path) -> bool:
    """Whether a folder without checkpoints holds nothing of value under a run's file names."""
    if not (path / "config.json").exists():
        return not (path / "metrics.jsonl").exists()
    try:  # A run that was killed before its first save was complete.
        period = json.loads((path / "config.json").read_text())["config"]["train"][
            "checkpoint_every"
        ]
        return all(row["step"] <= 2 * period for row in read_metrics(path))
    except ValueError, LookupError, TypeError:
        return False


class RunFolder:
    """Opening one changes nothing until the config is known to agree with the stored run."""

    def __init__(
        self,
        path: epath.Path,
        config: ConfigDict,
        data_name: str,
        defaults: ConfigDict | None = None,
        split: Split | None = None,
        shares_outputs: Callable[[Variables], bool] = lambda variables: True,
    ) -> None:
        self._config, self._data_name = config, data_name
        self._split, self._defaults = split, defaults or task_config(config.task)
        record_file = path / "config.json"
        if not checkpoint_folder(path, "latest").exists() and not _is_free(path):
            raise GaussJaxError(
                f"{path}: holds files that are not a run's; choose another --workdir"
            )
        folders = {kind: checkpoint_folder(path, kind) for kind in CHECKPOINT_KINDS}
        self._latest = checkpoints.load_newest(folders["latest"], ("weights", "optimizer"))
        found = {kind: self._readable(folders[kind]) for kind in CHECKPOINT_KINDS[1:]}
        self._best = {kind: c.record["score"] if c else math.inf for kind, c in found.items()}
        found["latest"] = self._latest
        if stored := next(filter(None, found.values()), None):
            self._check_resumable(path, stored.record)
        if self._latest and not shares_outputs(unflatten_dict(self._latest.parts["weights"], "/")):
            raise GaussJaxError(
                f"{path}: holds a run with another template, classes or data.bends; choose "
                "another --workdir"
            )

        self._last_saved = {kind: c.step if c else -1 for kind, c in found.items()}
        multihost_utils.sync_global_devices("read checkpoints")
        for kind, folder in folders.items():
            checkpoints.set_aside(folder, after=self._last_saved[kind])
        multihost_utils.sync_global_devices("set damaged checkpoints aside")
        self._writers = {
            kind: checkpoints.Writer(folder, keep=2 if kind == "latest" else 1)
            for kind, folder in folders.items()
        }
        if jax.process_index() == 0:
            record = self._record(0) | {"environment": environment()}
            del record["step"]
            replace_text(record_file, json.dumps(record, indent=2) + "\n")

    def _record(self, step: int) -> dict[str, Any]:
        split = self._split and {role: [*map(list, e)] for role, e in self._split._asdict().items()}
        return run_record(self._config, step, self._data_name) | {"split": split}

    @staticmethod
    def _readable(folder: epath.Path) -> checkpoints.Checkpoint | None:
        """A damaged best checkpoint is no reason to refuse training."""
        try:
            return checkpoints.load_newest(folder, ())
        except NewerFormatError:
            raise
        except GaussJaxError as error:
            checkpoints.log.warning("%s", error)
            return None

    def _check_resumable(self, path: epath.Path, record: dict[str, Any]) -> None:
        differences = conflicts(from_stored(record["config"]), self._config, self._defaults)
        if split := stored_split(record):
            differences += split.differences(self._split or Split((), ()))
        elif not self._data_name.startswith(record["data"]):
            differences.append(f"the data was {record['data']}, now {self._data_name}")
        if differences:
            raise GaussJaxError(
                f"{path}: holds a run with other settings or data ({'; '.join(differences[:6])}). "
                f"To fine-tune it, choose another --workdir and add --config.train.init_from={path}"
            )

    def take_latest(self, like: State) -> tuple[State, dict[str, Any]] | None:
        """The state and progress to resume from, in the structure of `like`."""
        latest, self._latest = self._latest, None
        if latest is None:
            return None
        variables = unflatten_like(like.variables, latest.parts["weights"])
        optimizer, step = unflatten_like((like.optimizer, like.step), latest.parts["optimizer"])
        return State(variables, optimizer, step), latest.record["progress"]

    def save_latest(self, state: State, progress: dict[str, Any]) -> None:
        self._save("latest", state, progress=progress)

    def offer_best(self, kind: str, state: State, score: float) -> None:
        if score < self._best[kind]:
            self._best[kind] = score
            self._save(kind, state, score=score)

    def _save(self, kind: str, state: State, **notes: Any) -> None:
        step = int(state.step)
        if step > self._last_saved[kind]:  # A resumed run may replay a step that is already best.
            self._last_saved[kind] = step
            weights, optimizer = flatten(state.variables), flatten((state.optimizer, state.step))
            record = self._record(step) | notes
            # One save at a time: across processes, Orbax gives concurrent ones the same barrier.
            for writer in self._writers.values():
                writer.wait()
            self._writers[kind].save(step, {"weights": weights, "optimizer": optimizer}, record)

    def close(self) -> None:
        with ExitStack() as stack:
            for writer in self._writers.values():
                stack.callback(writer.close)


def create_run(workdir: str, config: ConfigDict, variables: Variables, data_name: str) -> None:
    """Store weights that were trained elsewhere as a run at step 0."""
    path = work_path(workdir)
    if checkpoints.saved_steps(checkpoint_folder(path, "latest")):
        raise GaussJaxError(f"{workdir}: already holds a run; choose another --workdir")
    with writing(workdir), exclusive(path), closing(RunFolder(path, config, data_name)) as folder:
        folder.save_latest(State(variables, (), np.zeros((), np.int32)), {})
