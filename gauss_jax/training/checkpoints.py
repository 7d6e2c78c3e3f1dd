"""Checkpoint folders. This is the only module that touches Orbax."""

import itertools
import logging
import shutil
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath
from orbax.checkpoint import v1 as orbax

from gauss_jax.choices import CHECKPOINT_KINDS
from gauss_jax.errors import GaussJaxError, first_line
from gauss_jax.training.migrations import NewerFormatError, migrated_arrays, migrated_record
from gauss_jax.training.storage import copy_objects, is_bucket
from gauss_jax.training.stored import FORMAT_VERSION, checksum

log = logging.getLogger(__name__)

COMMIT = "commit_success.txt"
Parts = dict[str, dict[str, np.ndarray]]  # "weights" and "optimizer", each flat.


class Checkpoint(NamedTuple):
    step: int
    parts: Parts
    record: dict[str, Any]


def _begun_steps(folder: epath.Path) -> list[int]:
    names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
    return sorted((int(name) for name in names if name.isdigit()), reverse=True)


def saved_steps(folder: epath.Path) -> list[int]:
    """Newest first. In a bucket Orbax writes under the final name, and the commit file last."""
    return [step for step in _begun_steps(folder) if (folder / str(step) / COMMIT).exists()]


def load_newest(folder: epath.Path, parts: tuple[str, ...]) -> Checkpoint | None:
    """The newest checkpoint that is whole; None if nothing was ever saved."""
    steps = saved_steps(folder)
    for step in steps:
        try:
            return _load(folder / str(step), step, parts)
        except NewerFormatError:
            raise
        except Exception as error:  # Orbax and TensorStore report damage under many types.
            cause = f"{folder / str(step)}: damaged checkpoint ({first_line(error)})"
            if step == steps[-1]:
                raise GaussJaxError(f"{cause}, and there is no older one") from error
            log.warning("%s; falling back to the one before", cause)
    return None


def _load(path: epath.Path, step: int, parts: tuple[str, ...]) -> Checkpoint:
    record = migrated_record(orbax.checkpointables_metadata(path).custom_metadata, path)
    loaded = orbax.load_checkpointables(path, dict.fromkeys(parts)) if parts else {}
    for name in parts:
        if checksum(loaded[name]) != record["checksums"][name]:
            raise ValueError(f"the checksum of its {name} is wrong")
    return Checkpoint(
        step, {k: migrated_arrays(part, record) for k, part in loaded.items()}, record
    )


def set_aside(folder: epath.Path, after: int) -> None:
    """Move damaged checkpoints, so that their steps can be saved again and nothing is lost."""
    for step in _begun_steps(folder) if jax.process_index() == 0 else ():
        path, is_committed = folder / str(step), (folder / str(step) / COMMIT).exists()
        if is_committed and step <= after:
            continue
        names = (folder / f"damaged-{step}-{count}" for count in itertools.count(1))
        target = next(name for name in names if not name.exists())
        if not is_bucket(folder):
            path.rename(target)
            continue
        if is_committed:
            copy_objects(path, target)
            (path / COMMIT).unlink()
        path.rmtree()


class Writer:
    """Saves in the background, and removes old checkpoints once the new one is complete."""

    def __init__(self, folder: epath.Path, keep: int) -> None:
        self._folder = folder
        self._checkpointer = orbax.training.Checkpointer(
            folder,
            save_decision_policy=orbax.training.save_decision_policies.FixedIntervalPolicy(1),
            preservation_policy=orbax.training.preservation_policies.LatestN(keep),
            cleanup_tmp_directories=True,
        )

    def save(self, step: int, parts: Parts, record: dict[str, Any]) -> None:
        checksums = {name: checksum(arrays) for name, arrays in parts.items()}
        record = {"format_version": FORMAT_VERSION, **record, "checksums": checksums}
        self.wait()
        self._check_room(parts)
        self._guarded(
            lambda: self._checkpointer.save_checkpointables_async(
                step, parts, force=True, custom_metadata=record
            )
        )

    def wait(self) -> None:
        self._guarded(self._checkpointer.wait)

    def close(self) -> None:
        self.wait()
        self._checkpointer.close()

    def _check_room(self, parts: Parts) -> None:
        """A disk that fills during a save does no harm, but Orbax then floods the screen."""
        arrays = [array for part in parts.values() for array in part.values()]
        needed = len(CHECKPOINT_KINDS) * sum(array.nbytes + 8192 for array in arrays)
        if not is_bucket(self._folder) and shutil.disk_usage(self._folder).free < needed:
            raise GaussJaxError(
                f"{self._folder}: the disk is full; checkpoints need {needed / 1e6:.0f} MB free. "
                "The earlier ones are intact"
            )

    def _guarded(self, action: Any) -> None:
        try:
            action()
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            raise GaussJaxError(
                f"{self._folder}: cannot save a checkpoint ({first_line(error)}); "
                "the earlier ones are intact"
            ) from error
