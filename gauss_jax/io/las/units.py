"""The units of a file's coordinates, as LAS 1.4 and GeoTIFF 1.1 define them."""

import functools

import numpy as np
lazy from pyproj import CRS, exceptions
lazy from pyproj.database import get_units_map

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.cloud import ASSUMED_METRES, Units
from gauss_jax.io.las.layout import LasFile

WKT, GEO_KEYS, GEO_DOUBLES, GEO_TEXT = (
    (b"LASF_Projection", number) for number in (2112, 34735, 34736, 34737)
)
WKT_FLAG = 1 << 4
MODEL_TYPE, GEODETIC_CRS, PROJECTED_CRS, VERTICAL_CRS = 1024, 2048, 3072, 4096
LINEAR_UNITS, LINEAR_UNIT_SIZE, VERTICAL_UNITS = 3076, 3077, 4099
GEOGRAPHIC, GEOCENTRIC = 2, 3  # Model types.
EPSG_CODES = range(1024, 32767)

Unit = tuple[str, float]  # Its name, and its length in metres.


def stated_wkt(file: LasFile) -> str:
    """The header's flag says whether the WKT or the GeoKeys hold; a file may lack the one named."""
    wkt = (file.data(WKT) or b"").decode(errors="replace").strip("\0 \r\n'\"")
    has_keys = _geo_keys(file).keys() & {PROJECTED_CRS, LINEAR_UNITS, GEODETIC_CRS}
    return wkt if file["encoding"] & WKT_FLAG or not has_keys else ""


def las_units(file: LasFile) -> Units:
    keys = _geo_keys(file)
    if wkt := stated_wkt(file):
        (horizontal, vertical), source = _of_wkt(file, wkt), "from its WKT"
    elif keys:
        (horizontal, vertical), source = _of_keys(file, keys), "from its GeoKeys"
    else:
        return ASSUMED_METRES
    if not (known := horizontal or vertical):
        return ASSUMED_METRES
    (across, factor), (up, height_factor) = horizontal or known, vertical or known
    names = across if factor == height_factor else f"{across}, with heights in {up}"
    return Units(np.array([factor, factor, height_factor]), f"{names}, {source}")


def _geo_keys(file: LasFile) -> dict[int, float]:
    shorts, doubles = file.data(GEO_KEYS) or b"", file.data(GEO_DOUBLES) or b""
    entries = np.frombuffer(shorts, "<u2", len(shorts) // 8 * 4).reshape(-1, 4)[1:].tolist()
    values = np.frombuffer(doubles, "<f8", len(doubles) // 8)
    return {
        key: value if place == 0 else float(values[value])
        for key, place, _, value in entries
        if place == 0 or (place == GEO_DOUBLES[1] and value < len(values))
    }


def _of_wkt(file: LasFile, wkt: str) -> tuple[Unit | None, Unit | None]:
    try:
        crs = _parsed(wkt)
    except exceptions.CRSError as error:
        raise GaussJaxError(f"{file.path}: has a CRS that cannot be read; give --units") from error
    _require_flat(file, crs.is_geographic, crs.is_geocentric)
    return _axis_units(crs)


def _of_keys(file: LasFile, keys: dict[int, float]) -> tuple[Unit | None, Unit | None]:
    """A key for the unit overrides that of the CRS, which is how writers state feet."""
    projected, heights = (_epsg(keys.get(key, 0)) for key in (PROJECTED_CRS, VERTICAL_CRS))
    model = keys.get(MODEL_TYPE, GEOGRAPHIC * (GEODETIC_CRS in keys and PROJECTED_CRS not in keys))
    is_geographic = projected.is_geographic if projected else model == GEOGRAPHIC
    _require_flat(file, is_geographic, model == GEOCENTRIC and not projected)
    horizontal, vertical = (
        _linear_units().get(keys.get(key, 0)) for key in (LINEAR_UNITS, VERTICAL_UNITS)
    )
    if not horizontal and (size := keys.get(LINEAR_UNIT_SIZE)):
        horizontal = f"units of {size} m", size
    across, up = _axis_units(projected) if projected else (None, None)
    if not (horizontal or across) and keys.get(PROJECTED_CRS, 0) in EPSG_CODES:
        raise GaussJaxError(f"{file.path}: has the unknown CRS {keys[PROJECTED_CRS]}; give --units")
    # GeoTIFF 1.0 gave that key the codes of datums, which have no unit.
    of_heights = _axis_units(heights)[1] if heights and heights.is_vertical else up
    return horizontal or across, vertical or of_heights


@functools.cache
def _parsed(wkt: str) -> CRS:
    return CRS.from_wkt(wkt)


@functools.cache
def _linear_units() -> dict[float, Unit]:
    return {int(u.code): (u.name, u.conv_factor) for u in get_units_map("EPSG", "linear").values()}


@functools.cache
def _epsg(code: float) -> CRS | None:
    try:
        return CRS.from_epsg(int(code)) if code in EPSG_CODES else None
    except exceptions.CRSError:
        return None


def _axis_units(crs: CRS) -> tuple[Unit | None, Unit | None]:
    """Across, and up."""
    units = {a.direction == "up": (a.unit_name, a.unit_conversion_factor) for a in crs.axis_info}
    return units.get(False), units.get(True)


def _require_flat(file: LasFile, is_geographic: bool, is_geocentric: bool) -> None:
    if is_geographic or is_geocentric:
        kind = "coordinates in degrees" if is_geographic else "geocentric coordinates"
        raise GaussJaxError(f"{file.path}: has {kind}; reproject it, to UTM for example")


def crs_name(file: LasFile) -> str:
    """Equal for files in the same CRS, and empty for one without."""
    if wkt := stated_wkt(file):
        return _wkt_name(wkt)
    keys = _geo_keys(file)
    if (code := keys.get(PROJECTED_CRS)) in EPSG_CODES:
        return f"EPSG:{code}"
    return repr(sorted(keys.items())) if keys else ""


@functools.cache
def _wkt_name(wkt: str) -> str:
    try:
        flat = _parsed(wkt).to_2d()
        code = ((flat.is_bound and flat.source_crs) or flat).to_epsg()
    except exceptions.CRSError:
        code = None
    return f"EPSG:{code}" if code else wkt
