"""Where the parts of a file lie, and its point records as they are stored."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import laspy
import lazrs
import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.cloud import CHUNK_ROWS, check_point_count

# Fields of the public header block: the offset, the format, and the minor version that added it.
FIELDS = {
    "encoding": (6, "H", 0),
    "header_size": (94, "H", 0),
    "points_start": (96, "I", 0),
    "vlr_count": (100, "I", 0),
    "format": (104, "B", 0),
    "record_length": (105, "H", 0),
    "legacy_count": (107, "I", 0),
    "legacy_by_return": (111, "5I", 0),
    "scales": (131, "3d", 0),
    "offsets": (155, "3d", 0),
    "bounds": (179, "6d", 0),  # The largest and the least x, then y, then z.
    "waveforms_start": (227, "Q", 3),
    "evlrs_start": (235, "Q", 4),
    "evlr_count": (243, "I", 4),
    "count": (247, "Q", 4),
    "by_return": (255, "15Q", 4),
}
MINOR_VERSION, SHORTEST_HEADER = 25, 227
VLR, EVLR = struct.Struct("<2s16sHH32s"), struct.Struct("<2s16sHQ32s")
COMPRESSED, FORMAT_BITS = 0x80, 0x3F  # LAZ marks the point format.
LASZIP, UNCHUNKED = (b"laszip encoded", 22204), b"\x01\x00"
CHUNK_SLACK = 32  # Bytes by which two compressors may differ on the same points.


class Record(NamedTuple):
    """A VLR or an EVLR, whose data stays in the file."""

    fields: tuple[Any, ...]  # Reserved, user, number, length and description.
    start: int  # Of the data.

    @property
    def key(self) -> tuple[bytes, int]:
        return self.fields[1].partition(b"\0")[0], self.fields[2]

    @property
    def length(self) -> int:
        return self.fields[3]


class LasFile:
    """Opening one checks that its header agrees with its size."""

    def __init__(self, path: Path) -> None:
        self.path, self.size = path, path.stat().st_size
        self.header = self.read(0, SHORTEST_HEADER)
        if self.header[:4] != b"LASF":
            raise GaussJaxError(f"{path}: is not a LAS or LAZ file; it does not start with LASF")
        if len(self.header) < SHORTEST_HEADER or self["points_start"] > self.size:
            raise self._truncated("its header")
        self.header = self.read(0, self["header_size"])
        self.format = laspy.PointFormat(self["format"] & FORMAT_BITS)
        self.count = self["count"] or self["legacy_count"]
        if self["legacy_count"] not in (0, self.count):
            raise GaussJaxError(
                f"{path}: its header counts both {self['legacy_count']} and {self.count} points"
            )
        self.vlrs = self._records(VLR, self["header_size"], self["vlr_count"], self["points_start"])
        self.evlrs = self._records(EVLR, self["evlrs_start"], self["evlr_count"], self.size)
        self.laszip = self.data(LASZIP) if self["format"] & ~FORMAT_BITS else None
        later = [self["waveforms_start"], self["evlrs_start"] * bool(self.evlrs)]
        end = min(
            [start for start in later if self["points_start"] <= start <= self.size],
            default=self.size,
        )
        # Where all that follows the points begins.
        self.tail = self._checked_compressed(end) if self.laszip else self._checked_plain(end)
        check_point_count(self.count, path)

    def __getitem__(self, name: str) -> Any:
        """A field of the header; 0 if this version does not have it."""
        offset, form, version = FIELDS[name]
        if self.header[MINOR_VERSION] < version or offset >= len(self.header):
            return 0
        values = struct.unpack_from(f"<{form}", self.header, offset)
        return values[0] if len(values) == 1 else values

    @property
    def box(self) -> np.ndarray:
        """The least x, y and z, and then the largest, as the header states them."""
        return np.reshape(self["bounds"], (3, 2)).T[::-1]

    def read(self, start: int, length: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(start)
            return file.read(length)

    def data(self, key: tuple[bytes, int]) -> bytes | None:
        """That of the first record with this user and number."""
        found = (self.read(r.start, r.length) for r in self.vlrs + self.evlrs if r.key == key)
        return next(found, None)

    def chunks(self, first: int = 0) -> Iterator[np.ndarray]:
        """The point records, as (points, record length) bytes."""
        with self.path.open("rb") as file:
            file.seek(self["points_start"])
            fill = file.readinto
            if self.laszip and self.count:
                decompressor = lazrs.ParLasZipDecompressor(file, self.laszip)
                fill = decompressor.decompress_many
                if first:
                    decompressor.seek(first)
            for start in range(first, self.count, CHUNK_ROWS):
                rows = min(CHUNK_ROWS, self.count - start)
                fill(buffer := bytearray(rows * self["record_length"]))
                yield np.frombuffer(buffer, np.uint8).reshape(rows, -1)

    def fields(self, chunk: np.ndarray) -> laspy.PackedPointRecord:
        """The standard fields of a chunk, as a view of it."""
        rows = np.ndarray(len(chunk), self.format.dtype(), chunk, strides=chunk.strides[:1])
        return laspy.PackedPointRecord(rows, self.format)

    def _records(self, form: struct.Struct, start: int, count: int, end: int) -> list[Record]:
        if count and start + count * form.size > end:
            raise self._truncated(f"the {count} records that its header announces")
        records = []
        for _ in range(count):
            fields = form.unpack(self.read(start, form.size).ljust(form.size, b"\xff"))
            records.append(Record(fields, start + form.size))
            if (start := start + form.size + records[-1].length) > end:
                raise self._truncated("a variable length record")
        return records

    def _checked_plain(self, end: int) -> int:
        length = self["record_length"]
        if length < self.format.size:
            raise GaussJaxError(
                f"{self.path}: its records are too short for format {self.format.id}"
            )
        held = (end - self["points_start"]) // length
        if held < self.count:
            raise GaussJaxError(
                f"{self.path}: is truncated; it holds {held} of its {self.count} points"
            )
        tail = self["points_start"] + self.count * length
        if held > self.count and any(self.read(tail, length)):  # Zeros are padding.
            raise self._miscounted()
        return tail

    def _checked_compressed(self, end: int) -> int:
        assert self.laszip is not None
        if self.laszip[:2] == UNCHUNKED:
            raise GaussJaxError(
                f"{self.path}: is compressed by LASzip 1, which cannot be read here; write it anew "
                "with `laszip` or `pdal translate`"
            )
        settings = lazrs.LazVlr(self.laszip)
        with self.path.open("rb") as file:
            table = self._chunk_table(file, settings) if self.count else []
        if settings.uses_variable_size_chunks():
            if sum(points for points, _ in table) != self.count:
                raise self._miscounted()
        elif len(table) != -(-self.count // settings.chunk_size()):
            raise self._miscounted()
        return end

    def check_last_chunk(self) -> None:
        """A LAZ table does not say how full it is, but its size does. That takes time, so counts by
        return that agree with the header's are believed."""
        by_return = max(np.sum(self["legacy_by_return"]), np.sum(self["by_return"]))
        if not (self.laszip and self.count) or 0 < by_return <= self.count:
            return
        settings = lazrs.LazVlr(self.laszip)
        if not settings.uses_variable_size_chunks():
            with self.path.open("rb") as file:
                table = self._chunk_table(file, settings)
            last = np.concatenate([*self.chunks((len(table) - 1) * settings.chunk_size())])
            expected = len(lazrs.compress_points(settings, last.tobytes(), False))
            if table[-1][1] > expected + CHUNK_SLACK:
                raise self._miscounted()

    def _chunk_table(self, file: BinaryIO, settings: lazrs.LazVlr) -> list[tuple[int, int]]:
        """Points and bytes of each chunk. The library would allocate for any number of them."""
        start = int.from_bytes(self.read(self["points_start"], 8), "little", signed=True)
        if start == -1:  # Written to a stream.
            start = int.from_bytes(self.read(self.size - 8, 8), "little")
        if (
            not 0 < start <= self.size - 8
            or int.from_bytes(self.read(start + 4, 4), "little") > self.size
        ):
            raise self._truncated("its compressed points")
        file.seek(self["points_start"])
        return lazrs.read_chunk_table(file, settings)

    def _truncated(self, part: str) -> GaussJaxError:
        return GaussJaxError(f"{self.path}: is truncated; it ends within {part}")

    def _miscounted(self) -> GaussJaxError:
        return GaussJaxError(
            f"{self.path}: its header counts {self.count} points, but it holds another number; "
            "`lasinfo -repair_counters` mends that"
        )
