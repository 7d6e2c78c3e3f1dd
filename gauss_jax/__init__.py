"""Point cloud matching and segmentation in JAX. Each name loads its module when first used."""

import importlib
from typing import Any

from gauss_jax.errors import GaussJaxError

__version__ = "0.4.0"

_HOMES = {
    "match": "gauss_jax.matching.api",
    "match_many": "gauss_jax.matching.api",
    "Match": "gauss_jax.matching.result",
    "register": "gauss_jax.matching.api",
    "place_landmarks": "gauss_jax.matching.api",
    "Fit": "gauss_jax.matching.registration.result",
    "segment": "gauss_jax.segmentation.api",
    "load": "gauss_jax.tasks",
    "load_config": "gauss_jax.tasks",
    "train": "gauss_jax.tasks",
    "evaluate": "gauss_jax.tasks",
}
__all__ = ["GaussJaxError"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("layers", "runtime", "tasks", "training"):
        return importlib.import_module(f"gauss_jax.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gauss_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
