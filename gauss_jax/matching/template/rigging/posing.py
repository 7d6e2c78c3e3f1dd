"""Random poses and proportions of a mesh with a skeleton, made on the device."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gauss_jax.geometry.points import rotation_about
from gauss_jax.matching.template.dice import Dice, normalised, times
from gauss_jax.matching.template.rigging.skeleton import Skeleton

TWIST = 0.5  # Of a turn about the bone itself, beside one across it.
# As logarithms: how far lengths and girths differ from the parent's, and the girth of all.
LENGTH_STEP, GIRTH_STEP, GIRTH = 0.13, 0.11, 0.15
INHERITED = 0.8
STRETCH = 0.06


@jax.default_matmul_precision("highest")
def random_pose(
    key: Array, skeleton: Skeleton, rest: Float[Array, "vertices 3"], vigour: Array
) -> Float[Array, "vertices 3"]:
    """`vigour` scales every change. From one example to the next, some are mild and some wild."""
    count = len(skeleton.parents)
    dice = Dice(key, 5 * count + 20)
    joints = skeleton.joints @ rest
    axes = normalised(skeleton.middles @ rest - joints)
    along = axes[:, :, None] * axes[:, None]
    vectors = dice.normal(count, 3) * skeleton.turns[:, None] * vigour * dice.uniform(0.1, 1.3)
    vectors -= (1 - TWIST) * (along * vectors[:, None]).sum(-1)
    turns = rotation_about(normalised(vectors), jnp.linalg.norm(vectors, axis=1))
    variety = vigour * dice.uniform(0.2, 1.3)
    steps = variety * dice.normal(count, 2) * jnp.array([LENGTH_STEP, GIRTH_STEP])
    girth, parents = variety * GIRTH * dice.normal(), jnp.asarray(skeleton.parents)

    def place(bone: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        rotation, sizes, matrix, shift = (array[parents[bone]] for array in state)
        joint, rotation = matrix @ joints[bone] + shift, rotation @ turns[bone]
        sizes = INHERITED * sizes + steps[bone]
        length, width = jnp.exp(sizes[0]), jnp.exp(sizes[1] + girth)
        matrix = rotation @ (width * jnp.eye(3) + (length - width) * along[bone])
        own = rotation, sizes, matrix, joint - matrix @ joints[bone]
        return tuple(array.at[bone].set(value) for array, value in zip(state, own, strict=True))

    same = jnp.broadcast_to(jnp.eye(3), (count, 3, 3))
    start = same, jnp.zeros((count, 2)), same, jnp.zeros((count, 3))
    _, _, matrices, shifts = jax.lax.fori_loop(0, count, place, start)
    blended = (skeleton.skinning @ matrices.reshape(count, 9)).reshape(-1, 3, 3)
    posed = (blended * rest[:, None]).sum(-1) + skeleton.skinning @ shifts
    return times(posed, jnp.eye(3) + variety * STRETCH * dice.normal(3, 3))
