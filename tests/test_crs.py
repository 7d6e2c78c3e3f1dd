"""A terrain model, read back by GDAL, lies where its points do and has their units."""

import laspy
import numpy as np
import pyproj
import pytest
import rasterio
from pyproj.enums import WktVersion

from gauss_jax.io.crs import given_crs
from gauss_jax.io.points import file_units
from tests.helpers import command, refusal

FOOT, US_FOOT = 0.3048, 1200 / 3937
NEW_YORK, UTM = pyproj.CRS(2263), pyproj.CRS(32618)
PLACE, HEIGHT = (-73.9, 40.7), 30.0
# UTM zone 18, as a producer's own transverse Mercator in feet.
OWN = {1024: 1, 2048: 4326, 3072: 32767, 3074: 32767, 3075: 1, 3076: 9002}
OWN |= {3080: -75.0, 3081: 0.0, 3082: 500_000 / FOOT, 3083: 0.0, 3092: 0.9996}


def keys(entries, padding=0, text=b""):
    doubles = [value for value in entries.values() if isinstance(value, float)]
    rows = [
        (key, 34736, 1, doubles.index(value)) if isinstance(value, float) else (key, 0, 1, value)
        for key, value in entries.items()
    ]
    rows += [(1026, 34737, 4, 0), (3073, 34737, 4, 4)] * bool(text) + [(0, 0, 0, 0)] * padding
    directory = np.array([(1, 1, 0, len(rows)), *rows], "<u2").tobytes()
    parts = {34735: directory, 34736: np.array(doubles).tobytes(), 34737: text}
    return [laspy.VLR("LASF_Projection", n, record_data=data) for n, data in parts.items() if data]


def wkt(text):
    return [laspy.VLR("LASF_Projection", 2112, record_data=text.encode() + b"\0")]


def old(crs, version=WktVersion.WKT1_GDAL):
    return pyproj.CRS(crs).to_wkt(version)


def in_feet(text):
    """The last unit, under the code of the CRS in metres."""
    before, after = text.rsplit('UNIT["metre",1', 1)
    return f'{before}UNIT["US survey foot",{US_FOOT}]{after[after.index(",AXIS") :]}'


# The records; the map that they mean; and the metres in a unit of x and of z.
CASES = {
    "keys": (keys({1024: 1, 3072: 32618}), UTM, 1, 1),
    "padded keys": (keys({1024: 1, 3072: 32618, 3076: 9001}, padding=4), UTM, 1, 1),
    "NUL between texts": (
        keys({1024: 1, 3072: 2263}, text=b"one\0two\0"),
        NEW_YORK,
        US_FOOT,
        US_FOOT,
    ),
    "no model type": (keys({3072: 2263, 4096: 5703}), NEW_YORK, US_FOOT, 1),
    "heights in feet": (keys({1024: 1, 3072: 32618, 4096: 5703, 4099: 9003}), UTM, 1, US_FOOT),
    "a unit alone": (keys({1024: 1, 3072: 32618, 4099: 9002}), UTM, 1, FOOT),
    "a code in other units": (keys({1024: 1, 3072: 32618, 3076: 9003}), UTM, US_FOOT, US_FOOT),
    "both in other units": (
        keys({1024: 1, 3072: 2263, 3076: 9001, 4096: 6360, 4099: 9001}),
        *(NEW_YORK, 1, 1),
    ),
    "own projection": (keys(OWN, padding=2), UTM, FOOT, FOOT),
    "compound WKT": (wkt(old("EPSG:2263+5703")), NEW_YORK, US_FOOT, 1),
    "VERT_CS in feet": (wkt(in_feet(old("EPSG:32618+5703"))), UTM, 1, US_FOOT),
    "PROJCS in feet": (
        wkt(in_feet(old(UTM)).replace("500000", str(500_000 / US_FOOT))),
        *(UTM, US_FOOT, US_FOOT),
    ),
    "3D WKT2": (wkt(UTM.to_3d().to_wkt()), UTM, 1, 1),
    "depths": (wkt(old("EPSG:2263+5715")), NEW_YORK, US_FOOT, -1),
    "nested VERTCS": (
        wkt(f"{old(2263, WktVersion.WKT1_ESRI)[:-1]},{old(5703, WktVersion.WKT1_ESRI)}]"),
        *(NEW_YORK, US_FOOT, 1),
    ),
    "a datum's code": (keys({1024: 1, 3072: 2263, 4096: 5103}), NEW_YORK, US_FOOT, US_FOOT),
    "a rounded unit": (
        wkt(in_feet(old("EPSG:32618+5703")).replace(str(US_FOOT), "0.30480061")),
        *(UTM, 1, US_FOOT),
    ),
    "datum shift": (
        wkt(old("+proj=utm +zone=18 +ellps=GRS80 +towgs84=0,0,0 +units=ft")),
        *(UTM, FOOT, FOOT),
    ),
}


def write(path, records, crs, across, up):
    """Level ground, 20 m wide, around `PLACE`."""
    centre = pyproj.Transformer.from_crs(crs.geodetic_crs, crs, always_xy=True).transform(*PLACE)
    centre = np.multiply(centre, crs.axis_info[0].unit_conversion_factor)
    xy = (centre + np.random.default_rng(0).uniform(-10, 10, (900, 2))) / across
    header = laspy.LasHeader(point_format=1)
    header.offsets, header.scales = [*xy.min(0).round(), 0], [0.001] * 3
    header.vlrs.extend(records)
    data = laspy.LasData(header)
    data.x, data.y, data.z = *xy.T, np.full(len(xy), HEIGHT / up)
    data.classification = np.full(len(xy), 2)
    data.write(path)


def read_back(path):
    """The height in metres at `PLACE`, and the distance from there to the raster's middle."""
    with rasterio.open(path) as raster:
        crs = pyproj.CRS(raster.crs.to_wkt(version="WKT2_2019"))
        flat = crs.to_2d()
        place = pyproj.Transformer.from_crs(flat.geodetic_crs, flat, always_xy=True).transform(
            *PLACE
        )
        gap = np.linalg.norm(np.reshape(raster.bounds, (2, 2)).mean(0) - place)
        axis, (value,) = crs.axis_info[-1], next(raster.sample([place]))
        height = value * axis.unit_conversion_factor * (-1 if axis.direction == "down" else 1)
        return height, gap * flat.axis_info[0].unit_conversion_factor


def terrain(tmp_path, *options):
    command(
        "segment",
        tmp_path / "a.las",
        "--out",
        tmp_path / "b.las",
        "--terrain",
        "--keep=2",
        *options,
    )
    height, gap = read_back(tmp_path / "b.tif")
    assert height == pytest.approx(HEIGHT, abs=0.01)
    assert gap < 1


@pytest.mark.parametrize("name", CASES)
def test_a_raster_has_the_place_and_units_of_its_points(name, tmp_path):
    write(tmp_path / "a.las", *CASES[name])
    across, up = CASES[name][2:]
    np.testing.assert_allclose(file_units(tmp_path / "a.las").metres, (across, across, up))
    terrain(tmp_path, "--votes=1")


def test_crs_and_units_override_a_files_own(tmp_path, capsys):
    write(tmp_path / "a.las", wkt('PROJCS["cut short'), NEW_YORK, US_FOOT, 1)
    arguments = "segment", tmp_path / "a.las", "--out", tmp_path / "b.las"
    assert "give --crs" in refusal(capsys, *arguments)
    assert "give --crs" in refusal(capsys, *arguments, "--units=ft", "--terrain")
    assert "--crs:" in refusal(capsys, *arguments, "--crs=EPSG:0")
    terrain(tmp_path, "--crs=EPSG:2263+5703", "--votes=1")
    write(tmp_path / "a.las", keys({1024: 1, 3072: 32618}), UTM, FOOT, FOOT)
    terrain(tmp_path, "--units=ft", "--votes=1")


def test_the_scale_of_a_projection_is_taken_out(tmp_path):
    write(tmp_path / "a.las", keys({1024: 1, 3072: 3857}), pyproj.CRS(3857), 1, 1)
    true = np.cos(np.radians(PLACE[1]))
    np.testing.assert_allclose(file_units(tmp_path / "a.las").metres, (true, true, 1), rtol=0.025)
    terrain(tmp_path, "--votes=1")
    np.testing.assert_allclose(file_units(tmp_path / "a.las", "m").metres[0], true, rtol=0.025)
    assert (given_crs("EPSG:27572").units(np.array([6e5, 24e5]), "grads").metres == 1).all()


def test_a_unit_key_holds_without_a_projection(tmp_path):
    write(
        tmp_path / "a.las",
        keys({1024: 1, 3072: 32767, 3074: 32767, 3076: 9003}),
        UTM,
        US_FOOT,
        US_FOOT,
    )
    np.testing.assert_allclose(file_units(tmp_path / "a.las").metres, US_FOOT)
