"""What every stored form of a model shares: a format version and flat, named arrays."""

import zlib
from typing import Any

import jax
import numpy as np

FORMAT_VERSION = 5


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
