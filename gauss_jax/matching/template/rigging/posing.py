"""Random poses and proportions of a mesh with a skeleton, made on the device."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gauss_jax.geometry.points import rotation_about
from gauss_jax.matching.template.random_pool import RandomPool, normalised, times
from gauss_jax.matching.template.rigging.skeleton import Skeleton

CURL = 0.6
TWIST = 0.5  # Of a turn about the bone itself, beside one across it.
# As logarithms: how far lengths and girths differ from the parent's, and the girth of all.
LENGTH_STEP, GIRTH_STEP, GIRTH = 0.13, 0.11, 0.15
INHERITED = 0.8
STRETCH = 0.06


@jax.default_matmul_precision("highest")
def random_pose(
    key: Array,
    skeleton: Skeleton,
    rest: Float[Array, "vertices 3"],
    strength: Array,
    build: float = 0,
) -> Float[Array, "vertices 3"]:
    """`strength` scales every change. From one example to the next, some are mild and some wild.

    `build` is the deviation, as a logarithm, from slim with long limbs to stout with short ones.
    """
    count = len(skeleton.parents)
    pool = RandomPool(key, 9 * count + 20)
    joints, lineage = skeleton.joints @ rest, np.eye(count, dtype=np.float32)
    for bone, parent in enumerate(skeleton.parents[1:], 1):
        lineage[bone] += INHERITED * lineage[parent]
    axes = normalised(skeleton.middles @ rest - joints)
    along = axes[:, :, None] * axes[:, None]
    # Most joints turn a little and a few a lot; and a limb may curl one way all along.
    vectors = pool.normal(count, 3) * jnp.exp(0.4 * pool.normal(count, 1)) * pool.uniform(0.25, 1.3)
    vectors += pool.sometimes(0.5, 0, CURL) * (lineage @ pool.normal(count, 3))
    vectors *= (skeleton.turns * skeleton.suppleness)[:, None] * strength
    vectors -= (1 - TWIST) * (along * vectors[:, None]).sum(-1)
    turns = rotation_about(normalised(vectors), jnp.linalg.norm(vectors, axis=1))
    variety = strength * pool.uniform(0.2, 1.3)
    steps = np.column_stack([np.full(count, LENGTH_STEP), GIRTH_STEP * skeleton.suppleness])
    sizes = variety * (lineage @ (pool.normal(count, 2) * steps))
    sizes += jnp.array([0, GIRTH]) * variety * pool.normal()
    stoutness = build * skeleton.suppleness.min() * variety * pool.normal()
    sizes += stoutness * np.column_stack([-skeleton.turns / skeleton.turns.max(), np.ones(count)])
    lengths, girths = jnp.exp(sizes).T[..., None, None]
    stretches, parents = (
        girths * jnp.eye(3) + (lengths - girths) * along,
        jnp.asarray(skeleton.parents),
    )

    def pose_bone(bone: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        rotation, matrix, shift = (array[parents[bone]] for array in state)
        joint, rotation = matrix @ joints[bone] + shift, rotation @ turns[bone]
        matrix = rotation @ stretches[bone]
        own = rotation, matrix, joint - matrix @ joints[bone]
        return tuple(array.at[bone].set(value) for array, value in zip(state, own, strict=True))

    same = jnp.broadcast_to(jnp.eye(3), (count, 3, 3))
    _, matrices, shifts = jax.lax.fori_loop(
        0, count, pose_bone, (same, same, jnp.zeros((count, 3)))
    )
    blended = (skeleton.skinning @ matrices.reshape(count, 9)).reshape(-1, 3, 3)
    posed = (blended * rest[:, None]).sum(-1) + skeleton.skinning @ shifts
    return times(posed, jnp.eye(3) + variety * STRETCH * pool.normal(3, 3))
