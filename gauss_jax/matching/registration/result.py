"""The result of registering a template onto a scan."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gauss_jax.geometry.closest import Landing, land
from gauss_jax.geometry.points import search_tree
from gauss_jax.geometry.shape import Shape, finite_part
from gauss_jax.matching.result import LOW_CONFIDENCE, checked_values, interpolated, marked


@dataclass(frozen=True, repr=False)
class Fit:
    vertices: np.ndarray  # The template's, in its order, in the scan's frame and units.
    faces: np.ndarray  # The template's, as triangles.
    seen: np.ndarray  # False where the scan has no surface.
    vertex_confidence: np.ndarray  # 0 to 1.
    distances: np.ndarray  # Of each vertex from the scan's surface; NaN where it is unseen.
    distance: float  # The mean distance of the scan's points from the mesh.
    stretch: float  # How unevenly edges changed: see `MeshGraph.stretch`.
    scan: Shape
    upright: np.ndarray  # vertices @ upright has y up, and faces +z.
    confidence: float
    warnings: tuple[str, ...]  # Why the confidence is low, if it is.
    colours: np.ndarray | None = None  # RGB bytes, if the scan's file has any; grey where unseen.
    landmarks_left_out: tuple[str, ...] = ()  # They lay far from a confident match.
    mirrored: bool = False  # Whether the template had to be mirrored. `faces` are then reversed.
    lost_parts: tuple[str, ...] = ()  # Those not found on the scan, whose place is a guess.

    @property
    def low_confidence(self) -> bool:
        return self.confidence < LOW_CONFIDENCE

    def transfer(self, values: Any, smooth: bool = False) -> np.ndarray:
        """Values with one row per point of the scan, as rows for the template: see `Match`."""
        values = checked_values(values, self.scan, "the scan")
        moved = interpolated(self._landing.matrix, values) if smooth else values[self._nearest]
        return marked(moved, self.seen)

    @functools.cached_property
    def _nearest(self) -> np.ndarray:
        scan, rows = finite_part(self.scan)
        return rows[search_tree(scan.vertices).query(np.nan_to_num(self.vertices), eps=0.1)[1]]

    @functools.cached_property
    def _landing(self) -> Landing:
        return land(self.vertices, self.scan, self._nearest, self.seen)

    def __repr__(self) -> str:
        figures = f"{self.seen.mean():.0%} seen, distance {self.distance:.3g}"
        return f"Fit({len(self.seen)} vertices, {figures}, confidence {self.confidence:.2f})"
