"""Derive `gauss_jax/assets/body.npz` from the `anny` body model.

    pip install anny==0.6.2 fast-simplification rtree scipy
    python tools/build_body.py

The asset is in metres, with y up, z forward and x to the body's left.
"""

from pathlib import Path

import anny
import fast_simplification
import numpy as np
import torch
import trimesh
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

OUTPUT = Path(__file__).parents[1] / "gauss_jax/assets/body.npz"
VERTICES, COARSE_VERTICES, BODIES, COMPONENTS, HEIGHT = 4500, 1000, 2000, 64, 1.72
Z_UP_TO_Y_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
MERGED_BONES = ("toe", "eye", "metacarpal", "pelvis", "lowerleg02", "neck03")
FIXED_FEATURES = ("trans-out", "angle-out", "eye", "ear-", "mouth", "nose", "cheek", "foot-trans")


def draw_bodies(model: anny.Anny, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Rest vertices and joints of symmetric bodies, mostly adult, all of one height."""
    count = 50
    phenotype = {name: rng.beta(1.5, 1.5, count) for name in model.phenotype_labels}
    phenotype["gender"] = rng.beta(0.5, 0.5, count)
    is_child = rng.random(count) < 0.08
    phenotype["age"] = np.where(is_child, rng.uniform(0.25, 0.6, count), rng.uniform(0.6, 1, count))
    phenotype["height"] = rng.uniform(0.2, 0.7, count)
    both_sides: dict[str, np.ndarray] = {}
    changes = {}
    for name in model.local_change_labels:
        if not any(feature in name for feature in FIXED_FEATURES):
            spread = 0.15 if "length" in name or "height" in name or "vert" in name else 0.3
            key = name.removeprefix("l-").removeprefix("r-")
            changes[name] = both_sides.setdefault(key, rng.normal(0, spread, count).clip(-1, 1))
    rest = model(
        phenotype_kwargs={name: torch.tensor(value) for name, value in phenotype.items()},
        local_changes_kwargs={name: torch.tensor(value) for name, value in changes.items()},
    )
    vertices = rest["rest_vertices"].numpy() @ Z_UP_TO_Y_UP
    joints = rest["rest_bone_heads"].numpy() @ Z_UP_TO_Y_UP
    scale = HEIGHT / np.ptp(vertices[..., 1], axis=1)[:, None, None]
    return (vertices - joints[:, :1]) * scale, (joints - joints[:, :1]) * scale


def decimate(vertices: np.ndarray, faces: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    return fast_simplification.simplify(vertices, faces, target_count=2 * count - 4, agg=3)


def interpolation(points: np.ndarray, vertices: np.ndarray, faces: np.ndarray) -> csr_array:
    """The matrix that carries per-vertex values to the surface points nearest to `points`."""
    # In millimetres, because trimesh's absolute tolerances exceed the smallest triangles.
    mesh = trimesh.Trimesh(vertices * 1000, faces, process=False)
    nearest, _, face = trimesh.proximity.closest_point(mesh, points * 1000)
    weights = trimesh.triangles.points_to_barycentric(mesh.triangles[face], nearest)
    rows = np.repeat(np.arange(len(points)), 3)
    return csr_array((weights.ravel(), (rows, faces[face].ravel())), (len(points), len(vertices)))


def reduced_skeleton(model: anny.Anny) -> tuple[list[int], list[int], np.ndarray]:
    """Kept bones, their parents, and skinning weights with merged bones given to a parent."""
    kept: list[int] = []
    owner: list[int] = []
    for bone, name in enumerate(model.bone_labels):
        if name.startswith(MERGED_BONES):
            owner.append(owner[model.bone_parents[bone]])
        else:
            owner.append(len(kept))
            kept.append(bone)
    parents = [-1] + [owner[model.bone_parents[bone]] for bone in kept[1:]]
    bones, weights = model.vertex_bone_indices.numpy(), model.vertex_bone_weights.numpy()
    skinning = np.zeros((len(bones), len(kept)))
    np.add.at(skinning, (np.arange(len(bones))[:, None], np.array(owner)[bones]), weights)
    return kept, parents, skinning


def main() -> None:
    model = anny.Anny(topology="notoes", local_changes="default")
    rng = np.random.default_rng(0)
    drawn = [draw_bodies(model, rng) for _ in range(BODIES // 50)]
    vertices, joints = (np.concatenate(part) for part in zip(*drawn, strict=True))
    kept, parents, skinning = reduced_skeleton(model)

    full_faces = model.faces.numpy()
    template, faces = decimate(vertices.mean(0), full_faces, VERTICES)
    resample = interpolation(template, vertices.mean(0), full_faces)
    bodies = np.concatenate([np.stack([resample @ v for v in vertices]), joints[:, kept]], axis=1)
    mean = bodies.mean(0)
    scores, spread, basis = np.linalg.svd((bodies - mean).reshape(BODIES, -1), full_matrices=False)
    basis = (basis * spread[:, None] / np.sqrt(BODIES))[:COMPONENTS].reshape(COMPONENTS, -1, 3)
    coarse, coarse_faces = decimate(template, faces, COARSE_VERTICES)

    count = len(template)
    np.savez_compressed(
        OUTPUT,
        template=mean[:count].astype(np.float32),
        faces=faces.astype(np.int16),
        shape_basis=basis[:, :count].astype(np.float16),
        joints=mean[count:].astype(np.float32),
        joint_basis=basis[:, count:].astype(np.float16),
        shapes=(scores[:, :COMPONENTS] * np.sqrt(BODIES)).astype(np.float16),
        joint_names=np.array([model.bone_labels[bone] for bone in kept]),
        parents=np.array(parents, np.int16),
        skinning=(resample @ skinning).clip(0).astype(np.float16),
        coarse_vertices=linear_sum_assignment(cdist(coarse, template, "sqeuclidean"))[1],
        coarse_faces=coarse_faces.astype(np.int16),
    )
    print(f"{OUTPUT}: {count} vertices, {len(kept)} joints, {OUTPUT.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
