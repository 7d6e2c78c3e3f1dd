"""LAS and LAZ. Writing copies every record of the input and changes only the class."""

import copy
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import laspy
import lazrs
import numpy as np

from gauss_jax.choices import METRES_PER_UNIT
from gauss_jax.errors import GaussJaxError
from gauss_jax.io.cloud import UNLABELLED, Points, colour_bytes
from gauss_jax.io.tables import CHUNK_ROWS

log = logging.getLogger(__name__)

NEVER_CLASSIFIED, NOISE = 0, (7, 18)
# GeoTIFF keys, in which files before LAS 1.4 give their units.
MODEL_TYPE, GEOGRAPHIC, HORIZONTAL_UNITS, VERTICAL_UNITS = 1024, 2, 3076, 4099
EPSG_UNITS = {9001: 1.0, 9002: METRES_PER_UNIT["ft"], 9003: METRES_PER_UNIT["us-ft"]}


def _open(path: Path) -> laspy.LasReader:
    # laspy loops over as many records as a header announces, however small the file is.
    with path.open("rb") as file:
        start = file.read(247)
    if start[:4] != b"LASF":
        raise GaussJaxError(f"{path}: is not a LAS or LAZ file; it does not start with LASF")
    records = int.from_bytes(start[100:104], "little")
    records += int.from_bytes(start[243:247], "little") if start[25:26] >= b"\x04" else 0
    if 54 * records > path.stat().st_size:
        raise GaussJaxError(f"{path}: is truncated; its header announces {records} records")
    return laspy.open(path)


def _metres_per_unit(header: laspy.LasHeader, path: Path) -> np.ndarray:
    from pyproj.exceptions import CRSError

    keys = {
        key.id: key.value_offset
        for directory in header.vlrs.get("GeoKeyDirectoryVlr")
        for key in directory.geo_keys
    }
    try:
        crs = header.parse_crs()
    except CRSError as error:
        raise GaussJaxError(f"{path}: has a CRS that cannot be read; give --units") from error
    is_geographic = (
        keys[MODEL_TYPE] == GEOGRAPHIC if MODEL_TYPE in keys else crs and crs.is_geographic
    )
    if is_geographic:
        raise GaussJaxError(f"{path}: has coordinates in degrees; reproject it, to UTM for example")
    axes = crs.axis_info if crs and not crs.is_geographic else []
    factors = [axis.unit_conversion_factor for axis in axes] or [1.0]
    horizontal = EPSG_UNITS.get(keys.get(HORIZONTAL_UNITS, 0), factors[0])
    vertical = EPSG_UNITS.get(
        keys.get(VERTICAL_UNITS, 0), factors[2] if len(axes) > 2 else horizontal
    )
    return np.array([horizontal, horizontal, vertical])


def _chunks(reader: laspy.LasReader, path: Path) -> Iterator[laspy.ScaleAwarePointRecord]:
    count = 0
    for chunk in reader.chunk_iterator(CHUNK_ROWS):
        count += len(chunk)
        yield chunk
    if count < reader.header.point_count:
        raise GaussJaxError(
            f"{path}: is truncated; it holds {count} of its {reader.header.point_count} points"
        )


def _is_noise(chunk: laspy.ScaleAwarePointRecord, codes: Collection[int]) -> np.ndarray:
    reserved = [code for code in NOISE if code not in codes]
    return np.isin(np.array(chunk.classification), reserved) | np.array(chunk.withheld, bool)


def read_las(path: Path, units: str | None, codes: Collection[int]) -> Iterator[Points]:
    with _open(path) as reader:
        scale = METRES_PER_UNIT[units] if units else _metres_per_unit(reader.header, path)
        for chunk in _chunks(reader, path):
            labels, rgb = np.array(chunk.classification, np.int32), None
            if NEVER_CLASSIFIED not in codes:
                labels[labels == NEVER_CLASSIFIED] = UNLABELLED
            if "red" in chunk.point_format.dimension_names:
                rgb = colour_bytes(np.stack([chunk.red, chunk.green, chunk.blue], axis=1))
            returns = np.stack([chunk.return_number, chunk.number_of_returns], axis=1)
            xyz = np.stack([chunk.x, chunk.y, chunk.z], axis=1) * scale
            yield Points(xyz, labels, rgb, returns, _is_noise(chunk, codes))


def check_codes_fit(path: Path, codes: Collection[int]) -> None:
    with _open(path) as reader:
        point_format = reader.header.point_format.id
    largest = 31 if point_format < 6 else 255
    if max(codes) > largest:
        raise GaussJaxError(
            f"{path}: its point format {point_format} holds class codes up to {largest}, but the "
            f"model gives {max(codes)}; convert it to LAS 1.4, or write a .txt of labels"
        )


def write_las(
    source: Path, target: Path, labels: np.ndarray, confidence: np.ndarray | None
) -> None:
    with _open(source) as reader:
        header = _plain_header(reader.header, source)
        if confidence is not None and "label_confidence" not in header.point_format.dimension_names:
            header.add_extra_dim(laspy.ExtraBytesParams("label_confidence", np.float32))
        with _as_os_error(), laspy.open(target, "w", header=header) as writer:
            start = 0
            for chunk in _chunks(reader, source):
                rows, start = slice(start, start + len(chunk)), start + len(chunk)
                record = laspy.ScaleAwarePointRecord.zeros(len(chunk), header=header)
                for field in chunk.array.dtype.names:
                    record.array[field] = chunk.array[field]
                record.classification = labels[rows]
                if confidence is not None:
                    record["label_confidence"] = confidence[rows].astype(np.float32)
                writer.write_points(record)
            if header.evlrs:
                writer.write_evlrs(header.evlrs)


def _plain_header(original: laspy.LasHeader, source: Path) -> laspy.LasHeader:
    """A copy without COPC's index, which would point into the old file's bytes."""
    header = copy.deepcopy(original)
    if any(record.user_id == "copc" for record in header.vlrs):
        log.info("%s is COPC; the output is plain LAZ, without the spatial index.", source)
    for records in (header.vlrs, header.evlrs or []):
        records[:] = [record for record in records if record.user_id != "copc"]
    return header


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except lazrs.LazrsError as error:  # This is how the compressor reports a full disk.
        raise OSError(f"{error}; the disk may be full") from error
