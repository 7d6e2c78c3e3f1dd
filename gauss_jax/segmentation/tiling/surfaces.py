"""Cut a raster of heights into unbroken surfaces."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csgraph


class Edges(NamedTuple):
    """Between pixels that share a side."""

    pixels: int
    first: np.ndarray
    second: np.ndarray
    drops: np.ndarray  # From the first to the second.
    runs: np.ndarray  # In pixels, between the places where the two heights were measured.

    def surfaces(self, joins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pixel's surface; and for each side of each border, its surface and its drop."""
        first, second = self.first, self.second
        links = coo_array((np.ones(joins.sum()), (first[joins], second[joins])), (self.pixels,) * 2)
        surface = csgraph.connected_components(links, directed=False)[1]
        ends = surface[first] != surface[second]
        owners = surface[np.concatenate([first[ends], second[ends]])]
        return surface, owners, np.concatenate([self.drops[ends], -self.drops[ends]])


def raster_edges(z: np.ndarray, sources: np.ndarray, is_known: np.ndarray) -> Edges:
    """`sources` are, for each pixel, the x and y of the one that it has its height from."""
    pixel = np.arange(z.size, dtype=np.int32).reshape(z.shape)
    first = np.concatenate([pixel[:-1].ravel(), pixel[:, :-1].ravel()])
    second = np.concatenate([pixel[1:].ravel(), pixel[:, 1:].ravel()])
    known, (x, y), heights = is_known.ravel(), sources.reshape(2, -1), z.ravel().astype(float)
    both = known[first] & known[second]
    first, second = first[both], second[both]
    runs = np.hypot(x[first] - x[second], y[first] - y[second])
    return Edges(z.size, first, second, heights[first] - heights[second], runs)
