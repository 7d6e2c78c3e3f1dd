"""A family of shapes without correspondence: random poses of a template, and of its fits.

The rest poses all have the template's vertices. At first they are the template alone. In each
self-training round it is registered onto the other shapes, and the best fits join them.
"""

import logging
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict
lazy from matplotlib.figure import Figure

from gauss_jax.geometry.points import rms_radius, spatial_order
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import is_mesh
from gauss_jax.io.shapes import read_finite
from gauss_jax.matching.data.collection import Supervision
from gauss_jax.matching.embedding import build_template
from gauss_jax.matching.pipeline.surface_flow import NODES
from gauss_jax.matching.template.families import Family
from gauss_jax.matching.template.network import TemplateNetwork
from gauss_jax.matching.template.rigging.fits import Attempt, Fitter
from gauss_jax.matching.template.rigging.mesh import remeshed
from gauss_jax.matching.template.rigging.posing import random_pose
from gauss_jax.matching.template.rigging.skeleton import build_skeleton
from gauss_jax.matching.template.rigging.symmetry import find_symmetry, straightened
from gauss_jax.matching.template.scanning import Surfels, mesh_surfels
from gauss_jax.matching.template.unlabelled import Unlabelled
from gauss_jax.prefetch import side_by_side
from gauss_jax.training.source import Batch
lazy from gauss_jax.viz.shapes import rig_picture

log = logging.getLogger(__name__)

LOPSIDED = 0.03
# When the template is registered, as shares of the run, and the share of the fits that is kept.
SELF_TRAINING_ROUNDS = {0.2: 0.6, 0.33: 0.75, 0.46: 0.9, 0.6: 0.9, 0.74: 0.9}
WORST_FAULT, WORST_BESIDE_MEDIAN = 0.55, 2
FITTED_SHARE, FITTED_STRENGTH = 0.75, 0.6
LONE_BUILD = 0.3  # With no other shapes to show the range of builds, it is made up.
DRAWN_POSES = 6

RestPoses = dict[str, np.ndarray]  # "vertices", "chances" and "strength", with a row for each.


class PosedFamily(Family):
    supervision = Supervision.SELF_TRAINING

    def __init__(self, config: ConfigDict, shapes: Unlabelled) -> None:
        super().__init__(config)
        file, self._others, mesh = shapes.template, shapes.others, shapes.meshes[0]
        self._detailed = remeshed(read_finite(file), NODES).shape
        self._mesh = mesh = mesh._replace(
            faces=mesh.faces[spatial_order(mesh.vertices[mesh.faces].mean(1))]
        )
        self._skeleton, is_symmetric = build_skeleton(mesh), config.data.symmetric
        # Only if the user says so: a pose can hide a symmetry, and an animal must not be mirrored.
        self.mirrors = is_symmetric is False
        self._symmetry = (
            None if self.mirrors else find_symmetry(mesh, is_certain=bool(is_symmetric))
        )
        self.template = build_template(mesh.shape, config.model.anchors, mesh.graph)
        self.name, self.split = shapes.name("poses"), shapes.split()
        self.host_updates = SELF_TRAINING_ROUNDS if self._others else {}
        self._evened: dict[Path, Shape] = {}
        self._own = [mesh.vertices]
        if self._symmetry is None:
            self.is_symmetry_hidden = not self.mirrors
        else:
            self._own.append(opposite := self._symmetry.opposite(mesh.vertices))
            self._own.append(straightened(mesh, opposite))
            if rms_radius(opposite - mesh.vertices) > LOPSIDED:
                log.info(
                    "%s is lopsided, so it is also shown mirrored and straightened.", file.name
                )

    def draw(self, rng: np.random.Generator, count: int, rows: np.ndarray, held_out: bool) -> Batch:
        return {"unused": np.zeros(len(rows), np.int32)}  # An example's key decides all of it.

    def rest_poses(self, fits: list[np.ndarray]) -> RestPoses:
        if self._symmetry is not None:
            fits = [*fits, *map(self._symmetry.opposite, fits)]
        own, rows = len(self._own), len(self._own) + 2 * len(self._others)
        vertices, chances = (
            np.zeros((rows, *self._own[0].shape), np.float32),
            np.zeros(rows, np.float32),
        )
        vertices[: own + len(fits)] = [*self._own, *fits]
        share = FITTED_SHARE * len(fits) / (len(fits) + 2)
        chances[:own], chances[own : own + len(fits)] = (1 - share) / own, share / max(len(fits), 1)
        strength = np.where(np.arange(rows) < own, 1, FITTED_STRENGTH).astype(np.float32)
        return {"vertices": vertices, "chances": chances, "strength": strength}

    def self_training_round(self, network: TemplateNetwork, kept_share: float) -> RestPoses:
        """With the least distorted fits of the template onto the other shapes."""
        fitter = Fitter(network, self._mesh, self._detailed)

        def attempt(path: Path) -> Attempt:
            if path not in self._evened and is_mesh(other := read_finite(path)):
                self._evened[path] = remeshed(other, NODES).shape
            return fitter(self._evened.get(path) or other, str(path))

        attempts = [*side_by_side(attempt, self._others)]
        faults = [fault for fault, _ in attempts]
        usual = np.quantile(faults, kept_share, method="higher")
        limit = min(usual, WORST_BESIDE_MEDIAN * np.median(faults), WORST_FAULT)
        return self.rest_poses([vertices for fault, vertices in attempts if fault <= limit])

    def pose(self, key: Array, rest_poses: RestPoses) -> Array:
        row_key, pose_key = jax.random.split(key)
        row = jax.random.categorical(row_key, jnp.log(rest_poses["chances"]))
        rest, strength = (jnp.asarray(rest_poses[name])[row] for name in ("vertices", "strength"))
        return random_pose(
            pose_key, self._skeleton, rest, strength, 0 if self._others else LONE_BUILD
        )

    def surface(self, key: Array, rest_poses: RestPoses, per_face: int) -> Surfels:
        pose_key, point_key = jax.random.split(key)
        faces = jnp.repeat(self._mesh.faces, per_face, axis=0)
        embedding = jnp.asarray(self.template.embedding)
        return mesh_surfels(point_key, self.pose(pose_key, rest_poses), faces, embedding)

    def picture(self) -> Figure:
        keys, rest_poses = jax.random.split(jax.random.key(0), DRAWN_POSES), self.rest_poses([])
        poses = np.asarray(jax.jit(jax.vmap(lambda key: self.pose(key, rest_poses)))(keys))
        views = dict(zip(("template", "mirrored", "straightened"), self._own, strict=False))
        views |= {f"training pose {number}": pose for number, pose in enumerate(poses, 1)}
        parents, skinning, joints, middles, *_ = self._skeleton
        joints, middles = joints @ self._mesh.vertices, middles @ self._mesh.vertices
        bones = np.concatenate(
            [np.stack([joints, ends], 1) for ends in (middles, middles[parents])]
        )
        return rig_picture(self._mesh.shape, skinning.argmax(1), bones, views)
