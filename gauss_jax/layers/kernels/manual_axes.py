"""Hand-written gradients that also hold under `jax.shard_map`."""

from typing import Any

import jax


class custom_vjp(jax.custom_vjp):
    """First marks every array as varying over each mesh axis that any of them varies over.

    JAX's own operations do that, and the gradient of the mark sums a shared weight's gradient over
    the devices. `jax.custom_vjp` does not.
    """

    def __call__(self, *arguments: Any) -> Any:  # type: ignore[override]
        arrays = [leaf for leaf in jax.tree.leaves(arguments) if hasattr(leaf, "shape")]
        axes = frozenset().union(*map(_varying_axes, arrays))

        def marked(leaf: Any) -> Any:
            missing = axes - _varying_axes(leaf) if hasattr(leaf, "shape") else ()
            return jax.lax.pcast(leaf, tuple(missing), to="varying") if missing else leaf

        return super().__call__(*jax.tree.map(marked, arguments))


def _varying_axes(array: Any) -> frozenset[Any]:
    return jax.typeof(array).manual_axis_type.varying
