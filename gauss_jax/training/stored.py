"""What every stored form of a model shares: a format version and flat, named arrays."""

import zlib
from typing import Any

import jax
import numpy as np

from gauss_jax.errors import GaussJaxError

FORMAT_VERSION = 3


class NewerFormatError(GaussJaxError):
    """Unlike damage, this must never be answered by falling back to an older checkpoint."""


def checked_format(record: dict[str, Any], path: object) -> dict[str, Any]:
    """Older formats lack only the split, and config keys, which `config.completed` fills in."""
    if record["format_version"] > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path}: has format version {record['format_version']}, but this gauss-jax reads up "
            f"to {FORMAT_VERSION}; upgrade gauss-jax"
        )
    return record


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
