"""The embedded body model: a shape space, a skeleton and linear blend skinning.

Units are metres, with y up, z forward and x to the body's left. A pose is one rotation per
joint, about that joint, in the axes of the rest pose.
"""

import functools
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from gauss_jax.geometry.points import spatial_order, unit
from gauss_jax.geometry.shape import Shape

# How much of a change in girth each part of the body takes.
FLESH = {
    "root": 0.8,
    "spine05": 1.0,
    "spine04": 1.2,
    "spine03": 1.1,
    "spine02": 0.8,
    "spine01": 0.5,
    "upperleg": 0.8,
    "lowerleg": 0.6,
    "upperarm": 0.9,
    "lowerarm": 0.6,
    "neck": 0.6,
}

# The part that each bone is in, by the start of its name. All others are in the trunk.
PARTS = {
    "upperleg": "thigh",
    "lowerleg": "shin",
    "foot": "foot",
    "upperarm": "upper arm",
    "lowerarm": "forearm",
    "wrist": "hand",
    "finger": "hand",
    "head": "head",
}


class Body(NamedTuple):
    template: np.ndarray  # (vertices, 3)
    faces: np.ndarray  # (faces, 3), in spatial order
    shape_basis: np.ndarray  # (components, vertices, 3)
    skinning: np.ndarray  # (vertices, joints)
    joints: np.ndarray  # (joints, 3)
    joint_basis: np.ndarray  # (components, joints, 3)
    joint_names: list[str]
    parents: np.ndarray
    shapes: np.ndarray  # Coefficients of example bodies, (bodies, components)
    coarse_vertices: np.ndarray  # The 1,000 vertices of a coarser mesh,
    coarse_faces: np.ndarray  # and its faces.

    @property
    def rest(self) -> Shape:
        """The mean body in its rest pose."""
        return Shape(self.template.astype(np.float64), self.faces)

    def joint(self, name: str) -> int:
        return self.joint_names.index(name)


@functools.cache
def load_body(coarse: bool = False) -> Body:
    if coarse:
        body = load_body()
        kept = body.coarse_vertices
        return body._replace(
            template=body.template[kept],
            faces=body.coarse_faces,
            shape_basis=np.ascontiguousarray(body.shape_basis[:, kept]),
            skinning=body.skinning[kept],
            coarse_vertices=np.arange(len(kept)),
        )
    with (resources.files("gauss_jax.assets") / "body.npz").open("rb") as file:
        stored = dict(np.load(file))
    names = stored.pop("joint_names").tolist()
    arrays = {k: a.astype(np.float32 if a.dtype.kind == "f" else int) for k, a in stored.items()}
    arrays["skinning"] /= arrays["skinning"].sum(1, keepdims=True)
    arrays["faces"] = arrays["faces"][spatial_order(arrays["template"][arrays["faces"]].mean(1))]
    return Body(joint_names=names, **arrays)


def part_names() -> np.ndarray:
    """For each vertex, such as "left hand"."""

    def name(joint: str) -> str:
        part = next((own for start, own in PARTS.items() if joint.startswith(start)), None)
        return {".L": "left ", ".R": "right "}.get(joint[-2:], "") + part if part else "trunk"

    body = load_body()
    return np.array([*map(name, body.joint_names)])[body.skinning.argmax(1)]


def draw_shapes(body: Body, rng: np.random.Generator, count: int) -> np.ndarray:
    """Shape coefficients: an example body, pulled a little towards another and perturbed."""
    first, second = body.shapes[rng.integers(len(body.shapes), size=(2, count))]
    blend = first + rng.uniform(-0.1, 0.4, (count, 1)) * (second - first)
    return (blend + rng.normal(0, 0.3, first.shape)).astype(np.float32)


def joint_transforms(body: Body, rotations: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """Forward kinematics: (n, joints, 3, 4) maps from rest to posed coordinates."""
    local = np.zeros((rotations.shape[1], len(rotations), 4, 4), np.float32)
    local[..., :3, :3] = rotations.swapaxes(0, 1)
    local[..., :3, 3] = (joints - np.einsum("...ab,...b->...a", rotations, joints)).swapaxes(0, 1)
    local[..., 3, 3] = 1
    for joint, parent in enumerate(body.parents[1:], 1):
        local[joint] = local[parent] @ local[joint]
    return local[..., :3, :].swapaxes(0, 1)


def draw_girths(body: Body, rng: np.random.Generator, count: int) -> np.ndarray:
    """A factor on the flesh around each bone: the shape space has few very heavy or thin bodies."""
    heavy = np.where(rng.random(count) < 0.15, rng.uniform(0.05, 0.35, count), 0)
    overall = rng.normal(0.02, 0.04, count) + heavy
    girths = np.ones((count, len(body.joints)), np.float32)
    for part, share in FLESH.items():
        joints = [index for index, name in enumerate(body.joint_names) if name.startswith(part)]
        girths[:, joints] += share * (overall + rng.normal(0, 0.035, count))[:, None]
    return girths


def shaped_transforms(
    body: Body, shapes: np.ndarray, rotations: np.ndarray, girths: np.ndarray
) -> np.ndarray:
    joints = body.joints + np.tensordot(shapes, body.joint_basis, 1)
    transforms = joint_transforms(body, rotations, joints)
    # Widen about each bone's axis. The trunk's is vertical.
    bones = np.zeros_like(body.joints)
    bones[body.parents[1:]] = unit(body.joints[1:] - body.joints[body.parents[1:]])
    bones[np.abs(body.joints[:, 0]) < 0.01] = (0, 1, 0)
    across = np.eye(3, dtype=np.float32) - bones[:, :, None] * bones[:, None]
    widening = (girths - 1)[..., None, None] * (transforms[..., :3] @ across)
    return transforms + np.concatenate([widening, -widening @ joints[..., None]], axis=-1)


def transformed(transforms: Any, points: Any) -> Any:
    """Apply (..., 3, 4) transforms to (..., 3) points."""
    return (
        sum(transforms[..., axis] * points[..., axis, None] for axis in range(3))
        + transforms[..., 3]
    )


def skin(body: Body, shapes: Any, transforms: Any, vertices: Any = slice(None)) -> Any:
    """Posed vertices, (..., vertices, 3), from NumPy or JAX arrays alike."""
    lead = shapes.shape[:-1]
    offsets = shapes @ body.shape_basis.reshape(shapes.shape[-1], -1)
    blended = body.skinning[vertices] @ transforms.reshape(*lead, -1, 12)
    shaped = offsets.reshape(*lead, -1, 3) + body.template
    return transformed(blended.reshape(*lead, -1, 3, 4), shaped[..., vertices, :])
