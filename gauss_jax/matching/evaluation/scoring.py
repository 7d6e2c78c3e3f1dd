"""The pairs to score, and the geodesic error of a map."""

import functools

import numpy as np

from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import edge_graph, face_areas, geodesic_diameter, geodesics


def paper_pairs(shapes: int, count: int = 100) -> list[tuple[int, int]]:
    """The authors' draw: A, then B until it differs from A."""
    rng, pairs = np.random.RandomState(0), []
    for _ in range(count):
        first = second = rng.randint(shapes)
        while second == first:
            second = rng.randint(shapes)
        pairs.append((first, second))
    return pairs


def cyclic_pairs(shapes: int) -> list[tuple[int, int]]:
    """Each shape with the seventh after it."""
    return [(index, (index + (7 % shapes or 1)) % shapes) for index in range(shapes)]


class GeodesicError:
    """Measures errors along the edges of one shape."""

    def __init__(self, shape: Shape) -> None:
        self._shape, self._graph = shape, edge_graph(shape)

    @functools.cached_property
    def diameter(self) -> float:
        return geodesic_diameter(self._graph)

    @property
    def diameter_per_root_area(self) -> float:
        """The factor from the paper's metric to that of functional-map papers; NaN for clouds."""
        vertices, faces = self._shape
        return (
            np.nan if faces is None else self.diameter / np.sqrt(face_areas(vertices, faces).sum())
        )

    def errors(self, predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
        """Distances as shares of the diameter; a match on another component costs 1."""
        errors = np.zeros(len(true))
        pending = np.flatnonzero(predicted != true)
        # Most matches are near, and a search that stops early is many times faster.
        for limit in (self.diameter / 16, np.inf):
            sources, rows = np.unique(true[pending], return_inverse=True)
            errors[pending] = geodesics(self._graph, sources, limit)[rows, predicted[pending]]
            pending = pending[np.isinf(errors[pending])]
        return np.minimum(errors / self.diameter, 1)
