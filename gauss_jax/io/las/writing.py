"""A copy of a file in which only the classes differ.

Libraries rebuild the header and the records that they know. This copies bytes, and changes only
what compression or an added dimension makes it change.
"""

import logging
import shutil
import struct
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import lazrs
import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.las.layout import COMPRESSED, EVLR, FIELDS, LASZIP, VLR, LasFile

log = logging.getLogger(__name__)

EXTRA_BYTES, COPC = (b"LASF_Spec", 4), b"copc"
DESCRIPTOR = struct.Struct("<2xBB32s156x")  # Of extra bytes: the type, the options and the name.
UNDOCUMENTED, FLOAT = 0, 9
FLOAT_TYPES = {FLOAT: "<f4", 10: "<f8"}
TYPE_SIZES = (1, 1, 2, 2, 4, 4, 8, 8, 4, 8)  # Of types 1 to 10; the next are pairs, then triples.
EXTERNAL_WAVEFORMS = 1 << 2
COPY_BYTES = 1 << 24

Vlrs = list[tuple[tuple[bytes, int], tuple[Any, ...], bytes]]  # The key, the fields and the data.


def check_writable(file: LasFile, target: Path, codes: Collection[int]) -> None:
    largest = 31 if file.format.id < 6 else 255
    if max(codes) > largest:
        raise GaussJaxError(
            f"{file.path}: its point format {file.format.id} holds class codes up to {largest}, "
            f"but the model gives {max(codes)}; convert it to LAS 1.4, or write a .txt of labels"
        )
    if file.format.id in (9, 10) and (file.laszip or _is_laz(target)):
        channels = {
            c for part in file.chunks() for c in np.unique(file.fields(part)["scanner_channel"])
        }
        if len(channels) > 1:
            raise GaussJaxError(
                f"{file.path}: has wave packets from several scanner channels, which the LAZ "
                "library would corrupt; go from .las to .las, or write a .txt of labels"
            )


def _is_laz(path: Path) -> bool:
    return path.suffix.lower() == ".laz"


def write_las(
    source: Path, target: Path, labels: np.ndarray, extra: Mapping[str, np.ndarray]
) -> None:
    """`extra` are float32 dimensions to add, or to replace."""
    file = LasFile(source)
    vlrs = [(r.key, r.fields, file.read(r.start, r.length)) for r in file.vlrs]
    vlrs_end = file.vlrs[-1].start + file.vlrs[-1].length if vlrs else file["header_size"]
    if any(key[0] == COPC for key, *_ in vlrs):  # Its index would point into the old file's bytes.
        log.info("%s is COPC; the output is plain LAZ, without the spatial index.", source)
    vlrs = [vlr for vlr in vlrs if vlr[0] != LASZIP and vlr[0][0] != COPC]
    length, columns = _add_dimensions(file, vlrs, extra)
    settings = lazrs.LazVlr.new_for_compression(file.format.id, length - file.format.size)
    if _is_laz(target):
        vlrs.append(_new_vlr(LASZIP, b"https://laszip.org", bytes(settings.record_data())))

    with target.open("wb") as out:
        out.write(file.header)
        for _, (reserved, user, number, _, description), data in vlrs:
            out.write(VLR.pack(reserved, user, number, len(data), description) + data)
        out.write(file.read(vlrs_end, file["points_start"] - vlrs_end))
        changed = {"points_start": out.tell(), "vlr_count": len(vlrs), "record_length": length}
        changed["format"] = file.format.id | COMPRESSED * _is_laz(target)
        try:
            compressor = lazrs.ParLasZipCompressor(out, settings) if _is_laz(target) else None
            write, start = compressor.compress_many if compressor else out.write, 0
            for chunk in file.chunks():
                rows, start = slice(start, start + len(chunk)), start + len(chunk)
                file.fields(chunk)["classification"] = labels[rows]
                chunk = np.pad(chunk, ((0, 0), (0, length - chunk.shape[1])))
                for name, (kind, column) in columns.items():
                    stored = extra[name][rows, None].astype(FLOAT_TYPES[kind]).view("u1")
                    chunk[:, column : column + stored.shape[1]] = stored
                write(chunk.ravel().data)
            if compressor:
                compressor.done()
        except lazrs.LazrsError as error:  # This is how the compressor reports a full disk.
            raise OSError(f"{error}; the disk may be full") from error
        out.seek(0, 2)
        for name, value in (changed | _copy_tail(file, out)).items():
            if value != file[name]:
                out.seek(FIELDS[name][0])
                out.write(struct.pack(f"<{FIELDS[name][1]}", value))
    if file["encoding"] & EXTERNAL_WAVEFORMS:  # Readers look for them under the file's own name.
        for waveforms in filter(Path.exists, map(source.with_suffix, (".wdp", ".wdz"))):
            shutil.copyfile(waveforms, target.with_suffix(waveforms.suffix))


def _new_vlr(key: tuple[bytes, int], description: bytes, data: bytes) -> Any:
    return key, (b"", *key, 0, description), data


def _add_dimensions(
    file: LasFile, vlrs: Vlrs, names: Collection[str]
) -> tuple[int, dict[str, tuple[int, int]]]:
    """Describes them in `vlrs`. Returns the new record length, and the type and place of each."""
    length, described, known = file["record_length"], file.format.size, {}
    if not names:
        return length, {}
    own = [index for index, (key, *_) in enumerate(vlrs) if key == EXTRA_BYTES]
    for kind, options, name in DESCRIPTOR.iter_unpack(b"".join(vlrs[index][2] for index in own)):
        known[name.partition(b"\0")[0].decode(errors="replace")] = kind, described
        described += TYPE_SIZES[(kind - 1) % 10] * (1 + (kind - 1) // 10) if kind else options
    is_taken = any(known[name][0] not in FLOAT_TYPES for name in names if name in known)
    if (
        is_taken
        or not 0 <= length - described < 256
        or any(r.key == EXTRA_BYTES for r in file.evlrs)
    ):
        raise GaussJaxError(f"{file.path}: its extra bytes leave no place for {', '.join(names)}")
    added = DESCRIPTOR.pack(UNDOCUMENTED, length - described, b"unknown") * (length > described)
    for name in (name for name in names if name not in known):
        added += DESCRIPTOR.pack(FLOAT, 0, name.encode())
        known[name], length = (FLOAT, length), length + 4
    if own:
        key, fields, data = vlrs[own[-1]]
        vlrs[own[-1]] = key, fields, data + added
    else:
        vlrs.append(_new_vlr(EXTRA_BYTES, b"Extra Bytes Record", added))
    return length, {name: known[name] for name in names}


def _copy_tail(file: LasFile, out: BinaryIO) -> dict[str, int]:
    """Copies the waveforms and EVLRs. Returns the header fields that point to them."""
    dropped = [(r.start - EVLR.size, r.start + r.length) for r in file.evlrs if r.key[0] == COPC]
    bounds, shift = [file.tail, *np.ravel(dropped).tolist(), file.size], out.tell() - file.tail
    for start, stop in zip(bounds[::2], bounds[1::2], strict=True):
        for position in range(start, stop, COPY_BYTES):
            out.write(file.read(position, min(COPY_BYTES, stop - position)))
    fields = {"evlr_count": len(file.evlrs) - len(dropped)}
    for name in ("waveforms_start", "evlrs_start"):
        if file[name] >= file.tail:
            fields[name] = file[name] + shift - sum(b - a for a, b in dropped if b <= file[name])
    return fields | ({"evlrs_start": 0} if dropped and not fields["evlr_count"] else {})
