"""Running a trained template network."""

import functools
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict
from scipy.spatial import KDTree

from gauss_jax.geometry.points import nearest
from gauss_jax.geometry.shape import Shape
from gauss_jax.matching.config import template_config
from gauss_jax.matching.data.collection import GENERATED_BODIES
from gauss_jax.matching.pipeline.encoding import Encoding, build_encoding, oriented_points
from gauss_jax.matching.pipeline.network import NamedShape, Network
from gauss_jax.matching.pipeline.samples import Samples, draw_samples
from gauss_jax.matching.template.contact import choose_places
from gauss_jax.matching.template.model import (
    Placement,
    TemplateTransformer,
    principal_frame,
    read_out,
)
from gauss_jax.training.config import completed
from gauss_jax.training.task import Variables

SURE_SPREAD = 0.12
# After two, four and six views: the share of doubtful samples that calls for more views.
DOUBT_FOR_MORE_VIEWS = (0.015, 0.1, 0.1)
UNSEEN_WEIGHT = 0.15  # Of a view's opinion on a sample that it left out, taken from the nearest.


@functools.partial(jax.jit, static_argnums=0)
def _view(model: TemplateTransformer, variables: Variables, oriented: Any, flip: Any) -> Any:
    """The network's probabilities in one of the four principal frames."""
    with jax.default_matmul_precision("highest"):
        points, rotation = principal_frame(oriented[:, :3], flip)
        logits: Any = model.apply(variables, points, oriented[:, 3:] @ rotation)
    return jax.nn.softmax(logits)


@jax.jit
def _count(votes: Any, anchors: Any) -> tuple[Placement, Any]:
    """Each sample's places, and how far to trust the first."""
    on_shape = votes[:, :-1] + 1e-12
    with jax.default_matmul_precision("highest"):
        placement = read_out(on_shape / on_shape.sum(-1, keepdims=True), anchors)
    belongs = on_shape.sum(-1) / votes.sum(-1)
    return placement, belongs / (1 + (placement.spread / SURE_SPREAD) ** 4)


class _Reading(NamedTuple):
    samples: Samples
    views: int
    votes: np.ndarray  # Probabilities summed over the views.
    placement: Any
    trust: np.ndarray


class TemplateNetwork(Network):
    """The ready-to-use matcher's network with its weights."""

    reads_any_frame = True

    def __init__(self, config: ConfigDict, variables: Variables, data_name: str) -> None:
        self.config = config = completed(config, template_config())
        self.model = TemplateTransformer(**config.model.to_dict())
        self.variables = jax.device_put(variables)
        self._anchors = np.asarray(variables["constants"]["anchors"])
        self._reference: tuple[NamedShape | None, Future[Encoding] | None] = None, None
        self._subject = (
            "of a human body" if data_name == GENERATED_BODIES else "of the training shapes"
        )

    def encode_pairs(
        self, reference: NamedShape, others: Iterable[NamedShape]
    ) -> Iterator[tuple[Encoding, Encoding, str]]:
        with ThreadPoolExecutor(1) as pool:  # One shape alone leaves cores idle.
            known, first = self._reference
            if known is not reference or first is None:  # A folder's jobs share their reference.
                self._reference = _, first = reference, pool.submit(self.encode, *reference)
            for shape, name in others:
                second = self.encode(shape, name)
                yield first.result(), second, name

    def encode(self, shape: Shape, name: object = "shape") -> Encoding:
        """Look at the shape in two frames, and in more while many of its points are in doubt."""
        options = draw_samples(shape, 2 * self.config.data.points, name)
        reading = max(map(self._look_twice, options), key=lambda option: option.trust.mean())
        for share in DOUBT_FOR_MORE_VIEWS:
            if np.mean(reading.trust < 0.3) > share:
                reading = self._look_twice(*reading[:3])
        samples, _, _, (both, masses, spread), trust = reading
        places = both[choose_places(samples.points, both, masses), np.arange(len(trust))]
        return build_encoding(samples, places, spread, trust, *self._judge(places, trust))

    def _look_twice(self, samples: Samples, views: int = 0, votes: Any = 0) -> _Reading:
        size, count = self.config.data.points, len(samples.points)
        oriented = np.column_stack([samples.points, samples.normals]).astype(np.float32)
        keys = oriented_points(samples.points, samples.normals)
        for view in (views, views + 1):
            offset = (view / 2 + view // 2 * 0.38) % 1 if count > size else 0
            rows = np.roll(((np.arange(size) + offset) * count / size).astype(int), view)
            found = _view(self.model, self.variables, oriented[rows], (0, 3, 1, 2)[view % 4])
            source = nearest(keys, keys[rows])
            weights = np.where(rows[source] == np.arange(count), 1, UNSEEN_WEIGHT).astype(
                np.float32
            )
            votes = votes + weights[:, None] * np.asarray(found)[source]
        padded = votes[np.arange(count + -count % size) % count]  # Two sizes, so two compilations.
        (places, masses, spread), trust = jax.device_get(_count(padded, self._anchors))
        placement = places[:, :count], masses[:, :count], spread[:count]
        return _Reading(samples, views + 2, votes, placement, trust[:count])

    def _judge(self, places: np.ndarray, trust: np.ndarray) -> tuple[float, str]:
        recognised = float(trust.mean())
        if recognised < 0.5:
            return (
                recognised * 0.8,
                f"only {recognised:.0%} of it is recognised as part {self._subject}",
            )
        covered = np.mean(KDTree(places[trust > 0.3]).query(self._anchors)[0] < 0.11)
        confidence = min(recognised, float(np.interp(covered, (0.8, 1), (0, 1))))
        return confidence, f"it covers only about {covered:.0%} {self._subject}"
