"""What every stored form of a model shares: a format version and flat, named arrays."""

import re
import zlib
from pathlib import PurePath
from typing import Any

import jax
import numpy as np

from gauss_jax.errors import GaussJaxError

FORMAT_VERSION = 4


class NewerFormatError(GaussJaxError):
    """Unlike damage, this must never be answered by falling back to an older checkpoint."""


def checked_format(record: dict[str, Any], path: object) -> dict[str, Any]:
    """The record in today's terms. Older ones may lack the split, and config keys, which
    `config.completed` fills in."""
    if record["format_version"] > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path}: has format version {record['format_version']}, but this gauss-jax reads up "
            f"to {FORMAT_VERSION}; upgrade gauss-jax"
        )
    return _from_format_3(record) if record["format_version"] <= 3 else record


def _from_format_3(record: dict[str, Any]) -> dict[str, Any]:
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


def flatten(tree: Any) -> dict[str, np.ndarray]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def unflatten_like(target: Any, flat: dict[str, np.ndarray]) -> Any:
    return jax.tree.unflatten(jax.tree.structure(target), [flat[key] for key in flatten(target)])


def checksum(arrays: dict[str, np.ndarray]) -> int:
    total = 0
    for key in sorted(arrays):
        total = zlib.crc32(np.ascontiguousarray(arrays[key]).data, total)
    return total
