"""How a cloud is cut into regions and voxels."""

from typing import NamedTuple

from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.segmentation.attributes import attribute_names

FIXED_PER_METRE = 100_000  # Coordinates are fixed-point numbers, in units of 10 µm.


class Tiling(NamedTuple):
    """The `data` keys that decide what a network reads of a cloud."""

    grid: float
    region_cells: int
    attributes: tuple[str, ...]
    heights: bool
    covariance_scales: tuple[int, ...]
    has_pillars: bool  # For the coarse network of `airborne`.

    @classmethod
    def of(cls, data: ConfigDict) -> Tiling:
        if data.grid < 1e-4:
            raise GaussJaxError(f"data.grid is {data.grid}; it must be at least 0.0001 m")
        names, has_pillars = attribute_names(data.attributes), bool(data.terrain_points)
        return cls(
            data.grid, data.region_cells, names, data.heights, data.covariance_scales, has_pillars
        )

    @property
    def cell(self) -> int:
        """A voxel's side, in fixed-point units."""
        return round(self.grid * FIXED_PER_METRE)
