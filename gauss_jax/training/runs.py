"""Open a trained model: a run folder, an exported `.npz`, or shipped weights by name."""

import functools
import json
import os
import zlib
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from flax.traverse_util import unflatten_dict
from ml_collections import ConfigDict

from gauss_jax.choices import CHECKPOINT_KINDS, SHIPPED
from gauss_jax.errors import GaussJaxError, choose, reading
from gauss_jax.training.config import from_stored
from gauss_jax.training.migrations import migrated_arrays, migrated_record
from gauss_jax.training.names import refuse_bundled_code
from gauss_jax.training.split import Split
from gauss_jax.training.storage import is_bucket
from gauss_jax.training.stored import FORMAT_VERSION, checksum, flatten
from gauss_jax.training.task import Variables
lazy from gauss_jax.training.checkpoints import load_newest


class Run(NamedTuple):
    config: ConfigDict
    variables: Variables
    step: int
    data_name: str
    name: str
    split: Split | None = None  # Generated data has none, nor have exports and formats 1 and 2.

    @property
    def description(self) -> str:
        return f"{self.name} at step {self.step}, trained on {self.data_name}."

    @property
    def origin(self) -> dict[str, object]:
        """The same, as a report's JSON gives it."""
        return {"model": self.name, "step": self.step, "trained_on": self.data_name}


def work_path(workdir: str | os.PathLike[str]) -> epath.Path:
    """An absolute path, as Orbax needs, that leaves `gs://` addresses alone."""
    return epath.Path(workdir if is_bucket(workdir) else Path(workdir).expanduser().resolve())


def checkpoint_folder(workdir: epath.Path, kind: str) -> epath.Path:
    return workdir / "checkpoints" / kind


def open_run(source: str | os.PathLike[str], checkpoint: str = "latest") -> Run:
    choose("the checkpoint", checkpoint, CHECKPOINT_KINDS)
    if source in SHIPPED:
        path = epath.Path(str(resources.files("gauss_jax.assets") / f"{source}.npz"))
    else:
        path = work_path(source)
    if path.is_file():
        with reading(path, "exported weights"), path.open("rb") as file, np.load(file) as stored:
            record = migrated_record(json.loads(str(stored["record"])), path)
            weights = {key: stored[key] for key in stored if key != "record"}
        weights = {
            k: w.astype(np.float32) if w.dtype == np.float16 else w for k, w in weights.items()
        }
        return _run(record, migrated_arrays(weights, record), path, path.stem)

    found = load_newest(checkpoint_folder(path, checkpoint), ("weights",))
    if found is None:
        cause = f"holds no '{checkpoint}' checkpoint" if path.exists() else "no such run folder"
        raise GaussJaxError(f"{source}: {cause}")
    return _run(found.record, found.parts["weights"], path, path.name)


def weights_checksum(run: Run) -> int:
    return zlib.crc32(run.config.to_json(sort_keys=True).encode(), checksum(flatten(run.variables)))


def as_model(model: Any, load: Callable[[Run], Any]) -> Any:
    """What a `model` argument stands for: names and paths are loaded, shipped weights only once."""
    if not isinstance(model, str | os.PathLike):
        return model
    return _shipped(model, load) if model in SHIPPED else load(open_run(model))


@functools.cache
def _shipped(name: str, load: Callable[[Run], Any]) -> Any:
    return load(open_run(name))


def _run(
    record: dict[str, Any], weights: dict[str, np.ndarray], path: epath.Path, name: str
) -> Run:
    if not is_bucket(path):
        refuse_bundled_code(record["config"], Path(path))
    variables = unflatten_dict(weights, sep="/")
    return Run(
        from_stored(record["config"]),
        variables,
        record["step"],
        record["data"],
        name,
        stored_split(record),
    )


def stored_split(record: dict[str, Any]) -> Split | None:
    return Split(**record["split"]) if record.get("split") else None


def run_record(config: ConfigDict, step: int, data_name: str) -> dict[str, Any]:
    settings = config.to_dict()
    return {"format_version": FORMAT_VERSION, "config": settings, "step": step, "data": data_name}


def check_unchanged(run: Run, data_name: str, path: object) -> None:
    """For a run without a stored split, which knows only how many files it had."""
    if not run.data_name.startswith(data_name):
        raise GaussJaxError(
            f"{path}: now gives {data_name}, but the run had {run.data_name}; give --data"
        )


class ModelSource(NamedTuple):
    """A model by where it lies, which is what a job takes to another process."""

    source: str
    checkpoint: str
    checksum: int

    @classmethod
    def of(cls, source: str, checkpoint: str) -> ModelSource:
        run = open_run(source, checkpoint)
        place = source if source in SHIPPED else str(work_path(source))
        _opened.clear()
        _opened[found := cls(place, checkpoint, weights_checksum(run))] = run
        return found

    def loaded(self, load: Callable[[Run], Any]) -> Any:
        """Once in each process."""
        return _loaded(self, load)


_opened: dict[ModelSource, Run] = {}  # So that the process that named a model reads it only once.


@functools.lru_cache(1)
def _loaded(model: ModelSource, load: Callable[[Run], Any]) -> Any:
    run = _opened.pop(model, None) or open_run(model.source, model.checkpoint)
    if weights_checksum(run) != model.checksum:
        raise GaussJaxError(f"{model.source}: has changed since the command began")
    return load(run)
