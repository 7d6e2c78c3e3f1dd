"""A run's weights as one file: an `.npz` for gauss-jax, or `.safetensors` for other libraries."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
lazy from safetensors import SafetensorError, safe_open
lazy from safetensors.numpy import save

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.output import Paths, staged_folder
from gauss_jax.training.definition import task_definition
from gauss_jax.training.runs import Run, run_record
from gauss_jax.training.stored import flatten
from gauss_jax.training.task import LOSS_PARAMS, TRAINING_ONLY

LOCAL_PATHS = {
    "data": ("path", "cache", "template", "teacher"),
    "train": ("init_from", "test_data"),
}


def export_run(run: Run, path: Path, inputs: Paths = ()) -> None:
    formats = {".npz": (_write_npz, _is_npz), ".safetensors": (_write_safetensors, _is_safetensors)}
    if path.suffix.lower() not in formats:
        raise GaussJaxError(
            f"{path}: weights can be written as .npz, for gauss-jax, or .safetensors, for PyTorch"
        )
    record = run_record(run.config, run.step, run.data_name)
    for section, keys in LOCAL_PATHS.items():
        settings = record["config"][section]
        settings.update({key: None for key in keys if key in settings})
    # What only training needs may hold the shapes of the user's scans.
    kept = {k: part for k, part in run.variables.items() if k not in (TRAINING_ONLY, LOSS_PARAMS)}
    write, is_kind = formats[path.suffix.lower()]
    with staged_folder(path.parent, inputs, {path.name: is_kind}) as scratch:
        write(scratch / path.name, run._replace(variables=kept), json.dumps(record))


def _write_npz(path: Path, run: Run, record: str) -> None:
    """Small, with matrices in float16."""
    weights: dict[str, Any] = {
        key: array.astype(np.float16)
        if key.startswith("params") and key.endswith("kernel")
        else array
        for key, array in flatten(run.variables).items()
    }
    with path.open("wb") as file:
        np.savez_compressed(file, record=record, **weights)


def _write_safetensors(path: Path, run: Run, record: str) -> None:
    weights = task_definition(run.config.task).state_dict(run) or flatten(run.variables)
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {key: np.array(array, order="C") for key, array in weights.items()}
    path.write_bytes(save(arrays, {"format": "pt", "gauss_jax": record}))


def _is_npz(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return "record.npy" in archive.namelist()


def _is_safetensors(path: Path) -> bool:
    try:
        with safe_open(path, "numpy") as file:
            return "gauss_jax" in (file.metadata() or {})
    except SafetensorError:
        return False
