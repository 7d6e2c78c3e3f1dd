"""Landmarks carried from templates onto a scan. Several templates vote, as in MALPACA (Zhang et al.
2022)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gauss_jax.geometry.closest import blended, closest_on_mesh
from gauss_jax.geometry.points import rms_radius
from gauss_jax.geometry.shape import Shape, finite_part
from gauss_jax.geometry.surface import is_mesh
from gauss_jax.matching.registration.result import Fit
from gauss_jax.matching.result import LOW_CONFIDENCE

MOST_TEMPLATES = 32
REWEIGHTINGS = 30
# A template that needs less stretching is more like the scan, so its answer has more weight.
STRETCH_POWER, LEAST_STRETCH = 4, 0.01
DISAGREEMENT = 0.3  # In RMS radii of the scan. Such an uncertainty halves the confidence.


class Anchors(NamedTuple):
    """Each landmark's place within a triangle of its template."""

    corners: np.ndarray
    weights: np.ndarray  # Barycentric; NaN for one that was never placed.

    @classmethod
    def on(cls, template: Shape, positions: np.ndarray) -> Anchors:
        mesh, rows = finite_part(template)
        assert mesh.faces is not None
        faces, weights, _ = closest_on_mesh(np.nan_to_num(positions), mesh, 32)
        return cls(rows[mesh.faces[faces]], weights + 0 * positions)

    def pinned(self, vertices: np.ndarray, is_pinned: np.ndarray) -> Anchors:
        """A fit draws whole vertices to given positions, so those landmarks move on to them."""
        return self._replace(corners=np.where(is_pinned[:, None], vertices[:, None], self.corners))


class Placement(NamedTuple):
    positions: np.ndarray  # In the scan's frame and units; NaN for one that was not found.
    confidence: np.ndarray
    uncertainty: np.ndarray  # The RMS distance of the templates' answers from it; NaN with one.
    warnings: tuple[str, ...]  # Why not to rely on these, if there is a reason.
    fits: tuple[Fit, ...]  # One for each template.


def place(anchors: Sequence[Anchors], fits: Sequence[Fit]) -> Placement:
    """A robust mean of the templates' answers. Doubted fits count only if all are."""
    trusted = [k for k, fit in enumerate(fits) if not fit.low_confidence]
    voters = trusted or range(len(fits))
    answers = [_carried(anchors[k], fits[k]) for k in voters]
    positions, confidence = map(np.array, zip(*answers, strict=True))
    is_found, positions = np.isfinite(positions[..., 0]), np.nan_to_num(positions)
    stretches = np.array([[max(fits[k].stretch, LEAST_STRETCH)] for k in voters])
    scan, votes = finite_part(fits[0].scan)[0], is_found.sum(0)
    size = rms_radius(scan.vertices)
    agreed = _robust_mean(positions, is_found * stretches**-STRETCH_POWER, 1e-3 * size)
    gaps = np.linalg.norm(positions - agreed, axis=-1)
    if len(answers) > 1 and scan.faces is not None and is_mesh(scan):
        faces, weights, _ = closest_on_mesh(agreed, scan)
        agreed = blended(weights, scan.vertices[scan.faces[faces]])
    uncertainty = np.sqrt((is_found * gaps**2).sum(0) / votes.clip(1))
    warnings: tuple[str, ...] = ()
    if 2 * len(trusted) <= len(fits):
        warnings = next(fit.warnings for fit in fits if fit.low_confidence)
    elif uncertainty.mean() > DISAGREEMENT * size:
        warnings = ("the templates disagree about where the landmarks are",)
    confidence = (is_found * confidence).sum(0) / votes.clip(1)
    confidence /= 1 + (uncertainty / (DISAGREEMENT * size)) ** 4
    return Placement(
        np.where(votes[:, None] > 0, agreed, np.nan),
        np.minimum(confidence, 0.9 * LOW_CONFIDENCE) if warnings else confidence,
        np.where(votes > 1, uncertainty, np.nan),
        warnings,
        tuple(fits),
    )


def _robust_mean(positions: np.ndarray, weights: np.ndarray, least_gap: float) -> np.ndarray:
    """Huber's estimate, over the first axis. It is a mean within the distance of the two nearest
    answers, and a geometric median beyond it. A plain median of two would ignore one of them."""
    apart = np.linalg.norm(positions[:, None] - positions, axis=-1)
    is_pair = (weights[:, None] * weights > 0) & ~np.eye(len(weights), dtype=bool)[..., None]
    reach, shares = apart.min((0, 1), where=is_pair, initial=apart.max()), weights
    for _ in range(REWEIGHTINGS):  # Weiszfeld's algorithm.
        mean = np.einsum("tn,tnc->nc", shares / shares.sum(0).clip(1e-300), positions)
        shares = weights / np.linalg.norm(positions - mean, axis=-1).clip(reach + least_gap)
    return mean


def _carried(anchors: Anchors, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    corners, weights = anchors
    is_seen = (weights * fit.seen[corners]).sum(1, keepdims=True) >= 0.5
    confidence = np.nan_to_num((weights * fit.vertex_confidence[corners]).sum(1))
    return np.where(is_seen, blended(weights, fit.vertices[corners]), np.nan), confidence
