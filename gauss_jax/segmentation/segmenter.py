"""Label every raw point of a cloud, region by region."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.points import turn_about_z
from gauss_jax.interrupts import stop_if_interrupted
from gauss_jax.io import asprs
from gauss_jax.io.cloud import UNLABELLED, Points
from gauss_jax.prefetch import prefetched
from gauss_jax.segmentation.data.scheme import ClassScheme
from gauss_jax.segmentation.known_ground import KeptGround, demote_added_ground
from gauss_jax.segmentation.model import build_network
from gauss_jax.segmentation.paper.model import SegmentationNetwork
from gauss_jax.segmentation.stages import Stages
from gauss_jax.segmentation.tiling.grid import Grid, cell_features, subsample
from gauss_jax.segmentation.tiling.pyramid import build_pyramid, centred, padded, point_details
from gauss_jax.segmentation.tiling.regions import Region, split_regions
from gauss_jax.segmentation.tiling.settings import FIXED_PER_METRE, Tiling
from gauss_jax.segmentation.tiling.windows import CORE_SHARE, cover, window_size
from gauss_jax.segmentation.vegetation import divide_vegetation
from gauss_jax.stages import stored_stages
from gauss_jax.training.definition import load_run
from gauss_jax.training.runs import Run
from gauss_jax.training.task import Variables

RAW_BLOCK = 16_384
LIGHT_REGION = 5_000_000  # Points.
VOTED_POINTS, MOST_VOTES = 1_000_000, 4  # By default a small cloud gets the time of a larger one.
GOLDEN_ANGLE = 2.399963

Context = Callable[[np.ndarray, int], Any]  # From cells and a padded size to further inputs.


class Labelling(NamedTuple):
    labels: np.ndarray  # Class codes; UNLABELLED for points that were flagged as noise.
    confidence: np.ndarray  # The probability of that class; for vegetation by height, of any.


@functools.partial(jax.jit, static_argnums=0)
def _embedded(model: Any, variables: Any, features: Any, levels: Any, context: Any) -> Any:
    method, more = ("embed_in_context", context) if context else ("embed", (False,))
    with jax.default_matmul_precision("highest"):
        return model.apply(variables, features, levels, *more, method=method).astype(jnp.float16)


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


def default_votes(count: int) -> int:
    return int(np.clip(VOTED_POINTS // max(count, 1), 1, MOST_VOTES))


class Segmenter:
    """A trained segmentation model."""

    network_type: type[SegmentationNetwork] = SegmentationNetwork
    core_share = CORE_SHARE

    def __init__(self, config: ConfigDict, variables: Variables) -> None:
        self.config, self.variables = config, jax.device_put(variables)
        self.scheme = ClassScheme.of(config.data, variables["constants"]["codes"])
        self.codes, self.tiling = self.scheme.codes, Tiling.of(config.data)
        self.model = build_network(config, self.network_type, len(self.codes))
        self.stages = stored_stages(Stages(), config.stages)
        self._together = self.scheme.linked(config.data.groups)
        self._counted = self.scheme.linked([asprs.VEGETATION] * config.data.vegetation_by_height)

    @property
    def own_codes(self) -> list[int]:
        """Those that it may replace in a file."""
        return [*self.scheme.names]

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
        with split_regions(reading, self.tiling, name) as (regions, count):
            turns = [turn_about_z(GOLDEN_ANGLE * k) for k in range(votes or default_votes(count))]
            code_type = np.int16 if self.codes.max() < 2**15 else np.int32
            result = Labelling(np.full(count, UNLABELLED, code_type), np.zeros(count, np.float16))
            work = functools.partial(self._label_region, turns, keeps_ground, result)
            done = _each_region(work, regions)
            list(
                tqdm(done, "Labelling", len(regions), False, unit="region", delay=3, disable=quiet)
            )
            if keeps_ground and self.stages.known_ground.is_complete:
                for region in regions:
                    demote_added_ground(result.labels, region)
            self._finish(regions, result)
        return result

    def _label_region(
        self, turns: list[np.ndarray], keeps_ground: bool, result: Labelling, region: Region
    ) -> None:
        grid = subsample(region, self.tiling)
        embeddings, rows = self._embed(grid, region, turns), np.arange(len(grid.keys))
        for block, _, found in self._classify(region, grid, embeddings, turns, keeps_ground, rows):
            result.labels[block["index"]], result.confidence[block["index"]] = found

    def _finish(self, regions: list[Region], result: Labelling) -> None:
        """Once every region has its labels."""
        if self.config.data.vegetation_by_height:
            list(_each_region(functools.partial(divide_vegetation, result.labels), regions))

    def _classify(
        self,
        region: Region,
        grid: Grid,
        embeddings: list[np.ndarray],
        turns: list[np.ndarray],
        keeps_ground: bool,
        rows: np.ndarray,
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Labelling]]:
        """Blocks of the core's points, their cells and their labels. `rows` gives each cell's row
        of the embeddings."""
        data, stage = self.config.data, self.stages.known_ground
        known = KeptGround(region, stage) if keeps_ground and stage.enabled else None
        cores = (chunk.compress(chunk["is_core"]) for chunk in region.chunks())
        for block in (c[k : k + RAW_BLOCK] for c in cores for k in range(0, len(c), RAW_BLOCK)):
            cells, votes = grid.cells_of(block), []
            offsets = grid.offsets(block, cells)
            for embedding, turn in zip(embeddings, turns, strict=True):
                turned = offsets @ turn if data.rotate else offsets
                details = point_details(turned, block["attributes"], data.grid)
                own = embedding.take(rows[cells], axis=0)
                votes.append((padded(own, RAW_BLOCK), padded(details, RAW_BLOCK)))
            allowed = np.ones((RAW_BLOCK, len(self.codes)), bool)
            if known:
                allowed[: len(block)] = known.allowed(block, self.codes)
            found = _decide(
                self.model, self.variables, votes, allowed, self._together, self._counted
            )
            best, confidence = (np.asarray(part)[: len(block)] for part in found)
            is_kept = keeps_ground & (block["label"] == asprs.GROUND)
            labels = np.where(is_kept, asprs.GROUND, self.codes[best])
            yield block, cells, Labelling(labels, np.where(is_kept, 1, confidence))

    def _embed(
        self, grid: Grid, region: Region, turns: list[np.ndarray], contexts: Sequence[Context] = ()
    ) -> list[np.ndarray]:
        """Each vote cuts other windows, and turns them too if training turned its crops."""
        data, features = self.config.data, cell_features(grid, self.tiling)
        size = window_size(len(grid.points), data.crop_points, data.window_crops)
        origin = region.origin + grid.corner / FIXED_PER_METRE
        # A region's own cells may all be noise. One window still tells the embedding's width.
        wanted = grid.is_core if grid.is_core.any() else np.arange(len(grid.points)) == 0

        def prepare(vote: int, window: tuple[np.ndarray, np.ndarray]) -> tuple[Any, ...]:
            members = np.concatenate(window)
            order = self._shuffled(grid, members, vote)
            points = grid.points.take(cells := members[order], axis=0)
            points = centred(points, points.mean(0, np.float64), origin, data.centring)
            points = points @ turns[vote] if data.rotate else points
            levels = build_pyramid(points, size, self.config.model)
            context = contexts[vote](cells, size) if contexts else None
            inputs = padded(features.take(cells, axis=0), size), levels, context
            return window[0], np.argsort(order)[: len(window[0])], inputs

        embeddings: list[np.ndarray] = []
        for vote, turn in enumerate(turns):
            positions = (grid.points @ turn)[:, : 2 if data.columns else 3]
            windows = cover(positions, wanted, size, self.core_share)
            for core, rows, inputs in prefetched(functools.partial(prepare, vote), windows):
                stop_if_interrupted()  # Only the main thread hears of it by itself.
                found = np.asarray(_embedded(self.model, self.variables, *inputs))
                if len(embeddings) == vote:
                    embeddings.append(np.zeros((len(grid.points), found.shape[1]), np.float16))
                embeddings[vote][core] = found[rows]
        return embeddings

    def _shuffled(self, grid: Grid, cells: np.ndarray, vote: int) -> np.ndarray:
        return np.random.default_rng(vote).permutation(len(cells))


def _each_region(work: Callable[[Region], None], regions: list[Region]) -> Iterator[None]:
    """Two at a time if memory allows, so that one's NumPy work overlaps the other's network."""
    is_light = all(region.point_count < LIGHT_REGION for region in regions)
    return prefetched(work, regions, 1 + is_light)


def load_model(run: Run) -> Segmenter:
    if not isinstance(model := load_run(run), Segmenter):
        raise GaussJaxError(
            f"{run.name}: is a {run.config.task.split('_')[-1]} model, not a segmentation model"
        )
    return model
