"""A raster of heights as a GeoTIFF, in the CRS of a LAS file."""

import struct
from pathlib import Path

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.transform import Affine

from gauss_jax.io.las.layout import LasFile
from gauss_jax.io.las.units import GEO_DOUBLES, GEO_KEYS, GEO_TEXT, stated_wkt

NO_DATA = -9999.0
ASCII, SHORT, DOUBLE = (2, 1), (3, 2), (12, 8)  # TIFF's types, and their sizes.
# Width, length, bits, black is zero, the strip's offset and its size: one pixel, the header's "I".
ONE_PIXEL = {256: 1, 257: 1, 258: 8, 262: 1, 273: 1, 279: 1}


def write_geotiff(
    path: Path, heights: np.ndarray, corner: np.ndarray, cell: float, crs: CRS | None
) -> None:
    """`heights` is indexed by x and y from the south-west `corner`, and NaN where unknown."""
    image = np.nan_to_num(heights.T[::-1], nan=NO_DATA).astype(np.float32)
    transform = Affine(cell, 0, corner[0], 0, -cell, corner[1] + cell * len(image))
    layout = {"width": image.shape[1], "height": len(image), "count": 1, "dtype": "float32"}
    storage = {"driver": "GTiff", "compress": "deflate", "predictor": 3, "nodata": NO_DATA}
    # In memory, because GDAL only logs a full disk, and cannot open every name.
    with rasterio.MemoryFile() as memory:
        with memory.open(**layout, **storage, crs=crs, transform=transform) as raster:
            raster.write(image, 1)
        path.write_bytes(memory.read())


def las_crs(file: LasFile) -> CRS | None:
    """GeoKeys are GeoTIFF's own, so GDAL reads them, from a TIFF of one pixel."""
    if wkt := stated_wkt(file):
        return CRS.from_wkt(wkt)
    if not file.data(GEO_KEYS):
        return None
    tags = {tag: (SHORT, struct.pack("<H", value)) for tag, value in ONE_PIXEL.items()}
    tags[33550], tags[33922] = (DOUBLE, np.full(3, 2.0).tobytes()), (DOUBLE, bytes(48))  # A place.
    for key, kind in ((GEO_KEYS, SHORT), (GEO_DOUBLES, DOUBLE), (GEO_TEXT, ASCII)):
        if data := file.data(key):
            tags[key[1]] = kind, data
    entries, values, start = b"", b"", 14 + 12 * len(tags)
    for tag, ((number, size), data) in tags.items():
        place = data.ljust(4, b"\0") if len(data) <= 4 else struct.pack("<I", start + len(values))
        entries += struct.pack("<HHI", tag, number, len(data) // size) + place
        values += data + bytes(len(data) % 2)
    tiff = b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + values
    with (
        rasterio.Env(GTIFF_REPORT_COMPD_CS=True),
        rasterio.MemoryFile(tiff) as memory,
        memory.open() as raster,
    ):
        return raster.crs
