"""From what earlier versions stored to today's format.

A stored config may also lack newer keys, which `config.completed` fills in.
"""

import re
from pathlib import PurePath
from typing import Any

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.training.stored import FORMAT_VERSION

Record = dict[str, Any]
Arrays = dict[str, np.ndarray]


class NewerFormatError(GaussJaxError):
    """Unlike damage, this must never be answered by falling back to an older checkpoint."""


def migrated_record(record: Record, path: object) -> Record:
    """It keeps its `format_version`, which `migrated_arrays` needs."""
    if record["format_version"] > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path}: has format version {record['format_version']}, but this gauss-jax reads up "
            f"to {FORMAT_VERSION}; upgrade gauss-jax"
        )
    if record["format_version"] <= 4 and "progress" in record:  # Some logged only the loss.
        record = record | {"progress": {"unlogged": {}} | record["progress"]}
    return _from_format_3(record) if record["format_version"] <= 3 else record


def migrated_arrays(arrays: Arrays, record: Record) -> Arrays:
    """A run's flat weights, or its optimiser's state."""
    config = record["config"]
    if record["format_version"] > 4:
        return arrays
    if config["task"] == "template_matching":
        return _with_supervision(arrays, record["data"])
    if config["task"] == "segmentation" and config["data"]["attributes"] in ("none", "remission"):
        return {key: _without_padding(key, array, config) for key, array in arrays.items()}
    return arrays


def _from_format_3(record: Record) -> Record:
    """Up to format 3, any array of shapes was called SURREAL and taken in its own units, and two
    data sets ignored `data.validation`."""
    data, name = dict(record["config"]["data"]), record["data"]
    file = PurePath(data["path"] or "")
    count = re.fullmatch(r"SURREAL files \((\d+) shapes\)", name)
    if count and file.suffix == ".npy" and file.name != "12k_shapes_train.npy":
        data["layout"] = "surreal"
        name = f"{file.name} ({count[1]} shapes)"
    if data.get("source") in ("semantic3d", "semantickitti"):
        data["validation"] = "auto"
    return record | {"config": record["config"] | {"data": data}, "data": name}


def _with_supervision(arrays: Arrays, data_name: str) -> Arrays:
    """Up to format 4, only the data's name told how a template network was trained."""
    arrays = {key.replace("training/vigour", "training/strength"): a for key, a in arrays.items()}
    number = 0 if data_name == "generated bodies" else 1 + data_name.startswith("random poses")
    added = {"constants/supervision": np.array(number, np.int32)}
    return arrays | added if "constants/anchors" in arrays else arrays


def _without_padding(key: str, array: np.ndarray, config: Record) -> np.ndarray:
    """Up to format 4, attributes were always three numbers: zeros for "none", and remission three
    times over. The layers that read them now have no row for them, or the sum of the three."""
    width = int(config["data"]["attributes"] == "remission")
    first = 3 * config["model"]["coordinates"]
    if key.endswith("terrain/stem/kernel"):
        starts = [first + 3, first]
    elif key.endswith("stem/kernel"):
        starts = [first] * width
    else:
        starts = [len(array) - 3] if key.endswith("point_layers_0/kernel") else []
    for start in starts:
        before, own, after = np.split(array, [start, start + 3])
        array = np.concatenate([before, own.sum(0, keepdims=True)[:width], after])
    return array
