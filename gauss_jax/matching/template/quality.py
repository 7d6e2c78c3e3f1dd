"""What the embeddings of a shape's samples say about the shape as a whole."""

import numpy as np
from scipy.spatial import KDTree

from gauss_jax.geometry.rigid import fit_similarity
from gauss_jax.matching.embedding import POSITION_SHARE

TRUSTED = 0.3
COVER_REACH = 0.11  # An anchor is covered by a sample whose embedding is this near.
STRETCH_RANKS = [12, 24]  # Neighbours that are near, yet further off than the network's error.
VIEW_COVERAGE = 0.6  # The least for which those ranks are far enough.
TWINS, APART, APART_BESIDE_USUAL = 6, 0.15, 3
DOUBLED = 0.03, 0.11  # The share at which confidence starts to fall, and that at which it is 0.
SNAP = np.cos(np.radians(25))


def coverage(embedding: np.ndarray, trust: np.ndarray, anchors: np.ndarray) -> float:
    """The share of the template that the shape shows."""
    return float(np.mean(KDTree(embedding[trust > TRUSTED]).query(anchors)[0] < COVER_REACH))


def stretch(
    points: np.ndarray, embedding: np.ndarray, trust: np.ndarray, covered: float
) -> tuple[float, float]:
    """How much larger the template is than the shape, and how far that varies, as a logarithm."""
    rows = np.flatnonzero(trust >= min(TRUSTED, np.median(trust)))
    crowding = VIEW_COVERAGE / np.clip(covered, 0.15, VIEW_COVERAGE)  # Of a small part's samples.
    ranks = (np.multiply(STRETCH_RANKS, crowding * len(points)) // 512).astype(int)
    ranks = np.minimum(np.maximum(ranks, 2), len(rows))
    others = rows[KDTree(embedding[rows]).query(embedding[rows], ranks)[1]]
    own, theirs = (
        np.linalg.norm(array[rows, None] - array[others], axis=-1) + 1e-9
        for array in (points, embedding[:, :3] / POSITION_SHARE)
    )
    low, middle, high = np.quantile(np.log(theirs / own), (0.16, 0.5, 0.84))
    return float(np.exp(middle)), float(high - low) / 2


def singleness(points: np.ndarray, embedding: np.ndarray, trust: np.ndarray) -> float:
    """From 0 to 1. It falls if parts that lie apart have the same embeddings, as extra limbs do."""
    points, embedding = points[trust > TRUSTED], embedding[trust > TRUSTED]
    if len(points) <= TWINS:
        return 0.0
    twins = KDTree(embedding).query(embedding, TWINS + 1)[1][:, 1:]
    gaps = np.linalg.norm(points[twins] - points[:, None], axis=-1)
    doubled = np.mean(gaps > max(APART, APART_BESIDE_USUAL * np.median(gaps)))
    return float(np.interp(doubled, DOUBLED, (1, 0)))


def scores(
    recognised: float, covered: float, unevenness: float, as_part: bool, is_rigid: bool
) -> list[float]:
    """Three confidences from 0 to 1. Much resembles some part of a shape, so a part needs more."""
    if not as_part:
        # Specimens are cut off at different places, such as more or less of a tooth's neck.
        return [
            recognised,
            float(np.interp(covered, (0.5, 0.9) if is_rigid else (0.8, 1), (0, 1))),
            1,
        ]
    ramps = (recognised, (0.45, 0.95)), (covered, (0.04, 0.16)), (-unevenness, (-0.42, -0.2))
    return [float(np.interp(value, ends, (0, 1))) for value, ends in ramps]


def is_mirrored(points: np.ndarray, embedding: np.ndarray, trust: np.ndarray) -> bool:
    """By a vote of large patches, each of which stays fairly rigid however the whole is bent."""
    patches = KDTree(embedding).query(embedding[:: 1 + len(points) // 32], len(points) // 3)[1]
    own, theirs = (
        a[patches] - a[patches].mean(1, keepdims=True) for a in (points, embedding[:, :3])
    )
    return bool(np.linalg.det(np.einsum("pn,pna,pnb->pab", trust[patches], own, theirs)).sum() < 0)


def upright(
    points: np.ndarray,
    embedding: np.ndarray,
    trust: np.ndarray,
    anchors: np.ndarray,
    mirrored: bool,
) -> np.ndarray:
    """The rotation into the template's frame, seen from its wider side."""
    rotation = fit_similarity(
        points, embedding[:, :3] * (-1 if mirrored else 1, 1, 1), trust
    ).rotation
    if (np.abs(rotation).max(0) > SNAP).all():  # The file's own axes are surer than a pose is.
        rotation = np.rint(rotation)
    is_deep = anchors[:, 2].std() > anchors[:, 0].std()
    return rotation @ np.array([[0, 0, -1], [0, 1, 0], [1, 0, 0]]) if is_deep else rotation
