"""A file's CRS, from its WKT or its GeoKeys, as LAS 1.4 and GeoTIFF 1.1 define them."""

import functools
import itertools
import re

import numpy as np
lazy from pyproj import CRS, exceptions

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.las.layout import LasFile
lazy from gauss_jax.io.crs import Crs, Unit, axis_unit, heights_in, linear_units, with_unit
lazy from gauss_jax.io.geotiff import wkt_of_keys

WKT, GEO_KEYS, GEO_DOUBLES = ((b"LASF_Projection", number) for number in (2112, 34735, 34736))
WKT_FLAG = 1 << 4
MODEL_TYPE, GEODETIC_CRS, PROJECTED_CRS, VERTICAL_CRS = 1024, 2048, 3072, 4096
PROJECTION, METHOD, LINEAR_UNITS, LINEAR_UNIT_SIZE, VERTICAL_UNITS = 3074, 3075, 3076, 3077, 4099
PROJECTED, GEOGRAPHIC, GEOCENTRIC = 1, 2, 3  # Model types.
USER_DEFINED = 32767
EPSG_CODES = range(1024, USER_DEFINED)
OLD_VERTICAL, OLD_TO_NEW = range(5101, 5107), 600  # GeoTIFF 1.0 named datums, which have no unit.

Keys = dict[int, float]  # Texts are left out, since they only describe.


def las_crs(file: LasFile) -> Crs | None:
    """The header's flag says whether the WKT or the GeoKeys hold; a file may lack the one named."""
    wkt = (file.data(WKT) or b"").partition(b"\0")[0].decode(errors="replace").strip(" \r\n'\"")
    keys = _geo_keys(file)
    has_keys = keys.keys() & {PROJECTED_CRS, LINEAR_UNITS, GEODETIC_CRS}
    try:
        if wkt and (file["encoding"] & WKT_FLAG or not has_keys):
            return _of_wkt(wkt)
        return _of_keys(tuple(keys.items())) if keys else None
    except exceptions.CRSError as error:
        raise GaussJaxError(
            f"{file.path}: has a CRS that cannot be read; give --crs, such as EPSG:2154, or --units"
        ) from error


def _geo_keys(file: LasFile) -> Keys:
    shorts, doubles = file.data(GEO_KEYS) or b"", file.data(GEO_DOUBLES) or b""
    entries = np.frombuffer(shorts, "<u2", len(shorts) // 8 * 4).reshape(-1, 4)[1:].tolist()
    values = np.frombuffer(doubles, "<f8", len(doubles) // 8)
    return {
        key: value if place == 0 else float(values[value])
        for key, place, _, value in sorted(entries)
        if (place == 0 and key) or (place == GEO_DOUBLES[1] and value < len(values))
    }


@functools.cache
def _of_wkt(wkt: str) -> Crs:
    crs = Crs.of(CRS.from_wkt(wkt), "from its WKT")
    # Some writers put the vertical CRS inside the projected one, where PROJ passes over it.
    if not crs.vertical and (nested := re.search(r"VERT_?CS\s*\[.*", wkt, re.DOTALL)):
        depths = list(itertools.accumulate((c == "[") - (c == "]") for c in nested[0]))
        text = nested[0][: depths.index(0, depths.index(1)) + 1]
        return crs._replace(vertical=CRS.from_wkt(text))
    return crs


@functools.cache
def _of_keys(items: tuple[tuple[int, float], ...]) -> Crs:
    """A key for the unit overrides that of the CRS, which is how writers state feet."""
    keys = dict(items)
    across, up = (linear_units().get(keys.get(key, 0)) for key in (LINEAR_UNITS, VERTICAL_UNITS))
    if not across and (size := keys.get(LINEAR_UNIT_SIZE)):
        across = f"units of {size} m", size
    crs = Crs.of(found, "") if (found := _map_of(keys, across)) else Crs()
    horizontal = crs.horizontal
    if horizontal and across and not (horizontal.is_geographic or horizontal.is_geocentric):
        horizontal = with_unit(horizontal, across)
    if (code := keys.get(VERTICAL_CRS, 0)) in OLD_VERTICAL:
        code, up = code + OLD_TO_NEW, up or (axis_unit(horizontal) if horizontal else across)
    vertical = own if (own := _epsg(code)) and own.is_vertical else crs.vertical
    if up and vertical:
        vertical = with_unit(vertical, up)
    elif up and not (horizontal and np.isclose(axis_unit(horizontal)[1], up[1], 1e-9)):
        vertical = heights_in(up)
    return Crs(horizontal, vertical, "from its GeoKeys", across)


def _map_of(keys: Keys, unit: Unit | None) -> CRS | None:
    if registered := _epsg(code := keys.get(PROJECTED_CRS, 0)):
        return registered
    model = keys.get(MODEL_TYPE, GEOGRAPHIC * (GEODETIC_CRS in keys and PROJECTED_CRS not in keys))
    if model in (GEOGRAPHIC, GEOCENTRIC):
        return CRS.from_epsg(4326 if model == GEOGRAPHIC else 4978)  # Either is refused.
    if any(
        keys.get(key, 0) in range(1, USER_DEFINED) for key in (PROJECTION, METHOD)
    ):  # A projection of the producer's own.
        own = {
            key: value
            for key, value in keys.items()
            if key < VERTICAL_CRS and (value or isinstance(value, float))
        }
        return CRS.from_wkt(wkt_of_keys({MODEL_TYPE: PROJECTED} | own))
    if code in EPSG_CODES and not unit:
        raise exceptions.CRSError(f"unknown code {code}")
    return None


def _epsg(code: float) -> CRS | None:
    try:
        return CRS.from_epsg(int(code)) if code in EPSG_CODES else None
    except exceptions.CRSError:
        return None
