"""Whole-body poses: limbs that often touch the body, but do not pass through it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from gauss_jax.bodies import joint_ranges
from gauss_jax.bodies.body import (
    Body,
    draw_girths,
    draw_shapes,
    joint_transforms,
    load_body,
    shaped_transforms,
    transformed,
)
from gauss_jax.bodies.joint_ranges import Rotations
from gauss_jax.geometry.points import farthest_points
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import edge_graph, geodesics, vertex_normals

MIRROR = np.array([-1.0, 1.0, 1.0], np.float32)
CANDIDATES = 2  # Poses drawn for each one that is kept.
ALLOWED_OVERLAP = 0.045  # Metres: flesh yields, and registered scans overlap a little.


def draw_bodies(
    rng: np.random.Generator, count: int, standing: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Shape coefficients and joint transforms, ready for `body.skin`.

    `standing` is the chance that a body just stands there, as people in front of a camera do.
    """
    body = load_body(coarse=True)
    shapes = draw_shapes(body, rng, count)
    poses = draw_poses(body, rng, (count + 1) // 2, standing)
    poses = np.concatenate([poses, _mirrored(body, poses)])[rng.permutation(count)]
    return shapes, shaped_transforms(body, shapes, poses, draw_girths(body, rng, count))


def draw_poses(body: Body, rng: np.random.Generator, count: int, standing: float = 0) -> np.ndarray:
    """(count, joints, 3, 3) rotations."""
    candidates = _draw_freely(body, rng, CANDIDATES * count + 4, standing)
    overlap = _overlap(joint_transforms(body, candidates, body.joints))
    poses = candidates[np.argsort(np.maximum(overlap, ALLOWED_OVERLAP), kind="stable")[:count]]
    for side in "LR":
        _set_limb(body, poses, joint_ranges.draw_fingers(body, rng, count), side)
    return poses[rng.permutation(count)]


def _rest_poses(body: Body, count: int) -> np.ndarray:
    return np.tile(np.eye(3, dtype=np.float32), (count, len(body.joints), 1, 1))


def _mirrored(body: Body, poses: np.ndarray) -> np.ndarray:
    twins = [body.joint(name.translate(str.maketrans("LR", "RL"))) for name in body.joint_names]
    return poses[:, twins] * np.outer(MIRROR, MIRROR)


def _set_limb(
    body: Body, poses: np.ndarray, left: Rotations, side: str, rows: np.ndarray | slice = np.s_[:]
) -> None:
    flip = np.outer(MIRROR, MIRROR) if side == "R" else 1
    for name, rotations in left.items():
        poses[rows, body.joint(f"{name}.{side}")] = rotations * flip


def _draw_freely(body: Body, rng: np.random.Generator, count: int, standing: float) -> np.ndarray:
    is_still = rng.random(count) < standing if standing else np.zeros(count, bool)

    def effort(at_ease: float) -> np.ndarray:
        relaxed = is_still | (rng.random(count) < at_ease)
        slight = rng.uniform(0, 0.25, count) * np.where(is_still, 0.3, 1)
        return np.where(relaxed, slight, rng.uniform(0.3, 1.5, count).clip(0, 1))

    poses = _rest_poses(body, count)
    for name, rotations in joint_ranges.draw_trunk(rng, effort(0.35)).items():
        poses[:, body.joint(name)] = rotations
    for draw, at_ease in ((joint_ranges.draw_leg, 0.45), (joint_ranges.draw_arm, 0.2)):
        left, right = draw(body, rng, effort(at_ease)), draw(body, rng, effort(at_ease))
        symmetric = (rng.random(count) < 0.3)[:, None, None]
        _set_limb(body, poses, left, "L")
        _set_limb(body, poses, {k: np.where(symmetric, left[k], right[k]) for k in left}, "R")
    for reach, chance in zip(_reaches(), (0.12, 0.28), strict=True):
        for side in rng.permutation(["L", "R"]):
            rows = np.flatnonzero(rng.random(count) < chance * np.where(is_still, 0.3, 1))
            _touch(body, poses, rows, reach, side, rng)
    return poses


class _Reach(NamedTuple):
    """Inverse kinematics by look-up, which keeps every solution within the joints' limits."""

    base: int
    rotations: Rotations
    tips: KDTree  # Where each pose of the left limb puts its hand or foot.
    targets: np.ndarray  # Points just off the rest body that the left limb may touch,
    carriers: np.ndarray  # and the joints that move them.


@functools.cache
def _reaches() -> tuple[_Reach, _Reach]:
    body = load_body(coarse=True)
    carriers = body.skinning.argmax(1)
    targets = body.template + 0.035 * vertex_normals(body.template, body.faces)
    names = np.array(body.joint_names)[carriers]

    def reach(draw: Callable[..., Rotations], base: str, tip: str, allowed: np.ndarray) -> _Reach:
        count, rng = 6000, np.random.default_rng(0)
        rotations, poses = draw(body, rng, np.ones(count)), _rest_poses(body, count)
        _set_limb(body, poses, rotations, "L")
        moved = joint_transforms(body, poses, body.joints)[:, body.joint(tip)]
        tips = KDTree(transformed(moved, body.joints[body.joint(tip)]))
        return _Reach(body.joint(base), rotations, tips, targets[allowed], carriers[allowed])

    is_leg, is_right = np.strings.find(names, "leg") >= 0, np.strings.endswith(names, ".R")
    own_arm = np.strings.endswith(names, ".L") & ~is_leg
    return (
        reach(joint_ranges.draw_leg, "root", "foot.L", is_leg & is_right),
        reach(joint_ranges.draw_arm, "spine01", "finger3-1.L", ~own_arm),
    )


def _touch(
    body: Body,
    poses: np.ndarray,
    rows: np.ndarray,
    reach: _Reach,
    side: str,
    rng: np.random.Generator,
) -> None:
    """Move one limb of the given poses to a random spot of the body, where it can reach one."""
    seen = poses[rows] if side == "L" else _mirrored(body, poses[rows])
    transforms = joint_transforms(body, seen, body.joints)
    spots = rng.integers(len(reach.targets), size=len(rows))
    goals = transformed(
        transforms[np.arange(len(rows)), reach.carriers[spots]], reach.targets[spots]
    )
    base = transforms[:, reach.base]
    misses, found = reach.tips.query(np.einsum("nab,na->nb", base[..., :3], goals - base[..., 3]))
    solved = {name: rotations[found[misses < 0.1]] for name, rotations in reach.rotations.items()}
    _set_limb(body, poses, solved, side, rows[misses < 0.1])


@functools.cache
def _balls() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Balls that fill the rest body: centres, carrying joints, and distances of contact."""
    body = load_body(coarse=True)
    spots = farthest_points(body.template, 110)
    inward = -vertex_normals(body.template, body.faces)[spots]
    offsets = body.template - body.template[spots, None]
    depths, squares = np.einsum("svd,sd->sv", offsets, inward), np.square(offsets).sum(-1)
    radii = np.where(depths > 0.015, squares / (2 * np.maximum(depths, 0.015)), 0.12).min(1)
    apart = geodesics(edge_graph(Shape(body.template, body.faces)), spots)[:, spots] > 0.42
    centres = body.template[spots] + radii[:, None] * inward
    # Folds near a joint do not count, nor do balls that fill the same part from two sides.
    touching = radii[:, None] + radii
    touching *= apart & (cdist(centres, centres) > touching)
    return centres.astype(np.float32), body.skinning[spots].argmax(1), touching.astype(np.float32)


def _overlap(transforms: np.ndarray) -> np.ndarray:
    """How deeply each pose pushes one part of the body into another."""
    centres, carriers, touching = _balls()
    posed = transformed(transforms[:, carriers], centres)
    squares = np.square(posed).sum(-1)
    gaps = squares[:, None] + squares[..., None] - 2 * posed @ posed.swapaxes(1, 2)
    return (touching - np.sqrt(np.maximum(gaps, 0))).max((1, 2))
