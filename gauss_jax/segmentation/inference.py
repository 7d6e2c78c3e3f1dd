"""Label every raw point of a cloud, region by region."""

import functools
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from gauss_jax.choices import METRES_PER_UNIT
from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.geometry.points import turn_about_z
from gauss_jax.geometry.shape import checked_points
from gauss_jax.io.points import UNLABELLED, Points, in_chunks, read_points
from gauss_jax.prefetch import prefetched
from gauss_jax.segmentation.data.grid import Grid, subsample
from gauss_jax.segmentation.data.pyramid import build_pyramid, centred, padded, point_details
from gauss_jax.segmentation.data.regions import TICKS_PER_METRE, Region, split_regions
from gauss_jax.segmentation.model import SegmentationNetwork
from gauss_jax.segmentation.vegetation import divide_vegetation
from gauss_jax.segmentation.windows import cover
from gauss_jax.training.runs import Run, as_model
from gauss_jax.training.task import Variables

log = logging.getLogger(__name__)

RAW_BLOCK = 16_384
VOTED_POINTS, MOST_VOTES = 1_000_000, 4  # By default a small cloud gets the time of a larger one.
GOLDEN_ANGLE = 2.399963


class Labelling(NamedTuple):
    labels: np.ndarray  # Class codes; UNLABELLED for noise.
    confidence: np.ndarray  # The probability of that class; for vegetation by height, of any.


@functools.partial(jax.jit, static_argnums=0)
def _embed(model: SegmentationNetwork, variables: Any, features: Any, levels: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return jnp.asarray(model.apply(variables, features, levels, method="embed"), jnp.float16)


@functools.partial(jax.jit, static_argnums=0)
def _decide(model: SegmentationNetwork, variables: Any, votes: Any, together: Any) -> Any:
    """Average the votes; take the likeliest group of classes, then its likeliest class. Returns
    that class, and its probability and its group's."""
    with jax.default_matmul_precision("highest"):
        logits: Any = [model.apply(variables, *vote, method="classify") for vote in votes]
        probabilities = sum(map(jax.nn.softmax, logits)) / len(votes)
        of_groups = probabilities @ together
    best = (of_groups + 1e-3 * probabilities).argmax(-1)
    return best, jnp.take_along_axis(probabilities, best[:, None], 1)[:, 0], of_groups.max(-1)


class Segmenter:
    """A trained segmentation model."""

    def __init__(self, config: ConfigDict, variables: Variables) -> None:
        self.config, self.codes = config, np.asarray(variables["constants"]["codes"])
        self.model = SegmentationNetwork(
            len(self.codes), config.data.grid, **config.model.to_dict()
        )
        self.variables = jax.device_put(variables)
        self._together = np.eye(len(self.codes), dtype=np.float32)
        for group in config.data.groups:
            self._together[np.ix_(*[np.isin(self.codes, group)] * 2)] = 1

    def label(self, chunks: Iterable[Points], name: object, votes: int | None = None) -> Labelling:
        reading = tqdm(chunks, "Reading", unit=" million points", delay=3, leave=False)
        with split_regions(reading, self.config.data, name) as regions:
            count = regions.point_count
            votes = votes or int(np.clip(VOTED_POINTS // count, 1, MOST_VOTES))
            code_type = np.int16 if self.codes.max() < 2**15 else np.int32
            result = Labelling(np.full(count, UNLABELLED, code_type), np.zeros(count, np.float16))
            with tqdm(
                None, "Labelling", count, unit="point", unit_scale=True, delay=3, leave=False
            ) as bar:
                for region in regions.parts:
                    bar.update(self._label_region(region, votes, result))
        return result

    def _label_region(self, region: Region, votes: int, result: Labelling) -> int:
        data, done = self.config.data, 0
        grid = subsample(region.chunks, data)
        origin = region.origin + grid.corner / TICKS_PER_METRE
        turns = [turn_about_z(GOLDEN_ANGLE * vote) for vote in range(votes)]
        embeddings = [self._embed_grid(grid, origin, turn, vote) for vote, turn in enumerate(turns)]
        for chunk in region.chunks():
            core = chunk[chunk["is_core"]]
            for start in range(0, len(core), RAW_BLOCK):
                block = core[start : start + RAW_BLOCK]
                best, confidence = self._classify(block, grid, embeddings, turns)
                result.labels[block["index"]] = self.codes[best[: len(block)]]
                result.confidence[block["index"]] = confidence[: len(block)]
            done += len(core)
        if data.vegetation_by_height:
            divide_vegetation(region, grid, *result)
        return done

    def _classify(
        self, block: np.ndarray, grid: Grid, embeddings: list[np.ndarray], turns: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        data, cells, votes = self.config.data, grid.cells_of(block), []
        offsets = grid.offsets(block, cells)
        for embedding, turn in zip(embeddings, turns, strict=True):
            turned = offsets @ turn if data.rotate else offsets
            inputs = (
                embedding.take(cells, axis=0),
                point_details(turned, block["attributes"], data.grid),
            )
            votes.append([padded(array, RAW_BLOCK) for array in inputs])
        best, own, of_group = jax.device_get(
            _decide(self.model, self.variables, votes, self._together)
        )
        return best, of_group if data.vegetation_by_height else own

    def _embed_grid(
        self, grid: Grid, origin: np.ndarray, turn: np.ndarray, vote: int
    ) -> np.ndarray:
        """Each vote cuts other windows, and turns them too if training turned its crops."""
        data = self.config.data
        size = data.crop_points * (data.window_crops if len(grid.points) > data.crop_points else 1)

        def prepare(window: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray, Any]:
            members = np.concatenate(window)
            order = np.random.default_rng(vote).permutation(len(members))
            points = grid.points.take(members[order], axis=0)
            points = centred(points, points.mean(0, np.float64), origin, data.centring)
            levels = build_pyramid(
                points @ turn if data.rotate else points, size, self.config.model
            )
            features = padded(grid.features.take(members[order], axis=0), size)
            return window[0], np.argsort(order)[: len(window[0])], (features, levels)

        embedding = np.zeros((len(grid.points), self.model.head_widths[-1]), np.float16)
        windows = cover((grid.points @ turn)[:, : 2 if data.columns else 3], grid.is_core, size)
        for core, rows, inputs in prefetched(prepare, windows):
            embedding[core] = np.asarray(_embed(self.model, self.variables, *inputs))[rows]
        return embedding


def load_model(run: Run) -> Segmenter:
    if run.config.task != "segmentation":
        raise GaussJaxError(f"{run.name}: is a matching model, not a segmentation model")
    return Segmenter(run.config, run.variables)


def segment(
    points: Any,
    model: str | os.PathLike[str] | Segmenter = "aerial",
    *,
    rgb: Any = None,
    units: str | None = None,
    votes: int | None = None,
    relabel_all: bool = False,
    return_confidence: bool = False,
) -> Any:
    """Class codes, one for each row of an (n, 3) array or each point of a file.

    `model` is "aerial", a run folder, an exported `.npz` or the result of `gauss_jax.load`. In a
    LAS file, noise, withheld points and classes that the model cannot give keep their class,
    unless `relabel_all` is set. With `return_confidence`, the result is (codes, confidence).
    """
    choose("units", units, (None, *METRES_PER_UNIT))
    if votes is not None and votes < 1:
        raise GaussJaxError(f"votes is {votes}; it must be at least 1")
    model = as_model(model, load_model)
    if not isinstance(model, Segmenter):
        raise GaussJaxError(f"model: is a {type(model).__name__}, not a segmentation model")
    if isinstance(points, str | os.PathLike):
        result = label_file(model, Path(points), units, votes, relabel_all)
    else:
        xyz = checked_points(points, "points") * METRES_PER_UNIT[units or "m"]
        if rgb is not None and np.shape(rgb) != xyz.shape:
            raise GaussJaxError(f"rgb: has shape {np.shape(rgb)}, but the points have {xyz.shape}")
        result = model.label(
            in_chunks(Points(xyz, rgb=None if rgb is None else np.asarray(rgb))), "points", votes
        )
    labels = result.labels.astype(np.int32)
    return (labels, result.confidence.astype(np.float32)) if return_confidence else labels


def label_file(
    model: Segmenter, path: Path, units: str | None, votes: int | None, relabel_all: bool
) -> Labelling:
    kept: list[tuple[np.ndarray, np.ndarray]] = []

    def chunks() -> Iterable[Points]:
        start = 0
        for points in read_points(path, units, model.codes.tolist()):
            # Only LAS marks noise, and only LAS gives the classes already there a fixed meaning.
            if not relabel_all and points.is_noise is not None and points.labels is not None:
                keeps = points.is_noise | ~np.isin(points.labels, [UNLABELLED, 1, *model.codes])
                kept.append((start + np.flatnonzero(keeps), points.labels[keeps].clip(0)))
            start += len(points.xyz)
            yield points._replace(is_noise=None) if relabel_all else points

    result = model.label(chunks(), path, votes)
    for rows, labels in kept:
        result.labels[rows], result.confidence[rows] = labels, 0
    if count := sum(len(rows) for rows, _ in kept):
        log.log(
            logging.WARNING if count > len(result.labels) / 2 else logging.INFO,
            "%s: %s points keep their class (%s); --relabel-all labels them too.",
            path,
            f"{count:,}",
            ", ".join(map(str, sorted({code for _, labels in kept for code in np.unique(labels)}))),
        )
    return result
