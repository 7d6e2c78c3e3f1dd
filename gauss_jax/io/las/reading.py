"""A file's points."""

from collections.abc import Collection, Iterator

import numpy as np

from gauss_jax.io.asprs import NEVER_CLASSIFIED, NOISE
from gauss_jax.io.cloud import UNLABELLED, Points, colour_bytes
from gauss_jax.io.las.layout import LasFile


def read_las(file: LasFile, codes: Collection[int]) -> Iterator[Points]:
    """In the file's own units. `codes` are classes even if LAS reserves them."""
    file.check_last_chunk()
    reserved = [code for code in NOISE if code not in codes]
    for chunk in map(file.fields, file.chunks()):
        labels, rgb = np.array(chunk["classification"], np.int32), None
        is_noise = np.isin(labels, reserved) | np.array(chunk["withheld"], bool)
        if NEVER_CLASSIFIED not in codes:
            labels[labels == NEVER_CLASSIFIED] = UNLABELLED
        if "red" in file.format.dimension_names:
            rgb = colour_bytes(np.stack([chunk[name] for name in ("red", "green", "blue")], axis=1))
        returns = np.stack([chunk["return_number"], chunk["number_of_returns"]], axis=1)
        axes = zip("XYZ", file["scales"], file["offsets"], strict=True)
        xyz = np.stack([chunk[axis] * scale + offset for axis, scale, offset in axes], axis=1)
        yield Points(xyz, labels, rgb, returns, is_noise, np.array(chunk["intensity"]))
