"""Surface flow: optical flow (Horn and Schunck 1981) on a mesh, between two images of curvature.

A self-trained network finds a knee only roughly, and lining up ridges and hollows corrects that.
Lengths are at standard size.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from gauss_jax.geometry.calculus import Blur, Calculus, factorised
from gauss_jax.geometry.coarsening import MeshGraph, coarsened
from gauss_jax.geometry.points import dot, search_tree
from gauss_jax.matching.stages import SurfaceFlow

NODES, NODE_AREA_POWER = 6000, 0.8
CURVATURE_RADIUS, GENTLE = 0.008, 10  # Curvature above the second counts by its logarithm.
ROUNDS, SOLVER_STEPS = 2, 5
FAINT = 0.3  # A band with less than this share of its usual variance is not amplified.
LANDING_NORMAL_LENGTH = 0.02


class Flow(NamedTuple):
    """For each node of a curvature image."""

    points: np.ndarray  # Where on the surface it has moved to,
    nodes: np.ndarray  # and the node nearest to that.


class CurvatureImage:
    def __init__(self, mesh: MeshGraph) -> None:
        self.mesh, self.rows, self.cells = coarsened(mesh, NODES, NODE_AREA_POWER)
        self.surface = surface = Calculus(self.mesh)
        self.curvatures = np.arcsinh(surface.curvatures(CURVATURE_RADIUS) / GENTLE)
        self._tree = search_tree(
            np.hstack([surface.vertices, LANDING_NORMAL_LENGTH * surface.normals])
        )

    def flow(
        self, seen: Callable[[Flow], np.ndarray], weights: np.ndarray, stage: SurfaceFlow
    ) -> tuple[Flow, float]:
        """Move each node to where `seen`, the other's curvatures at a flow, look like its own.

        It also returns how well the two then agree, as a correlation.
        """
        surface, solver = self.surface, None
        roughness, offsets = surface.roughness(stage.reach) / stage.length**2, 0 * surface.vertices
        flow = Flow(surface.vertices, np.arange(len(offsets)))
        blurs = {width: surface.blur(width) for width in np.unique(stage.bands)}
        for widths in stage.bands:
            band = [blurs[width] for width in widths]
            own = self._contrast(self.curvatures, *band)
            for _ in range(ROUNDS):
                theirs = self._contrast(seen(flow), *band)
                slopes, misses = surface.gradient((own + theirs) / 2), own - theirs
                belief = (weights * surface.areas / 2)[:, None] / (
                    1 + (misses / stage.mismatch) ** 2
                )
                grip = (slopes * belief[:, None]) @ slopes.swapaxes(1, 2)
                force = dot(slopes, (belief * misses)[:, None]) + dot(grip, offsets[:, None])
                solver = solver or factorised(
                    roughness + sparse.diags_array(np.einsum("naa->n", grip) / 3)
                )
                offsets = _balanced(roughness, grip, force, offsets, solver.solve)
                flow = self._landed(offsets)
        shares = (weights * surface.areas)[:, None]
        together, *apart = (
            np.sum(shares * a * b) for a, b in ((own, theirs), (own, own), (theirs, theirs))
        )
        return flow, float(together / (np.sqrt(np.prod(apart)) + 1e-30))

    def _contrast(self, curvatures: np.ndarray, narrow: Blur, wide: Blur) -> np.ndarray:
        """One band of the curvatures, in units of its deviation thereabouts."""
        band = narrow(curvatures)
        band -= wide(band)
        variance = wide(np.square(band))
        return band / np.sqrt(variance + FAINT * np.average(variance, 0, self.surface.areas) + 1e-9)

    def _landed(self, offsets: np.ndarray) -> Flow:
        points, normals = self.surface.vertices + offsets, self.surface.normals
        nodes = self._tree.query(np.hstack([points, LANDING_NORMAL_LENGTH * normals]), eps=0.5)[1]
        heights = dot(points - self.surface.vertices[nodes], normals[nodes])
        return Flow(points - heights[:, None] * normals[nodes], nodes)


def _balanced(
    roughness: sparse.sparray,
    grip: np.ndarray,
    force: np.ndarray,
    start: np.ndarray,
    roughly_solve: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The offsets u for which (roughness + grip) u = force."""

    def flat(function: Callable[[np.ndarray], np.ndarray]) -> LinearOperator:
        size = force.size, force.size
        return LinearOperator(size, lambda u: function(u.reshape(-1, 3)).ravel(), dtype=float)

    system = flat(lambda u: roughness @ u + dot(grip, u[:, None]))
    found = cg(system, force.ravel(), start.ravel(), maxiter=SOLVER_STEPS, M=flat(roughly_solve))
    return found[0].reshape(-1, 3)
