"""A second set of weights, for partial scans, stored as a byte's difference from each of the first.

One network for both would match whole shapes less well.
"""

from typing import Any

import jax
import numpy as np

from gauss_jax.training.task import Variables

LEVELS = 31  # On each side of zero. Fewer levels compress better.


def with_adapter(variables: Variables, tuned: Any) -> Variables:
    """`tuned` are the parameters of a fine-tune of `variables`."""
    changes = jax.tree.map(np.subtract, tuned, variables["params"])
    units = jax.tree.map(lambda change: np.abs(change).max() / LEVELS + 1e-12, changes)
    steps = jax.tree.map(
        lambda change, unit: np.rint(change / unit).astype(np.int8), changes, units
    )
    return {**variables, "adapter_steps": steps, "adapter_units": units}


def has_adapter(variables: Variables) -> bool:
    return "adapter_steps" in variables


def adapted(variables: Variables) -> Variables:
    parts = (variables[name] for name in ("params", "adapter_steps", "adapter_units"))
    params = jax.tree.map(lambda own, steps, unit: own + np.float32(unit) * steps, *parts)
    return {"params": params}
