"""Training crops. Where they lie and how they are augmented follows from the seed and the step."""

import functools
import heapq
import threading
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import reading
from gauss_jax.geometry.points import turn_about_z
from gauss_jax.io.points import UNLABELLED
from gauss_jax.segmentation.data.cache import RUN, SAMPLES, Piece
from gauss_jax.segmentation.data.pyramid import build_pyramid, centred, padded, point_details
from gauss_jax.segmentation.scoring import class_numbers
from gauss_jax.training.task import Batch, random_stream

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

    Scores are kept per run of stored points, which makes replaying a whole epoch cheap.
    """
    scores = [rng.uniform(0, 1e-3, len(piece.run_centres)) for piece in pieces]
    queue = sorted((score.min(), index) for index, score in enumerate(scores))
    spots, runs_per_crop = [], max(1, data.crop_points // RUN)
    turns = np.zeros(len(pieces))
    for _ in range(count):
        index = heapq.heappop(queue)[1]
        centres, score = pieces[index].run_centres, scores[index]
        spots.append((index, centres[score.argmin()] + rng.normal(0, 8 * data.grid, 3)))
        distances = _squared_distances(centres, centres[score.argmin()], data)
        covered = _smallest(distances, runs_per_crop)
        gain = np.square(1 - distances[covered] / (distances[covered].max() + 1e-9))
        score[covered] += gain
        # With a balance, pieces take turns instead; at 1, equally often whatever their size.
        turns[index] += max(1, len(centres) / runs_per_crop) ** (data.balance - 1)
        heapq.heappush(queue, (turns[index] if data.balance else score.min(), index))
    return spots


def one_spot_each(pieces: list[Piece], rng: np.random.Generator) -> list[Spot]:
    return [
        (index, rng.choice(pieces[index].run_centres)) for index in rng.permutation(len(pieces))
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


class Crops:
    def __init__(self, config: ConfigDict, pieces: list[Piece], codes: np.ndarray) -> None:
        self._config, self._pieces, self._codes = config, pieces, codes
        self._lock = threading.Lock()
        self._epoch_spots = functools.lru_cache(2)(self._plan_epoch)
        self.steps_per_epoch = config.data.steps_per_epoch or -(
            -len(pieces) // config.train.batch_size
        )

    def _plan_epoch(self, epoch: int) -> list[Spot]:
        config, rng = self._config, random_stream(self._config.seed, "visits", epoch)
        if not config.data.steps_per_epoch:
            return one_spot_each(self._pieces, rng)
        return visit_spots(
            self._pieces, self.steps_per_epoch * config.train.batch_size, config.data, rng
        )

    def batch(self, step: int) -> Batch:
        epoch, position = divmod(step, self.steps_per_epoch)
        with self._lock:
            spots = self._epoch_spots(epoch)
        size, rng = self._config.train.batch_size, random_stream(self._config.seed, "crops", step)
        chosen = [
            spots[index % len(spots)] for index in range(position * size, (position + 1) * size)
        ]
        crops = [self.crop(spot, rng, augment=True) for spot in chosen]
        return jax.tree.map(lambda *arrays: np.stack(arrays), *crops)

    def crop(self, spot: Spot, rng: np.random.Generator, augment: bool) -> dict[str, Any]:
        data, (index, centre) = self._config.data, spot
        piece, size = self._pieces[index], data.crop_points
        with reading(piece.path, "a cached cloud"):
            stored = np.load(piece.path, mmap_mode="r")
        runs = _smallest(_squared_distances(piece.run_centres, centre, data), 2 * size // RUN + 8)
        near = (runs[:, None] * RUN + np.arange(RUN)).ravel()
        near = near[near < len(stored)]
        near = near[_smallest(_squared_distances(stored["point"][near], centre, data), size)]
        rows = np.asarray(stored).take(rng.permutation(near))

        sample = np.arange(len(rows)), rng.integers(SAMPLES, size=len(rows))
        features, attributes = rows["features"].astype(np.float32), rows["attributes"][sample]
        if augment and data.attributes != "none" and rng.random() < data.drop_attributes:
            features[:, :3], attributes[:] = 0, 0
        transform = random_transform(data, rng) if augment else np.eye(3, dtype=np.float32)
        points = centred(rows["point"], centre, piece.origin, data.centring) @ transform
        offsets = rows["offsets"][sample].astype(np.float32) @ transform
        return {
            "features": padded(features, size),
            "levels": build_pyramid(points, size, self._config.model),
            "details": padded(point_details(offsets, attributes, data.grid), size),
            "classes": padded(class_numbers(rows["labels"][sample], self._codes), size, UNLABELLED),
        }
