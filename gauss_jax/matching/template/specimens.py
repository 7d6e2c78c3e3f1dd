"""A family of nearly rigid shapes. Geometry alone puts them in correspondence, and the network
learns from small warps of them."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict
lazy from matplotlib.figure import Figure

from gauss_jax.geometry.closest import blended, closest_on_mesh
from gauss_jax.geometry.coarsening import MeshGraph
from gauss_jax.geometry.points import even_choice
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import area_vectors, is_mesh
from gauss_jax.io.shapes import read_finite
from gauss_jax.matching.data.collection import Supervision
from gauss_jax.matching.embedding import build_template
from gauss_jax.matching.pipeline.rigid.alignment import align_to_first, rigid_gap
from gauss_jax.matching.pipeline.rigid.drift import drift_to_mean
from gauss_jax.matching.pipeline.rigid.features import Features
from gauss_jax.matching.pipeline.samples import RADIUS, draw_samples
from gauss_jax.matching.pipeline.surface_flow import NODES, CurvatureImage
from gauss_jax.matching.template.families import PATCHES, Family, patches
from gauss_jax.matching.template.random_pool import RandomPool, times
from gauss_jax.matching.template.rigging.mesh import remeshed
from gauss_jax.matching.template.scanning import Surfels
from gauss_jax.matching.template.unlabelled import Unlabelled
from gauss_jax.prefetch import prefetched
from gauss_jax.runtime import usable_cores
from gauss_jax.training.source import Batch
from gauss_jax.viz.colouring import position_colours
lazy from gauss_jax.viz.shapes import gallery

SYMMETRIC = 0.28  # Of `_asymmetry`. Molars have over 0.45, and generated skulls under 0.17.
STRETCH, WARPS = 0.07, {1.5: 0.04, 0.6: 0.015}  # Deviations, the latter by wavelength.
DRAWN = 12


class SpecimenFamily(Family):
    supervision = Supervision.SPECIMENS

    def __init__(self, config: ConfigDict, shapes: Unlabelled) -> None:
        super().__init__(config)
        mesh, paths = shapes.meshes[0], [shapes.template, *shapes.others]
        self.name, self.split = shapes.name("warps"), shapes.split()
        self.template = build_template(mesh.shape, config.model.anchors, mesh.graph)
        is_symmetric = config.data.symmetric
        if is_symmetric is None:
            is_symmetric = np.median([*map(_asymmetry, shapes.meshes)]) < SYMMETRIC
        self.mirrors = not is_symmetric
        own, features = zip(*prefetched(_standard, paths, usable_cores()), strict=True)
        motions = align_to_first([*features], self.mirrors)
        warps, self._surfaces, self._views = drift_to_mean([*features], motions), [], {}
        on_mean = Shape(warps[0](mesh.vertices), mesh.faces)
        for path, shape, warp, motion in zip(paths, own, warps, motions, strict=True):
            faces, weights, _ = closest_on_mesh(moved := warp(shape.vertices), on_mean)
            embedding = blended(weights, self.template.embedding[mesh.faces[faces]])
            self._surfaces.append(patches(shape, embedding, np.random.default_rng(0)))
            self._views[path.name + ", mirrored" * motion.is_mirrored] = shape, motion, moved
        self.mirrored = [p.name for p, m in zip(paths, motions, strict=True) if m.is_mirrored]

    def draw(self, rng: np.random.Generator, count: int, rows: np.ndarray, held_out: bool) -> Batch:
        chosen = [self._surfaces[k] for k in rng.integers(len(self._surfaces), size=count)[rows]]
        return jax.tree.map(lambda *parts: np.stack(parts), *chosen)

    def picture(self) -> Figure:
        """Some specimens as they were lined up, coloured by their place on the template."""
        views, (vertices, faces) = {}, next(iter(self._views.values()))[0]
        axes = np.linalg.svd(vertices, full_matrices=False)[2].T
        axes[:, 2] *= np.sign(area_vectors(vertices, faces).sum(0) @ axes[:, 2]) or 1  # The crown.
        axes[:, 0] *= np.linalg.det(axes)
        for name in even_choice([*self._views], DRAWN):
            (vertices, faces), motion, moved = self._views[name]
            views[name] = Shape(motion(vertices) @ axes, faces), position_colours(moved @ axes)
        return gallery(views)


def _asymmetry(mesh: MeshGraph) -> float:
    """Beside its thickness. Beside its length, any long bone would pass for its mirror image."""
    return (
        rigid_gap(mesh, mesh, True) / (np.linalg.eigvalsh(np.cov(mesh.vertices.T))[0] + 1e-5) ** 0.5
    )


def _standard(path: Path) -> tuple[Shape, Features]:
    if is_mesh(shape := read_finite(path)):
        mesh = remeshed(shape, NODES)
        return mesh.shape, Features.of_mesh(CurvatureImage(mesh))
    points = draw_samples(shape, PATCHES, path)[0].points
    return Shape(points), Features.of_cloud(points)


def warped(key: Array, surface: Surfels) -> Surfels:
    """Smoothly, and so little that the normals hold."""
    pool, points = RandomPool(key, 200), surface.points
    points *= RADIUS / jnp.sqrt(points.var(0).sum())
    shifts = times(points, STRETCH * pool.normal(3, 3))
    for wavelength, deviation in WARPS.items():
        shifts += deviation * pool.field(points, wavelength, channels=3)
    return surface._replace(points=points + pool.uniform(0, 1.3) * shifts)
