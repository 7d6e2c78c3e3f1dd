"""Which points of a file keep their class."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.io import asprs
from gauss_jax.io.cloud import UNLABELLED, Points
from gauss_jax.segmentation.classes import vendor_noise
from gauss_jax.segmentation.segmenter import Segmenter

log = logging.getLogger(__name__)


class Keeping(NamedTuple):
    """Which of a file's own classes stay."""

    codes: tuple[int, ...]  # These always do.
    relabel_all: bool  # No others do.


class FileLabels(NamedTuple):
    """For each point of a file."""

    labels: np.ndarray
    confidence: np.ndarray
    is_kept: np.ndarray  # It has its own class still.
    is_noise: np.ndarray  # By the file's word or by the model's.


def label_points(
    model: Segmenter,
    chunks: Iterable[Points],
    path: Path,
    keeping: Keeping,
    votes: int | None,
    quiet: bool = False,
) -> FileLabels:
    kept: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    noise = vendor_noise(model.config.data, path)

    def marked() -> Iterable[Points]:
        for points in chunks:
            keeps, is_noise = np.zeros((2, len(points.xyz)), bool)
            if (labels := points.labels) is None:
                if keeping.codes:
                    raise GaussJaxError(f"{path}: has no classes to keep")
                labels = np.zeros(len(keeps), np.int32)
            # Only LAS marks noise, and only LAS gives the classes already there a fixed meaning.
            if points.is_noise is not None:
                is_noise = points.is_noise | np.isin(labels, noise)
                if keeping.relabel_all:
                    is_noise &= np.isin(labels, keeping.codes)
                else:
                    keeps = is_noise | ~np.isin(labels, [UNLABELLED, 1, *model.own_codes])
                points = points._replace(is_noise=is_noise)
            keeps |= np.isin(labels.clip(0), keeping.codes)
            kept.append((keeps, is_noise, labels[keeps].clip(0)))
            yield points

    keeps_ground = model.scheme.is_asprs and asprs.GROUND in keeping.codes
    result = model.label(marked(), path, votes, keeps_ground, quiet)
    is_kept, is_noise, labels = map(np.concatenate, zip(*kept, strict=True))
    result.labels[is_kept], result.confidence[is_kept] = labels, 0
    return FileLabels(*result, is_kept, is_noise | np.isin(result.labels, asprs.NOISE))


def report_kept(path: Path, labels: np.ndarray, is_kept: np.ndarray, keeping: Keeping) -> None:
    if len(unasked := labels[is_kept & ~np.isin(labels, keeping.codes)]):
        log.log(
            logging.WARNING if len(unasked) > len(labels) / 2 else logging.INFO,
            "%s: %s points keep their class (%s); --relabel-all labels them too.",
            path,
            f"{len(unasked):,}",
            ", ".join(map(str, np.unique(unasked))),
        )
