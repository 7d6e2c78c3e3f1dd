"""The ridges and hollows of a mesh, and the slide along it that lines them up with another's.

A network that taught itself places a knee only roughly. The slide is optical flow (Horn and
Schunck, 1981) on the surface, between two images of curvature. Lengths are at standard size.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from gauss_jax.geometry.calculus import Blur, Calculus, factorised
from gauss_jax.geometry.coarsening import Net, coarsened
from gauss_jax.geometry.points import dot, search_tree

NODES, EVENNESS = 6000, 0.8
GENTLE = 10  # Curvature above this counts by its logarithm.
BANDS = (0.04, 0.1), (0.016, 0.04), (0.008, 0.04)  # Each keeps what lies between these widths.
ROUNDS, SOLVER_STEPS = 2, 5
FAINT = 0.3  # Relief with less than this share of the usual variance is not amplified.
MISMATCH = 0.7  # A difference of this many deviations has half its weight.
LENGTH, REACH = 0.5, 0.3  # The slide that costs as much as one deviation; and how far it spreads.
NORMAL_LENGTH = 0.02


class Slide(NamedTuple):
    """For each node of a relief."""

    points: np.ndarray  # Where on the surface it has slid to,
    nodes: np.ndarray  # and the node nearest to that.


class Relief:
    def __init__(self, net: Net) -> None:
        coarse, self.rows, self.cells = coarsened(net, NODES, EVENNESS)
        self.surface = surface = Calculus(coarse)
        self.heights = np.arcsinh(surface.curvatures(BANDS[-1][0]) / GENTLE)
        self._tree = search_tree(np.hstack([surface.vertices, NORMAL_LENGTH * surface.normals]))

    def slide(
        self, seen: Callable[[Slide], np.ndarray], weights: np.ndarray
    ) -> tuple[Slide, float]:
        """Move each node to where `seen`, the other's heights at a slide, look like its own.

        It also returns how well the two then agree, as a correlation.
        """
        surface, solver = self.surface, None
        roughness, offsets = surface.roughness(REACH) / LENGTH**2, 0 * surface.vertices
        slide = Slide(surface.vertices, np.arange(len(offsets)))
        blurs = {width: surface.blur(width) for width in np.unique(BANDS)}
        for widths in BANDS:
            band = [blurs[width] for width in widths]
            own = self._contrast(self.heights, *band)
            for _ in range(ROUNDS):
                theirs = self._contrast(seen(slide), *band)
                slopes, misses = surface.gradient((own + theirs) / 2), own - theirs
                belief = (weights * surface.areas / 2)[:, None] / (1 + (misses / MISMATCH) ** 2)
                grip = (slopes * belief[:, None]) @ slopes.swapaxes(1, 2)
                force = dot(slopes, (belief * misses)[:, None]) + dot(grip, offsets[:, None])
                solver = solver or factorised(
                    roughness + sparse.diags_array(np.einsum("naa->n", grip) / 3)
                )
                offsets = _balanced(roughness, grip, force, offsets, solver.solve)
                slide = self._landed(offsets)
        shares = (weights * surface.areas)[:, None]
        together, *apart = (
            np.sum(shares * a * b) for a, b in ((own, theirs), (own, own), (theirs, theirs))
        )
        return slide, float(together / (np.sqrt(np.prod(apart)) + 1e-30))

    def _contrast(self, heights: np.ndarray, narrow: Blur, wide: Blur) -> np.ndarray:
        """One band of the heights, in units of its deviation thereabouts."""
        band = narrow(heights)
        band -= wide(band)
        variance = wide(np.square(band))
        return band / np.sqrt(variance + FAINT * np.average(variance, 0, self.surface.areas) + 1e-9)

    def _landed(self, offsets: np.ndarray) -> Slide:
        points, normals = self.surface.vertices + offsets, self.surface.normals
        nodes = self._tree.query(np.hstack([points, NORMAL_LENGTH * normals]), eps=0.5)[1]
        heights = dot(points - self.surface.vertices[nodes], normals[nodes])
        return Slide(points - heights[:, None] * normals[nodes], nodes)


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
