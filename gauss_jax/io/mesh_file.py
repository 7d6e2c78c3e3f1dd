"""What every reader of a shape file gives."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Polygons(NamedTuple):
    corners: np.ndarray  # The vertices of all polygons in turn, and
    sizes: np.ndarray  # how many each has.
    uvs: np.ndarray | None = None
    uv_corners: np.ndarray | None = None  # The row of `uvs` for each corner, or -1.
    # OBJ's groups and materials, by the face that they precede; and its material libraries.
    statements: tuple[tuple[int, str], ...] = ()
    libraries: tuple[Path, ...] = ()

    def reversed(self) -> Polygons:
        """Wound the other way."""
        ends = np.cumsum(self.sizes)
        order = np.repeat(2 * ends - self.sizes - 1, self.sizes) - np.arange(len(self.corners))
        uv_corners = None if self.uv_corners is None else self.uv_corners[order]
        return self._replace(corners=self.corners[order], uv_corners=uv_corners)


class MeshFile(NamedTuple):
    """Unchecked. Few commands need the last three, so they are worked out only when called."""

    vertices: np.ndarray
    faces: np.ndarray | None = None
    colours: Callable[[], np.ndarray | None] = lambda: None
    polygons: Callable[[], Polygons] | None = None  # If there is more to them than `faces`.
    side_files: Callable[[], list[Path]] = list
