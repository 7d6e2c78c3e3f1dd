"""Training crops. Where they lie and how they are augmented follows from the seed and the step."""

import heapq
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import reading
from gauss_jax.geometry.points import turn_about_z
from gauss_jax.io.cloud import UNLABELLED
from gauss_jax.randomness import random_stream
from gauss_jax.segmentation.batches.cache import RUN, SAMPLES, Piece
from gauss_jax.segmentation.classes import class_numbers
from gauss_jax.segmentation.tiling.pillars import ATTRIBUTE_FEATURES, pillar_pyramid
from gauss_jax.segmentation.tiling.pyramid import (
    Level,
    build_pyramid,
    centred,
    padded,
    point_details,
)
from gauss_jax.training.source import Batch, BatchSource

Spot = tuple[int, np.ndarray]  # A piece, and a position in it.


def _squared_distances(points: np.ndarray, centre: np.ndarray, data: ConfigDict) -> np.ndarray:
    offsets = (points - centre)[:, : 2 if data.columns else 3]
    return np.einsum("ij,ij->i", offsets, offsets)


def _smallest(values: np.ndarray, count: int) -> np.ndarray:
    return np.sort(np.argpartition(values, min(count, len(values)) - 1)[:count])


def visit_spots(
    pieces: list[Piece], count: int, data: ConfigDict, rng: np.random.Generator
) -> list[Spot]:
    """Each crop is centred on the least visited place, and its points gain (1 − d²/d²max)².

    With `data.class_visits` that is times the share of each point's class, so rare classes are
    visited more often. Scores are kept per run of stored points, which makes replaying a whole
    epoch cheap.
    """
    scores = [rng.uniform(0, 1e-3, len(piece.run_centres)) for piece in pieces]
    queue = sorted((score.min(), index) for index, score in enumerate(scores))
    spots, runs_per_crop = [], max(1, data.crop_points // RUN)
    turns = np.zeros(len(pieces))
    shares = _label_shares(pieces) if data.class_visits else None
    for _ in range(count):
        index = heapq.heappop(queue)[1]
        centres, score = pieces[index].run_centres, scores[index]
        spots.append((index, centres[score.argmin()] + rng.normal(0, 8 * data.grid, 3)))
        distances = _squared_distances(centres, centres[score.argmin()], data)
        covered = _smallest(distances, runs_per_crop)
        gain = np.square(1 - distances[covered] / (distances[covered].max() + 1e-9))
        score[covered] += gain * (shares[index][covered] if shares else 1)
        # With a balance, pieces take turns instead; at 1, equally often whatever their size.
        turns[index] += max(1, len(centres) / runs_per_crop) ** (data.balance - 1)
        heapq.heappush(queue, (turns[index] if data.balance else score.min(), index))
    return spots


def _label_shares(pieces: list[Piece]) -> list[np.ndarray]:
    """For each run of each piece, the share of all points that have the label of its centre."""
    codes, rows = np.unique(np.concatenate([p.codes for p in pieces]), return_inverse=True)
    counts = np.bincount(rows, np.concatenate([piece.counts for piece in pieces]))
    return [counts[np.searchsorted(codes, piece.run_labels)] / counts.sum() for piece in pieces]


def one_spot_each(pieces: list[Piece], rng: np.random.Generator) -> list[Spot]:
    return [
        (index, rng.choice(pieces[index].run_centres))
        for index in rng.permutation(len(pieces)).tolist()
    ]


def random_transform(data: ConfigDict, rng: np.random.Generator) -> np.ndarray:
    """Turn and mirror about the vertical, stretch, and tilt the ground while walls stay upright."""
    transform = np.diag(np.exp(rng.uniform(-data.stretch, data.stretch, 3) * (1, 1, 0.5)))
    transform[:2, 2] = rng.uniform(-data.slope, data.slope, 2) * (rng.random() < 0.3)
    if data.rotate:
        transform = (
            turn_about_z(rng.uniform(0, 2 * np.pi)) * (rng.choice([-1, 1]), 1, 1) @ transform
        )
    return transform.astype(np.float32)


def with_augmented_coordinates(levels: list[Level], rng: np.random.Generator) -> list[Level]:
    """RandLA-Net's augmentation for Semantic3D (Hu et al. 2020). It changes x, y and z as input
    features, and leaves the offsets between neighbours as they are."""
    scales = rng.uniform(0.8, 1.2, 3) * np.array([rng.choice([-1, 1]), 1, 1])
    moved = levels[0].points @ turn_about_z(rng.uniform(0, 2 * np.pi)) * scales
    moved = (moved + rng.normal(0, 0.001, moved.shape)).astype(np.float32)
    return [level._replace(coordinates=moved[: len(level.points)]) for level in levels]


def _stacked(parts: Sequence[Any]) -> Any:
    """Dicts, lists and levels of arrays, as one of them with a first axis over the parts."""
    first = parts[0]
    if isinstance(first, dict):
        return {key: _stacked([part[key] for part in parts]) for key in first}
    if isinstance(first, np.ndarray):
        return np.stack(parts)
    fields = [_stacked(field) for field in zip(*parts, strict=True)]
    return Level(*fields) if isinstance(first, Level) else fields


def _mapped(path: Path) -> np.ndarray:
    with reading(path, "a cached cloud"):
        return np.asarray(np.load(path, mmap_mode="r"))


class Crops(BatchSource):
    """`labels` are those to train on; a crop holds their positions in it."""

    def __init__(self, config: ConfigDict, pieces: list[Piece], labels: np.ndarray) -> None:
        self._config, self._pieces, self._labels = config, pieces, labels
        self._plan: tuple[int, list[Spot]] = (-1, [])  # The last epoch asked for, and its spots.
        self.size = config.train.batch_size
        self.steps_per_epoch = config.data.steps_per_epoch or -(-len(pieces) // self.size)

    def _spots(self, epoch: int) -> list[Spot]:
        planned, spots = self._plan
        if planned != epoch:
            data, rng = self._config.data, random_stream(self._config.seed, "visits", epoch)
            if data.steps_per_epoch:
                spots = visit_spots(self._pieces, self.steps_per_epoch * self.size, data, rng)
            else:
                spots = one_spot_each(self._pieces, rng)
            self._plan = epoch, spots
        return spots

    def examples(self, step: int, numbers: Sequence[int]) -> Batch:
        epoch, position = divmod(step, self.steps_per_epoch)
        spots, crops = self._spots(epoch), []
        for number in numbers:
            rng = random_stream(self._config.seed, "crops", step, number)
            index, centre = spots[(position * self.size + number) % len(spots)]
            if rng.random() < self._config.data.focus:  # Each class alike, however rare it is.
                centre = rng.choice(rng.choice(self._pieces[index].examples))
                centre = centre + rng.normal(0, 8 * self._config.data.grid, 3)
            crops.append(self.crop((index, centre), rng, augment=True))
        return _stacked(crops)

    def crop(self, spot: Spot, rng: np.random.Generator, augment: bool) -> dict[str, Any]:
        data, (index, centre) = self._config.data, spot
        piece, size = self._pieces[index], data.crop_points
        if augment and data.mix and rng.random() < data.mix:
            guests = self._guests(spot, size // 3, rng)
            rows = np.concatenate([self._nearest(spot, size - size // 3), guests])
        else:
            rows = self._nearest(spot, size)
        rows = rows.take(rng.permutation(len(rows)))

        sample = np.arange(len(rows)), rng.integers(SAMPLES, size=len(rows))
        features, attributes = rows["features"].astype(np.float32), rows["attributes"][sample]
        is_bare = augment and data.attributes != "none" and rng.random() < data.drop_attributes
        if is_bare:
            features[:, :3], attributes[:] = 0, 0
        transform = random_transform(data, rng) if augment else np.eye(3, dtype=np.float32)
        points = centred(rows["point"], centre, piece.origin, data.centring) @ transform
        offsets = rows["offsets"][sample].astype(np.float32) @ transform
        crop: dict[str, Any] = {
            "features": padded(features, size),
            "levels": build_pyramid(points, size, self._config.model),
            "details": padded(point_details(offsets, attributes, data.grid), size),
            "classes": self._numbers(rows["labels"][sample], size),
        }
        if augment and data.augment_coordinates:
            crop["levels"] = with_augmented_coordinates(crop["levels"], rng)
        if data.terrain_points:
            crop["pillars"] = self._pillars(piece, centre, rows, transform, rng)
            crop["pillars"]["features"][:, : ATTRIBUTE_FEATURES * is_bare] = 0
        return crop

    def _nearest(self, spot: Spot, count: int) -> np.ndarray:
        data, piece, centre = self._config.data, self._pieces[spot[0]], spot[1]
        stored = _mapped(piece.path)
        runs = _smallest(_squared_distances(piece.run_centres, centre, data), 2 * count // RUN + 8)
        near = (runs[:, None] * RUN + np.arange(RUN)).ravel()
        near = near[near < len(stored)]
        return stored.take(
            near[_smallest(_squared_distances(stored["point"][near], centre, data), count)]
        )

    def _guests(self, spot: Spot, count: int, rng: np.random.Generator) -> np.ndarray:
        """Mix3D (Nekrasov et al. 2021): a crop of any cloud, laid over this spot at its own height.

        It is turned about the origin first, so that it still faces a scanner that stands there.
        """
        index = int(rng.integers(len(self._pieces)))
        host, piece = self._pieces[spot[0]], self._pieces[index]
        centre = rng.choice(rng.choice(piece.examples) if rng.random() < 0.5 else piece.run_centres)
        rows = self._nearest((index, centre), count)
        here, there = spot[1] + host.origin, centre + piece.origin
        turn = turn_about_z(np.arctan2(here[1], here[0]) - np.arctan2(there[1], there[0]))
        rows["point"] = (rows["point"] - centre) @ turn + (*spot[1][:2], there[2] - host.origin[2])
        rows["offsets"] = rows["offsets"] @ turn
        return rows

    def _pillars(
        self,
        piece: Piece,
        centre: np.ndarray,
        cells: np.ndarray,
        transform: np.ndarray,
        rng: np.random.Generator,
    ) -> dict[str, Any]:
        """The pillars of these cells, and as many around them as there is room for."""
        data, stored = self._config.data, _mapped(piece.pillar_path)
        distances, size = _squared_distances(stored["point"], centre, data), data.terrain_points
        distances[cells["pillar"]] = -1
        near = rng.permutation(_smallest(distances, size))
        near = near[np.argsort(-stored["rank"][near], kind="stable")]
        rows, positions = stored.take(near), np.zeros(len(stored), np.int32)
        positions[near] = np.arange(len(near))
        of_cells = positions[cells["pillar"]]
        feet = (rows["point"] - centre).astype(np.float32) @ transform
        from_foot = (cells["point"] - rows["point"][of_cells]) @ transform
        return {
            "features": padded(rows["features"].astype(np.float32), size),
            "levels": pillar_pyramid(feet, size, self._config.model),
            "classes": self._numbers(rows["label"], size),
            "of_cells": padded(of_cells, data.crop_points),
            "from_foot": padded(from_foot, data.crop_points),
        }

    def _numbers(self, labels: np.ndarray, size: int) -> np.ndarray:
        return padded(class_numbers(labels, self._labels), size, UNLABELLED)


def network_inputs(crop: Batch) -> list[Any]:
    """The network's arguments, for one crop."""
    coarse = ("features", "levels", "of_cells", "from_foot") if "pillars" in crop else ()
    fine = [crop["features"], crop["levels"], crop["details"]]
    return fine + [crop["pillars"][key] for key in coarse]
