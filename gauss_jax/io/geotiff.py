"""GeoTIFF, through GDAL."""

import struct
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import Affine

NO_DATA = -9999.0
SHORT, DOUBLE = (3, 2), (12, 8)  # TIFF's types, and their sizes.
PIXEL_SCALE, TIE_POINT, GEO_KEYS, GEO_DOUBLES = 33550, 33922, 34735, 34736
# Width, length, bits, black is zero, the strip's offset and its size: one pixel, the header's "I".
ONE_PIXEL = {256: 1, 257: 1, 258: 8, 262: 1, 273: 1, 279: 1}


def write_geotiff(
    path: Path, heights: np.ndarray, corner: np.ndarray, cell: float, wkt: str | None
) -> None:
    """`heights` is indexed by x and y from the south-west `corner`, and NaN where unknown."""
    image = np.nan_to_num(heights.T[::-1], nan=NO_DATA).astype(np.float32)
    transform = Affine(cell, 0, corner[0], 0, -cell, corner[1] + cell * len(image))
    layout = {"width": image.shape[1], "height": len(image), "count": 1, "dtype": "float32"}
    storage = {"driver": "GTiff", "compress": "deflate", "predictor": 3, "nodata": NO_DATA}
    # In memory, because GDAL only logs a full disk, and cannot open every name.
    with rasterio.MemoryFile() as memory:
        with memory.open(**layout, **storage, crs=wkt, transform=transform) as raster:
            raster.write(image, 1)
        path.write_bytes(memory.read())


def wkt_of_keys(keys: dict[int, float]) -> str:
    """PROJ does not know GeoKeys. GDAL reads them, from a TIFF of one pixel."""
    doubles = [value for value in keys.values() if isinstance(value, float)]
    directory = [(1, 1, 0, len(keys))] + [
        (key, GEO_DOUBLES, 1, doubles.index(own)) if isinstance(own, float) else (key, 0, 1, own)
        for key, own in sorted(keys.items())
    ]
    tags = {tag: (SHORT, struct.pack("<H", value)) for tag, value in ONE_PIXEL.items()}
    tags[PIXEL_SCALE], tags[TIE_POINT] = (DOUBLE, np.full(3, 2.0).tobytes()), (DOUBLE, bytes(48))
    tags[GEO_KEYS] = SHORT, np.array(directory, "<u2").tobytes()
    tags[GEO_DOUBLES] = DOUBLE, np.array([*doubles, 0], "<f8").tobytes()
    entries, values, start = b"", b"", 14 + 12 * len(tags)
    for tag, ((number, size), data) in tags.items():
        place = data.ljust(4, b"\0") if len(data) <= 4 else struct.pack("<I", start + len(values))
        entries += struct.pack("<HHI", tag, number, len(data) // size) + place
        values += data
    tiff = b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + values
    with rasterio.MemoryFile(tiff) as memory, memory.open() as raster:
        return raster.crs.to_wkt(version="WKT2_2019") if raster.crs else ""
