"""Training crops. Where they lie and how they are augmented follows from the seed and the step."""

import heapq
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import reading
from gauss_jax.geometry.points import turn_about_z
from gauss_jax.io.cloud import UNLABELLED
from gauss_jax.randomness import random_stream
from gauss_jax.segmentation.batches.cache import RUN, SAMPLES, CachedRegion
from gauss_jax.segmentation.classes import class_numbers
from gauss_jax.segmentation.tiling.grid import feature_count
from gauss_jax.segmentation.tiling.pyramid import (
    Level,
    build_pyramid,
    centred,
    padded,
    point_details,
)
from gauss_jax.segmentation.tiling.settings import Tiling
from gauss_jax.training.source import Batch, BatchSource

CropCentre = tuple[int, np.ndarray]  # A region, and a position in it.


class Augmented(NamedTuple):
    transform: np.ndarray
    dropped: int  # The count of attributes that are set to 0: all, or none.


def squared_distances(points: np.ndarray, centre: np.ndarray, data: ConfigDict) -> np.ndarray:
    offsets = (points - centre)[:, : 2 if data.columns else 3]
    return np.einsum("ij,ij->i", offsets, offsets)


def smallest(values: np.ndarray, count: int) -> np.ndarray:
    return np.sort(np.argpartition(values, min(count, len(values)) - 1)[:count])


def least_visited_centres(
    regions: list[CachedRegion], count: int, data: ConfigDict, rng: np.random.Generator
) -> list[CropCentre]:
    """Each crop is centred on the least visited place, and its points gain (1 − d²/d²max)².

    With `data.class_visits` that is times the share of each point's class, so rare classes are
    visited more often. Scores are kept per run of stored points, which makes replaying a whole
    epoch cheap.
    """
    scores = [rng.uniform(0, 1e-3, len(region.run_centres)) for region in regions]
    queue = sorted((score.min(), index) for index, score in enumerate(scores))
    chosen, runs_per_crop = [], max(1, data.crop_points // RUN)
    turns = np.zeros(len(regions))
    shares = _label_shares(regions) if data.class_visits else None
    for _ in range(count):
        index = heapq.heappop(queue)[1]
        centres, score = regions[index].run_centres, scores[index]
        chosen.append((index, centres[score.argmin()] + rng.normal(0, 8 * data.grid, 3)))
        distances = squared_distances(centres, centres[score.argmin()], data)
        covered = smallest(distances, runs_per_crop)
        gain = np.square(1 - distances[covered] / (distances[covered].max() + 1e-9))
        score[covered] += gain * (shares[index][covered] if shares else 1)
        # With a balance, regions take turns instead; at 1, equally often whatever their size.
        turns[index] += max(1, len(centres) / runs_per_crop) ** (data.balance - 1)
        heapq.heappush(queue, (turns[index] if data.balance else score.min(), index))
    return chosen


def _label_shares(regions: list[CachedRegion]) -> list[np.ndarray]:
    """For each run of each region, the share of all points that have the label of its centre."""
    codes, rows = np.unique(np.concatenate([p.codes for p in regions]), return_inverse=True)
    counts = np.bincount(rows, np.concatenate([region.counts for region in regions]))
    return [counts[np.searchsorted(codes, region.run_labels)] / counts.sum() for region in regions]


def one_centre_each(regions: list[CachedRegion], rng: np.random.Generator) -> list[CropCentre]:
    return [
        (index, rng.choice(regions[index].run_centres))
        for index in rng.permutation(len(regions)).tolist()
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


def mapped(path: Path) -> np.ndarray:
    with reading(path, "a cached cloud"):
        return np.asarray(np.load(path, mmap_mode="r"))


class Crops(BatchSource):
    """`labels` are those to train on; a crop holds their positions in it."""

    def __init__(self, config: ConfigDict, regions: list[CachedRegion], labels: np.ndarray) -> None:
        self._config, self._regions, self._labels = config, regions, labels
        self._plan: tuple[int, list[CropCentre]] = (-1, [])  # The last epoch, and its centres.
        self._tiling = Tiling.of(config.data)
        self.size = config.train.batch_size
        self.steps_per_epoch = config.data.steps_per_epoch or -(-len(regions) // self.size)

    @staticmethod
    def check(data: ConfigDict) -> None:
        """Refuses settings that a subclass cannot serve, before any data is read."""

    @property
    def points(self) -> int:
        """How many points the networks read of one crop."""
        return int(self._config.data.crop_points)

    def _centres(self, epoch: int) -> list[CropCentre]:
        planned, chosen = self._plan
        if planned != epoch:
            data, rng = self._config.data, random_stream(self._config.seed, "visits", epoch)
            if data.steps_per_epoch:
                chosen = least_visited_centres(
                    self._regions, self.steps_per_epoch * self.size, data, rng
                )
            else:
                chosen = one_centre_each(self._regions, rng)
            self._plan = epoch, chosen
        return chosen

    def examples(self, step: int, numbers: Sequence[int]) -> Batch:
        epoch, position = divmod(step, self.steps_per_epoch)
        chosen, crops = self._centres(epoch), []
        for number in numbers:
            rng = random_stream(self._config.seed, "crops", step, number)
            index, centre = chosen[(position * self.size + number) % len(chosen)]
            if rng.random() < self._config.data.focus:  # Each class alike, however rare it is.
                centre = rng.choice(rng.choice(self._regions[index].examples))
                centre = centre + rng.normal(0, 8 * self._config.data.grid, 3)
            crops.append(self.crop((index, centre), rng, augment=True))
        return _stacked(crops)

    def crop(self, where: CropCentre, rng: np.random.Generator, augment: bool) -> dict[str, Any]:
        data, (index, centre) = self._config.data, where
        region, size = self._regions[index], data.crop_points
        if augment and data.mix and rng.random() < data.mix:
            guests = self._guests(where, size // 3, rng)
            rows = np.concatenate([self._nearest(where, size - size // 3), guests])
        else:
            rows = self._nearest(where, size)
        rows = rows.take(rng.permutation(len(rows)))

        sample = np.arange(len(rows)), rng.integers(SAMPLES, size=len(rows))
        features, attributes = rows["features"].astype(np.float32), rows["attributes"][sample]
        width = attributes.shape[1]
        dropped = width if augment and width and rng.random() < data.drop_attributes else 0
        features[:, :dropped], attributes[:, :dropped] = 0, 0
        transform = random_transform(data, rng) if augment else np.eye(3, dtype=np.float32)
        points = centred(rows["point"], centre, region.origin, data.centring) @ transform
        offsets = rows["offsets"][sample].astype(np.float32) @ transform
        crop: dict[str, Any] = {
            "features": padded(features, size),
            "levels": build_pyramid(points, size, self._config.model),
            "details": padded(point_details(offsets, attributes, data.grid), size),
            "classes": self._numbers(rows["labels"][sample], size),
        }
        if augment and data.augment_coordinates:
            crop["levels"] = with_augmented_coordinates(crop["levels"], rng)
        return crop | self._context(where, rows, Augmented(transform, dropped), rng)

    def _nearest(self, where: CropCentre, count: int) -> np.ndarray:
        data, region, centre = self._config.data, self._regions[where[0]], where[1]
        stored = mapped(region.path)
        runs = smallest(squared_distances(region.run_centres, centre, data), 2 * count // RUN + 8)
        near = (runs[:, None] * RUN + np.arange(RUN)).ravel()
        near = near[near < len(stored)]
        return stored.take(
            near[smallest(squared_distances(stored["point"][near], centre, data), count)]
        )

    def _guests(self, where: CropCentre, count: int, rng: np.random.Generator) -> np.ndarray:
        """Mix3D (Nekrasov et al. 2021): a crop of any cloud, laid over this one at its own height.

        It is turned about the origin first, so that it still faces a scanner that stands there.
        """
        index = int(rng.integers(len(self._regions)))
        host, region = self._regions[where[0]], self._regions[index]
        centre = rng.choice(
            rng.choice(region.examples) if rng.random() < 0.5 else region.run_centres
        )
        rows = self._nearest((index, centre), count)
        here, there = where[1] + host.origin, centre + region.origin
        turn = turn_about_z(np.arctan2(here[1], here[0]) - np.arctan2(there[1], there[0]))
        rows["point"] = (rows["point"] - centre) @ turn + (*where[1][:2], there[2] - host.origin[2])
        rows["offsets"] = rows["offsets"] @ turn
        return rows

    def _context(
        self, where: CropCentre, cells: np.ndarray, augmented: Augmented, rng: np.random.Generator
    ) -> dict[str, Any]:
        """What else a subclass's network reads of a crop."""
        return {}

    def _numbers(self, labels: np.ndarray, size: int) -> np.ndarray:
        return padded(class_numbers(labels, self._labels), size, UNLABELLED)

    @staticmethod
    def network_inputs(crop: Batch) -> list[Any]:
        """The network's arguments, for one crop."""
        return [crop["features"], crop["levels"], crop["details"]]

    def blank_inputs(self) -> list[Any]:
        """Such arguments for three points, on which to initialise the network."""
        levels = build_pyramid(np.eye(3, dtype=np.float32), 3, self._config.model)
        details = np.zeros((3, 3 + len(self._tiling.attributes)), np.float32)
        return [np.zeros((3, feature_count(self._tiling)), np.float32), levels, details]
