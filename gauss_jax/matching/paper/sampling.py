"""Which vertices of a pair the network trains on, where it does not get them all."""

import numpy as np

from gauss_jax.geometry.points import spatial_order, systematic_sample
from gauss_jax.geometry.surface import vertex_areas
from gauss_jax.matching.data.collection import Member
from gauss_jax.matching.embedding import build_template

ANCHORS = 128
WAVES, WAVE_NUMBER, WAVE_HEIGHT = 3, 3.0, 0.3  # Of the logarithm of the density.


class VertexSampler:
    """Draws the points that all shapes have in common, in an order that follows the surface."""

    def __init__(self, template: Member) -> None:
        (vertices, faces), ground_truth = template.shape, template.ground_truth
        embedding, self.anchors = build_template(template.shape, ANCHORS)
        self.embedding = embedding[ground_truth]
        self._order = spatial_order(self.embedding)
        areas = np.ones(len(vertices)) if faces is None else vertex_areas(vertices, faces)
        self._areas = areas[ground_truth[self._order]]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """All, if there are no more. Else at a density that lies between even by vertex and even
        by area, and swells here and there, so that the network leans on no one sampling."""
        if len(self._order) <= count:
            return self._order
        directions = rng.normal(0, WAVE_NUMBER, (self.embedding.shape[1], WAVES))
        phases = self.embedding[self._order] @ directions + rng.uniform(0, 2 * np.pi, WAVES)
        density = np.exp(WAVE_HEIGHT * np.sin(phases.astype(np.float32)).sum(1))
        weights = self._areas ** rng.random() * density
        return self._order[systematic_sample(weights, count, rng.random(count))]
