"""Label every raw point of a cloud, region by region."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.points import turn_about_z
from gauss_jax.interrupts import stop_if_interrupted
from gauss_jax.io.cloud import UNLABELLED, Points
from gauss_jax.prefetch import prefetched
from gauss_jax.segmentation import asprs
from gauss_jax.segmentation.airborne.cells import PlainCells, SurveyedCells
from gauss_jax.segmentation.airborne.model import AirborneNetwork, Survey, cell_context
from gauss_jax.segmentation.airborne.survey import Surveyed, Surveyor, label_far_strays
from gauss_jax.segmentation.airborne.trusted import allowed_classes, kept_ground
from gauss_jax.segmentation.airborne.vegetation import divide_vegetation
from gauss_jax.segmentation.config import stpc_config
from gauss_jax.segmentation.model import build_network
from gauss_jax.segmentation.paper.model import SegmentationNetwork
from gauss_jax.segmentation.tiling.grid import Grid, cell_features, shuffle_keys, subsample
from gauss_jax.segmentation.tiling.pyramid import build_pyramid, centred, padded, point_details
from gauss_jax.segmentation.tiling.regions import TICKS_PER_METRE, Region, split_regions
from gauss_jax.segmentation.tiling.windows import CORE_SHARE, cover, window_size
from gauss_jax.training.config import completed
from gauss_jax.training.definition import load_run
from gauss_jax.training.runs import Run
from gauss_jax.training.task import Variables

RAW_BLOCK = 16_384
LIGHT_REGION = 5_000_000  # Points.
SURVEYED_CORE_SHARE = 0.88  # The coarse network has seen further, so windows need less overlap.
VOTED_POINTS, MOST_VOTES = 1_000_000, 4  # By default a small cloud gets the time of a larger one.
GOLDEN_ANGLE = 2.399963


class Labelling(NamedTuple):
    labels: np.ndarray  # Class codes; UNLABELLED for points that were flagged as noise.
    confidence: np.ndarray  # The probability of that class; for vegetation by height, of any.


@functools.partial(jax.jit, static_argnums=0)
def _embed(
    model: SegmentationNetwork, variables: Any, features: Any, levels: Any, coarse: Any
) -> Any:
    with jax.default_matmul_precision("highest"):
        context = [cell_context(*coarse)] if coarse else []
        embedding = model.apply(variables, features, levels, False, *context, method="embed")
        return jnp.asarray(embedding, jnp.float16)


@functools.partial(jax.jit, static_argnums=0)
def _decide(
    model: SegmentationNetwork,
    variables: Any,
    votes: Any,
    allowed: Any,
    together: Any,
    counted: Any,
) -> Any:
    """Average the votes; take the likeliest group of classes, then its likeliest class. Returns
    that class, and the summed probability of the classes that are `counted` for it."""
    with jax.default_matmul_precision("highest"):
        logits: Any = [model.apply(variables, *vote, method="classify") for vote in votes]
        probabilities = sum(map(jax.nn.softmax, logits)) / len(votes)
        probabilities = jnp.where(allowed, probabilities + 1e-20, 0)
        probabilities /= probabilities.sum(-1, keepdims=True)
        best = jnp.where(allowed, probabilities @ together + 1e-3 * probabilities, 0).argmax(-1)
    return best, (probabilities * counted[best]).sum(-1)


def _linked(codes: np.ndarray, groups: Iterable[tuple[int, ...]]) -> np.ndarray:
    """1 for each pair of classes that share a group, and for each class with itself."""
    matrix = np.eye(len(codes), dtype=np.float32)
    for group in groups:
        matrix[np.ix_(*[np.isin(codes, group)] * 2)] = 1
    return matrix


def default_votes(count: int) -> int:
    return int(np.clip(VOTED_POINTS // max(count, 1), 1, MOST_VOTES))


class Segmenter:
    """A trained segmentation model."""

    def __init__(self, config: ConfigDict, variables: Variables) -> None:
        self.config = config = completed(config, stpc_config())
        self.codes = np.asarray(variables["constants"]["codes"])
        self.model = build_network(config, len(self.codes))
        self.variables = jax.device_put(variables)
        self._together = _linked(self.codes, config.data.groups)
        self._counted = _linked(self.codes, [asprs.VEGETATION] * config.data.vegetation_by_height)

    @property
    def own_codes(self) -> list[int]:
        """Those that it may replace in a file. A vendor knows its water and wires better."""
        is_aerial = isinstance(self.model, AirborneNetwork)
        return [code for code in self.codes.tolist() if not is_aerial or code <= asprs.BUILDING]

    def label(
        self,
        chunks: Iterable[Points],
        name: object,
        votes: int | None = None,
        keeps_ground: bool = False,
        quiet: bool = False,
    ) -> Labelling:
        """With `keeps_ground`, the points labelled as ground are trusted, and inform the rest."""
        reading = tqdm(
            chunks, "Reading", unit=" million points", delay=3, leave=False, disable=quiet
        )
        with split_regions(reading, self.config.data, name) as regions:
            count = regions.point_count
            votes = votes or default_votes(count)
            code_type = np.int16 if self.codes.max() < 2**15 else np.int32
            result = Labelling(np.full(count, UNLABELLED, code_type), np.zeros(count, np.float16))
            with tqdm(
                None,
                "Labelling",
                count,
                unit="point",
                unit_scale=True,
                delay=3,
                leave=False,
                disable=quiet,
            ) as bar:
                # Two at a time, so that one region's NumPy work overlaps the other's network.
                is_light = all(part.point_count < LIGHT_REGION for part in regions.parts)
                work = functools.partial(self._label_region, votes, keeps_ground, result)
                for done in prefetched(work, regions.parts, 1 + is_light):
                    bar.update(done)
                if isinstance(self.model, AirborneNetwork):
                    label_far_strays(regions.parts, *result)
        return result

    def _label_region(
        self, votes: int, keeps_ground: bool, result: Labelling, region: Region
    ) -> int:
        data, done = self.config.data, 0
        whole = subsample(region.chunks, data)
        turns = [turn_about_z(GOLDEN_ANGLE * vote) for vote in range(votes)]
        read = PlainCells(whole, votes, keeps_ground)
        if isinstance(self.model, AirborneNetwork):
            surveyor = Surveyor(self.model, self.variables, self.config)
            read = SurveyedCells(whole, turns, keeps_ground, surveyor)
        origin = region.origin + read.grid.corner / TICKS_PER_METRE
        features = cell_features(read.grid, data)
        embeddings = [
            self._embed_grid(read.grid, features, origin, read.surveys[vote], turns[vote], vote)
            for vote in range(votes)
        ]
        trusted = kept_ground(region, data.grid) if keeps_ground else None
        for chunk in region.chunks():
            core = chunk.take(np.flatnonzero(chunk["is_core"]))
            for start in range(0, len(core), RAW_BLOCK):
                block = core[start : start + RAW_BLOCK]
                cells, rows = whole.cells_of(block), block["index"]
                own = [embedding.take(read.rows[cells], axis=0) for embedding in embeddings]
                allowed = allowed_classes(trusted, block, self.codes)
                found = self._classify(block, whole.offsets(block, cells), own, turns, allowed)
                result.labels[rows], result.confidence[rows] = read.settle(block, cells, found)
            done += len(core)
        read.finish(result)
        if data.vegetation_by_height:
            divide_vegetation(region, whole, *result)
        return done

    def _classify(
        self,
        block: np.ndarray,
        offsets: np.ndarray,
        embeddings: list[np.ndarray],
        turns: list[np.ndarray],
        allowed: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        data, votes = self.config.data, []
        for embedding, turn in zip(embeddings, turns, strict=True):
            turned = offsets @ turn if data.rotate else offsets
            inputs = embedding, point_details(turned, block["attributes"], data.grid)
            votes.append([padded(array, RAW_BLOCK) for array in inputs])
        best, confidence = jax.device_get(
            _decide(
                self.model,
                self.variables,
                votes,
                padded(allowed, RAW_BLOCK, True),
                self._together,
                self._counted,
            )
        )
        return self.codes[best[: len(block)]], confidence[: len(block)]

    def _embed_grid(
        self,
        grid: Grid,
        features: np.ndarray,
        origin: np.ndarray,
        surveyed: Surveyed | None,
        turn: np.ndarray,
        vote: int,
    ) -> np.ndarray:
        """Each vote cuts other windows, and turns them too if training turned its crops."""
        data = self.config.data
        size = window_size(len(grid.points), data.crop_points, data.window_crops)

        def prepare(window: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray, Any]:
            members = np.concatenate(window)
            if surveyed:
                order = np.argsort(shuffle_keys(grid.keys[members], vote))
            else:
                order = np.random.default_rng(vote).permutation(len(members))
            cells = members[order]
            points = grid.points.take(cells, axis=0)
            coarse = _coarse_inputs(surveyed, cells, turn, size) if surveyed else None
            points = centred(points, points.mean(0, np.float64), origin, data.centring)
            levels = build_pyramid(
                points @ turn if data.rotate else points, size, self.config.model
            )
            inputs = padded(features.take(cells, axis=0), size), levels, coarse
            return window[0], np.argsort(order)[: len(window[0])], inputs

        # A region's own cells may all be noise. One window still tells the embedding's width.
        wanted = grid.is_core if grid.is_core.any() else np.arange(len(grid.points)) == 0
        share = SURVEYED_CORE_SHARE if surveyed else CORE_SHARE
        windows = cover((grid.points @ turn)[:, : 2 if data.columns else 3], wanted, size, share)
        for number, (core, rows, inputs) in enumerate(prefetched(prepare, windows)):
            stop_if_interrupted()  # Only the main thread hears of it by itself.
            found = np.asarray(_embed(self.model, self.variables, *inputs))
            if not number:
                embedding = np.zeros((len(grid.points), found.shape[1]), np.float16)
            embedding[core] = found[rows]
        return embedding


def _coarse_inputs(surveyed: Surveyed, cells: np.ndarray, turn: np.ndarray, size: int) -> Any:
    """The arguments of `cell_context` for these cells."""
    points, (feet, _, _, of_cells) = surveyed.grid.points, surveyed.pillars
    pillars = of_cells[cells]
    from_foot = (points.take(cells, axis=0) - points.take(feet[pillars], axis=0)) @ turn
    survey = Survey._make(padded(np.take(part, pillars, axis=0), size) for part in surveyed.survey)
    return survey, np.arange(size, dtype=np.int32), padded(from_foot, size)


def load_model(run: Run) -> Segmenter:
    if not isinstance(model := load_run(run), Segmenter):
        raise GaussJaxError(
            f"{run.name}: is a {run.config.task.split('_')[-1]} model, not a segmentation model"
        )
    return model
