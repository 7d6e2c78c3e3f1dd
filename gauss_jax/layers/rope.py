"""Rotary position encoding, over row numbers or over coordinates.

A head of width D is split into halves t₁ and t₂; channel i of each is one plane to rotate.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def row_angles(rows: int, head_width: int) -> Float[np.ndarray, "rows half"]:
    """Eq. 1's mθᵢ = `row · 10000^(−2i/D)`, in float64: float32 is off by 1e-4 at row 2,000."""
    frequencies = 10000.0 ** (-np.arange(0, head_width, 2) / head_width)
    return np.arange(rows)[:, None] * frequencies % (2 * np.pi)


def spatial_angles(
    points: Float[Array, "n 3"], head_width: int, highest: float = 24.0
) -> Float[Array, "n half"]:
    """Angles from x, y and z in turn, so that logits depend on offsets and never on point order.

    Frequencies fall from `highest` to 1 radian per unit. A quarter of the planes stay unrotated,
    which lets a head match features regardless of position.
    """
    planes = head_width // 2
    frequencies = np.geomspace(highest, 1.0, planes // 4, dtype=np.float32)
    angles = (points[:, None, :] * frequencies[:, None]).reshape(len(points), -1)
    return jnp.pad(angles, ((0, 0), (0, planes - angles.shape[1])))


def rotate(
    heads: Float[Array, "heads n width"], angles: Float[Array | np.ndarray, "n half"]
) -> Float[Array, "heads n width"]:
    """The rotation R of Riva's Eq. 1: `t·cos + concat(−t₂, t₁)·sin`."""
    cos, sin = (wave(angles).astype(jnp.result_type(heads)) for wave in (jnp.cos, jnp.sin))
    first, second = jnp.split(heads, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
