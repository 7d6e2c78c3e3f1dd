"""A coordinate reference system (CRS), as PROJ resolves it. It gives a cloud's units and scale,
which tiles can adjoin, and the georeferencing of their rasters."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from pyproj import CRS, Transformer
from pyproj.database import get_units_map, query_crs_info
from pyproj.enums import PJType
from pyproj.exceptions import CRSError

from gauss_jax.choices import METRES_PER_UNIT
from gauss_jax.errors import GaussJaxError, first_line
from gauss_jax.io.cloud import ASSUMED_METRES, Units

SCALE_STEP = 0.05  # Scales are rounded to this, so that adjoining tiles nearly always share one.
MOST_ANISOTROPY = 1.2
ROUNDED = 5e-7  # A WKT may give its unit to seven digits. The two feet differ by 2e-6.
SAME_UNIT = 1e-4  # Closer than this are two names for a foot, and the CRS knows which it has.
UNKNOWN_HEIGHTS = 'VERT_CS["unknown",VERT_DATUM["unknown",2005],UNIT["metre",1],AXIS["Up",UP]]'

Unit = tuple[str, float]  # Its name, and its length in metres.


class Crs(NamedTuple):
    """Either part may be unknown."""

    horizontal: CRS | None = None
    vertical: CRS | None = None
    origin: str = ""  # Such as "from its WKT".
    unit: Unit | None = None  # Of x and y, where a file states that and no projection.

    @classmethod
    def of(cls, crs: CRS, origin: str) -> Crs:
        horizontal = vertical = None
        for part in crs.sub_crs_list or [crs]:
            if part.is_vertical:
                vertical = part.source_crs if part.is_bound else part
                continue
            if len(part.axis_info) == 3:  # GeoTIFF has no projected CRS with ellipsoidal heights.
                vertical = heights_in(axis_unit(part, 2))
            horizontal = part if part.is_geocentric else part.to_2d()
        return cls(horizontal, vertical, origin)

    def check_flat(self, name: object) -> None:
        if (own := self.horizontal) and (own.is_geographic or own.is_geocentric):
            kind = "coordinates in degrees" if own.is_geographic else "geocentric coordinates"
            raise GaussJaxError(f"{name}: has {kind}; reproject it, to UTM for example")

    def units(self, centre: np.ndarray, name: object) -> Units:
        """For a cloud around `centre`. Depths count as negative heights."""
        self.check_flat(name)
        across = axis_unit(self.horizontal) if self.horizontal else self.unit
        up = self.vertical and axis_unit(self.vertical)
        if not (known := across or up):
            return ASSUMED_METRES
        (words, factor), (up_name, height) = across or known, up or known
        if self.vertical and self.vertical.axis_info[0].direction == "down":
            words, height = f"{words}, with depths in {up_name}", -height
        elif not math.isclose(factor, height):
            words += f", with heights in {up_name}"
        if self.horizontal and (scale := _scale(self.horizontal, centre, name)) != 1:
            words, factor = f"{words}, at a map scale of {scale:.2f}", factor / scale
        return Units(np.array([factor, factor, height]), f"{words}, {self.origin}")

    def in_units(self, units: str | None) -> Crs:
        """The same, for coordinates that a user says are in these units, if any."""
        if not units:
            return self
        unit = units, METRES_PER_UNIT[units]
        parts = (
            with_unit(own, unit)
            if own and not math.isclose(axis_unit(own)[1], unit[1], rel_tol=SAME_UNIT)
            else own
            for own in (self.horizontal, self.vertical)
        )
        return Crs(next(parts), next(parts), "as given", unit)

    @property
    def name(self) -> str:
        """Equal for clouds on the same map, and empty if that is unknown."""
        return _name(self.horizontal.to_wkt()) if self.horizontal else ""

    @property
    def wkt(self) -> str | None:
        """For GDAL, which believes an EPSG code rather than the units beside it."""
        if not self.horizontal:
            return None
        flat = _truly_named(self.horizontal)
        if not self.vertical:
            return flat.to_wkt()
        heights = _vertical_wkt(self.vertical.to_wkt())
        return f'COMPD_CS["{flat.name} with heights",{flat.to_wkt("WKT1_GDAL")},{heights}]'


@functools.cache
def given_crs(text: str) -> Crs:
    try:
        return Crs.of(CRS.from_user_input(text), "from --crs")
    except CRSError as error:
        raise GaussJaxError(f"--crs: {first_line(error)}; write it as EPSG:2154") from error


@functools.cache
def linear_units() -> dict[float, Unit]:
    """By EPSG code."""
    return {int(u.code): (u.name, u.conv_factor) for u in get_units_map("EPSG", "linear").values()}


def axis_unit(crs: CRS, axis: int = 0) -> Unit:
    return crs.axis_info[axis].unit_name, crs.axis_info[axis].unit_conversion_factor


def heights_in(unit: Unit) -> CRS:
    return with_unit(CRS(UNKNOWN_HEIGHTS), unit)


def with_unit(crs: CRS, unit: Unit) -> CRS:
    """Parameters such as the false easting keep their lengths."""
    if math.isclose(axis_unit(crs)[1], unit[1]):
        return crs
    whole = crs.to_json_dict()
    for axis in (own := _without_code(whole))["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": unit[0], "conversion_factor": unit[1]}
    own["name"] += f" in {unit[0]}"
    return CRS(whole)


def _without_code(whole: dict[str, Any]) -> dict[str, Any]:
    """Changes PROJJSON in place, and returns the CRS within any datum shift."""
    (own := whole.get("source_crs", whole)).pop("id", None)
    own["coordinate_system"].pop("id", None)
    return own


def _registered(crs: CRS) -> CRS | None:
    """The CRS whose code this one bears."""
    whole = crs.to_json_dict()
    code = whole.get("source_crs", whole).get("id")
    try:
        return code and CRS.from_authority(code["authority"], code["code"])
    except CRSError:
        return None


def _truly_named(crs: CRS) -> CRS:
    registered = _registered(crs)
    if not registered or math.isclose(axis_unit(registered)[1], axis_unit(crs)[1]):
        return crs
    _without_code(whole := crs.to_json_dict())["name"] += f" in {axis_unit(crs)[0]}"
    return CRS(whole)


@functools.cache
def _vertical_wkt(wkt: str) -> str:
    """GeoTIFF names a vertical CRS by its EPSG code, or else by that of its unit."""
    crs = CRS(wkt)
    direction, (unit, metres) = crs.axis_info[0].direction, axis_unit(crs)
    listed = (CRS.from_epsg(own.code) for own in query_crs_info("EPSG", PJType.VERTICAL_CRS))
    for own in itertools.chain(filter(None, [registered := _registered(crs)]), listed):
        is_alike = own.axis_info[0].direction == direction and math.isclose(
            axis_unit(own)[1], metres, rel_tol=ROUNDED
        )
        if is_alike and (own == registered or own.datum == crs.datum):
            return own.to_wkt("WKT1_GDAL")
    codes = [
        k for k, own in linear_units().items() if math.isclose(own[1], metres, rel_tol=ROUNDED)
    ]
    if direction != "up" or not codes:
        raise GaussJaxError(f"GeoTIFF has no code for {crs.name!r}; give --crs")
    unit = f'UNIT["{unit}",{metres},AUTHORITY["EPSG","{codes[0]}"]]'
    return UNKNOWN_HEIGHTS.replace('UNIT["metre",1]', unit)


@functools.cache
def _name(wkt: str) -> str:
    crs = _truly_named(CRS(wkt))
    code = (own := crs.source_crs if crs.is_bound and crs.source_crs else crs).to_epsg()
    return f"EPSG:{code}" if code else own.to_wkt()


def _scale(crs: CRS, centre: np.ndarray, name: object) -> float:
    """Map distance over true distance: about 1 on survey grids, and 2 in Web Mercator at 60°."""
    if not (crs.is_projected and (geod := crs.get_geod())):
        return 1
    inverse, area = _inverse(crs.to_wkt())
    radians = axis_unit(inverse.target_crs or crs)[1]
    step = 100 / axis_unit(crs)[1]
    lon, lat = inverse.transform(*(centre + step * np.array([[0, 0], [1, 0], [0, 1]])).T)
    lon, lat = np.degrees(np.multiply([lon, lat], radians))  # Some CRSs count in grads.
    # Far outside its area of use, the coordinates are not really in this CRS.
    if not np.isfinite([lon, lat]).all() or (area and not area.south - 5 < lat[0] < area.north + 5):
        return 1
    scales = 100 / np.array(geod.inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])[2])
    if not scales.max() < MOST_ANISOTROPY * scales.min():
        raise GaussJaxError(
            f"{name}: its projection distorts shapes; reproject it, to UTM for example"
        )
    return math.exp(SCALE_STEP * round(np.log(scales).mean() / SCALE_STEP))


@functools.cache
def _inverse(wkt: str) -> tuple[Transformer, Any]:
    crs = CRS(wkt)
    return Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True), (
        _registered(crs) or crs
    ).area_of_use
