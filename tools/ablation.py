"""What the ablations of both shipped models share."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from gauss_jax.viz.report import table


def ablation(model: Any, names: Iterable[str], score: Callable[[Any], dict[str, float]]) -> str:
    """A table with a row for the whole model, and one for each stage that is switched off."""
    whole, rows = model.stages, [{"without": "nothing", **score(model)}]
    for name in names:
        model.stages = replace(whole, **{name: replace(getattr(whole, name), enabled=False)})
        rows.append({"without": name, **score(model)})
    model.stages = whole
    return table(rows)


def remembered(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Most variants give the network the same inputs."""
    known = {}

    def cached(network: Any, variables: Any, *inputs: Any) -> Any:
        content = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(inputs))
        if (key := (id(variables), hashlib.sha256(content).digest())) not in known:
            known[key] = jax.device_get(forward(network, variables, *inputs))
        return known[key]

    return cached
