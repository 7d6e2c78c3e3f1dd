"""Training only the slowest RoPE planes of each head, with the others at zero.

The authors' code turns the values too, by their row numbers, and rows are shuffled. So what a fast
plane carries is scrambled. A head whose fast planes are zero equals a narrower one, which is
cheaper to train and starts without that noise. The stored weights have the full width.
"""

import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from gauss_jax.training.task import Subset


def slow_planes(planes: int, head_width: int) -> Subset:
    """Between the parameters of a `PairTransformer` and those of its clone with `planes`."""
    half = head_width // 2
    query_factor = (planes / half) ** 0.5  # Each divides its logits by the root of its own width.

    def narrowed(kernel: Array, is_query: bool) -> Array:
        kept = kernel.reshape(len(kernel), -1, half)[..., -planes:]
        return kept.reshape(len(kernel), -1) * (query_factor if is_query else 1)

    def widened(kernel: Array, is_query: bool) -> Array:
        kept = kernel.reshape(len(kernel), -1, planes) / (query_factor if is_query else 1)
        return jnp.pad(kept, ((0, 0), (0, 0), (half - planes, 0))).reshape(len(kernel), -1)

    return Subset(
        take=lambda params: _map_projections(narrowed, params),
        put=lambda part: _map_projections(widened, part),
    )


def _map_projections(change: Callable[[Array, bool], Array], params: Any) -> Any:
    """`change` gets each of attention's kernels with the heads' channels as its columns."""

    def changed(path: Any, array: Array) -> Array:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        if not (found := re.fullmatch(r"attention_\d+/(query|key|value|output)/kernel", name)):
            return array
        return (
            change(array.T, False).T if found[1] == "output" else change(array, found[1] == "query")
        )

    return jax.tree.map_with_path(changed, params)
