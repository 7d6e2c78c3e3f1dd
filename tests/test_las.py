"""LAS files, built here byte by byte and read back with laspy."""

import struct

import laspy
import numpy as np
import pyproj
import pytest

from gauss_jax import GaussJaxError
from gauss_jax.io.labelled import check_output, write_labelled
from gauss_jax.io.points import file_units, read_points

COUNT = 300
LABELS = np.arange(COUNT) % 19
FOOT, US_FOOT = 0.3048, 1200 / 3937


def record(user, number, data, length="H"):
    return struct.pack(f"<H16sH{length}32s", 0xAABB, user, number, len(data), b"d\xe9j\xe0") + data


def extra_bytes(name):
    """One unsigned short, with a no-data value, a minimum and a maximum."""
    return record(b"LASF_Spec", 4, struct.pack("<2xBB32s4x72s80x", 3, 7, name, b"\x07" * 72))


def las(minor=2, point_format=1, vlrs=(), extra=0, tail=b"", encoding=0, count=COUNT, channels=1):
    size, length = {3: 235, 4: 375}.get(minor, 227), laspy.PointFormat(point_format).size + extra
    points = np.random.default_rng(0).integers(256, size=(COUNT, length), dtype="u1")
    points[:, [2, 3, 6, 7, 10, 11]], points[:, 14] = 0, 0x11 if point_format > 5 else 0x09
    if point_format > 5:
        points[:, 15] = np.arange(COUNT) % channels << 4
    before = b"".join(vlrs) + b"\xdd\xcc"
    end, header = size + len(before) + points.size, bytearray(375)
    struct.pack_into("<4s2xH16xBB32s", header, 0, b"LASF", encoding, 1, minor, b"Soci\xe9t\xe9")
    fields = size, size + len(before), len(vlrs), point_format, length, count, COUNT
    struct.pack_into("<HIIBHII", header, 94, *fields)
    struct.pack_into("<3d", header, 131, 0.001, 0.001, 0.001)
    struct.pack_into(
        "<QQIQ", header, 227, end * bool(encoding & 2), end * bool(tail), bool(tail), count
    )
    return bytes(header[:size]) + before + points.tobytes() + tail


def geo_keys(**keys):
    shorts = [
        1,
        1,
        0,
        len(keys),
        *(n for key, value in keys.items() for n in (int(key[1:]), 0, 1, value)),
    ]
    return record(b"LASF_Projection", 34735, np.array(shorts, "<u2").tobytes())


def wkt(crs):
    return record(b"LASF_Projection", 2112, pyproj.CRS(crs).to_wkt("WKT1_GDAL").encode() + b"\0")


WAVEFORMS = record(b"LASF_Spec", 65535, b"waves" * 50, "Q")
FILES = {
    "1.0": las(0),
    "internal waveforms": las(3, 4, tail=WAVEFORMS, encoding=2),
    "two extra bytes records": las(4, 8, [extra_bytes(b"a"), extra_bytes(b"b")], 4, WAVEFORMS),
    "undescribed extra bytes": las(4, 1, [record(b"LASF_Projection", 2112, b"''\0")], 3),
    "wave packets": las(4, 9, tail=WAVEFORMS, encoding=2),
}


@pytest.mark.parametrize("name", FILES)
def test_only_the_class_bits_change_even_by_way_of_laz(name, tmp_path):
    (tmp_path / "a.las").write_bytes(before := FILES[name])
    write_labelled(tmp_path / "a.las", tmp_path / "b.laz", LABELS, {})
    write_labelled(tmp_path / "b.laz", tmp_path / "c.las", LABELS, {})
    start, _, point_format, length = struct.unpack_from("<IIBH", before, 96)
    expected = np.frombuffer(before, "u1").copy()
    classes = expected[start + 15 + (point_format > 5) :: length][:COUNT]
    classes[:] = LABELS + (classes & 0xE0) * (point_format < 6)
    assert (tmp_path / "c.las").read_bytes() == expected.tobytes()
    with laspy.open(tmp_path / "b.laz") as reader:
        np.testing.assert_array_equal(reader.read_points(COUNT).classification, LABELS)
    assert (tmp_path / "b.laz").read_bytes().endswith(WAVEFORMS) == before.endswith(WAVEFORMS)


@pytest.mark.parametrize("vlrs", [[], [extra_bytes(b"a")]])
def test_confidence_is_added_after_the_extra_bytes_and_then_replaced(vlrs, tmp_path):
    (tmp_path / "0.las").write_bytes(las(4, 6, vlrs, 5, WAVEFORMS))
    for number in (1, 2):
        source, target = tmp_path / f"{number - 1}.las", tmp_path / f"{number}.las"
        write_labelled(source, target, LABELS, {"label_confidence": LABELS / number})
        result = laspy.read(target)
        np.testing.assert_allclose(result.label_confidence, LABELS / number)
        assert result.point_format.size == 39
        assert result.evlrs[0].record_data == b"waves" * 50


@pytest.mark.parametrize(
    ("vlrs", "encoding", "metres", "words"),
    [
        ([], 0, (1, 1), "assumed"),
        (
            [geo_keys(_1024=1, _3072=26915, _4096=6360)],
            0,
            (1, US_FOOT),
            "heights in US survey foot",
        ),
        ([geo_keys(_3072=2263, _4096=5703)], 0, (US_FOOT, 1), "GeoKeys"),
        ([geo_keys(_3072=26915, _3076=9002, _4096=5103)], 0, (FOOT, FOOT), "foot"),
        ([geo_keys(_3072=2263, _4096=5703, _4099=9003)], 0, (US_FOOT, US_FOOT), "GeoKeys"),
        ([geo_keys(_3072=2263, _3076=9003), wkt("EPSG:2154")], 16, (1, 1), "WKT"),
        ([geo_keys(_3072=2263), wkt("EPSG:2154")], 0, (US_FOOT, US_FOOT), "GeoKeys"),
        ([wkt("EPSG:26915+6360")], 16, (1, US_FOOT), "WKT"),
    ],
)
def test_units_follow_the_specifications(vlrs, encoding, metres, words, tmp_path):
    (path := tmp_path / "a.las").write_bytes(las(4, 1, vlrs, encoding=encoding))
    np.testing.assert_allclose(
        next(read_points(path)).xyz, laspy.read(path).xyz * np.array(metres)[[0, 0, 1]]
    )
    assert words in file_units(path).origin


def test_a_short_count_is_refused_with_or_without_compression(tmp_path):
    (tmp_path / "a.las").write_bytes(las())
    write_labelled(tmp_path / "a.las", tmp_path / "a.laz", LABELS, {})
    for path in tmp_path.iterdir():
        data = path.read_bytes()
        path.write_bytes(data[:107] + struct.pack("<I", 150) + data[111:])
        with pytest.raises(GaussJaxError, match="counts 150 points, but it holds another number"):
            next(read_points(path))


def test_laz_that_the_library_would_panic_on_is_refused(tmp_path):
    (tmp_path / "a.las").write_bytes(las())
    write_labelled(tmp_path / "a.las", path := tmp_path / "a.laz", LABELS, {})
    whole = path.read_bytes()
    for damaged, cause in (
        (whole[:281] + b"\x01" + whole[282:], "LASzip 1"),
        (whole[:-900], "truncated"),
    ):
        path.write_bytes(damaged)
        with pytest.raises(GaussJaxError, match=cause):
            file_units(path)


def test_wave_packets_of_two_channels_are_not_compressed(tmp_path):
    (tmp_path / "a.las").write_bytes(las(4, 9, channels=2))
    check_output(tmp_path / "a.las", tmp_path / "b.las", [2])
    with pytest.raises(GaussJaxError, match="several scanner channels"):
        check_output(tmp_path / "a.las", tmp_path / "b.laz", [2])
