"""The colour of each vertex, from textures and materials."""

import io
from pathlib import Path

import numpy as np
lazy from PIL import Image

from gauss_jax.errors import GaussJaxError, reading

UNPAINTED = 0.5


def file_beside(owner: Path, name: str) -> Path:
    """A file that another one names. A path from Windows, or from another machine, may hold only
    the right name."""
    given = owner.parent / name.strip().strip('"').replace("\\", "/")
    return next((path for path in (given, owner.with_name(given.name)) if path.is_file()), given)


def sampled_image(source: Path | bytes, uvs: np.ndarray) -> np.ndarray:
    """sRGB from 0 to 1, with v upwards. The image repeats."""
    if isinstance(source, Path) and not source.is_file():
        raise GaussJaxError(f"{source}: this texture is missing")
    with (
        reading(source if isinstance(source, Path) else "a texture", "an image"),
        Image.open(source if isinstance(source, Path) else io.BytesIO(source)) as image,
    ):
        pixels = np.asarray(image.convert("RGB"))[::-1]
    size = np.array(pixels.shape[1::-1])
    columns, rows = (np.where(uvs == 1, 1, uvs % 1) * size).clip(0, size - 1).astype(int).T
    return pixels[rows, columns] / 255


def vertex_means(corners: np.ndarray, colours: np.ndarray, count: int) -> np.ndarray | None:
    """From the colours of the faces' corners, which are NaN where they have none."""
    is_painted = ~np.isnan(colours[:, 0])
    if not is_painted.any():
        return None
    corners, totals = corners[is_painted], np.zeros((count, 3))
    np.add.at(totals, corners, colours[is_painted])
    counts = np.bincount(corners, minlength=count)[:, None]
    return np.where(counts > 0, totals / counts.clip(1), UNPAINTED).clip(0, 1)
