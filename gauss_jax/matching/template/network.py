"""Running a trained template network."""

import functools
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from gauss_jax.geometry.points import nearest
from gauss_jax.geometry.shape import Shape
from gauss_jax.matching.config import template_config
from gauss_jax.matching.data.collection import GENERATED_BODIES, RANDOM_POSES
from gauss_jax.matching.pipeline.encoding import Encoding, Verdict, build_encoding, oriented_points
from gauss_jax.matching.pipeline.network import NamedShape, Network
from gauss_jax.matching.pipeline.samples import Samples, draw_samples, is_mesh
from gauss_jax.matching.result import LOW_CONFIDENCE
from gauss_jax.matching.template import verdict
from gauss_jax.matching.template.adapter import adapted, has_adapter
from gauss_jax.matching.template.contact import choose_places
from gauss_jax.matching.template.model import (
    Placement,
    TemplateTransformer,
    build_model,
    principal_frame,
    read_out,
)
from gauss_jax.training.config import completed
from gauss_jax.training.task import Variables

SURE_SPREAD = 0.12
# After two, four and six views: the share of doubtful samples that calls for more views.
DOUBT_FOR_MORE_VIEWS = (0.015, 0.1, 0.1)
WHOLE = 0.97  # The share of the template that a whole shape covers.
# A view may hide a limb but for its hand or foot, which then lies as far off as debris does.
HIDDEN_GAP, TRUST_SLACK = 1.6, 0.03
PART_SIZES = 0.1, 1.5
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
        self.model = build_model(config)
        self._stored = variables
        self._reads_parts = bool(config.data.partial) or has_adapter(variables)
        self.variables = jax.device_put({"params": variables["params"]})
        self._anchors = np.asarray(variables["constants"]["anchors"])
        self._reference: tuple[NamedShape | None, Future[Encoding] | None] = None, None
        # True correspondences are surer than curvature is, which changes with the pose.
        self._taught_itself = data_name.startswith(RANDOM_POSES)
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
        """Read the shape as a whole one and, if it does not seem to be, as a part."""
        options = draw_samples(shape, 2 * self.config.data.points, name)
        reading = self._glance(self.variables, options)
        if self._reads_parts and self._coverage(reading) < WHOLE:
            is_same = self._partial is self.variables
            part = reading if is_same else self._glance(self._partial, options)
            wider = draw_samples(shape, 2 * self.config.data.points, name, HIDDEN_GAP)
            if not np.array_equal(wider[-1].points, options[-1].points):
                other = self._glance(self._partial, wider)
                part = other if other.trust.mean() > part.trust.mean() - TRUST_SLACK else part
            if self._coverage(part) < WHOLE:
                return self._encoding(self._studied(self._partial, part), as_part=True)
        return self._encoding(self._studied(self.variables, reading), as_part=False)

    @functools.cached_property
    def _partial(self) -> Variables:
        """The weights that read partial scans."""
        return self.variables if self.config.data.partial else jax.device_put(adapted(self._stored))

    def _glance(self, variables: Variables, options: list[Samples]) -> _Reading:
        readings = (self._look_twice(variables, samples) for samples in options)
        return max(readings, key=lambda reading: reading.trust.mean())

    def _studied(self, variables: Variables, reading: _Reading) -> _Reading:
        """Look in more frames while many of the points are in doubt."""
        for share in DOUBT_FOR_MORE_VIEWS:
            if np.mean(reading.trust < verdict.TRUSTED) > share:
                reading = self._look_twice(variables, *reading[:3])
        return reading

    def _look_twice(
        self, variables: Variables, samples: Samples, views: int = 0, votes: Any = 0
    ) -> _Reading:
        size, count = self.config.data.points, len(samples.points)
        oriented = np.column_stack([samples.points, samples.normals]).astype(np.float32)
        keys = oriented_points(samples.points, samples.normals)
        for view in (views, views + 1):
            offset = (view / 2 + view // 2 * 0.38) % 1 if count > size else 0
            rows = np.roll(((np.arange(size) + offset) * count / size).astype(int), view)
            found = _view(self.model, variables, oriented[rows], (0, 3, 1, 2)[view % 4])
            source = nearest(keys, keys[rows])
            weights = np.where(rows[source] == np.arange(count), 1, UNSEEN_WEIGHT).astype(
                np.float32
            )
            votes = votes + weights[:, None] * np.asarray(found)[source]
        padded = votes[np.arange(count + -count % size) % count]  # Two sizes, so two compilations.
        (places, masses, spread), trust = jax.device_get(_count(padded, self._anchors))
        placement = places[:, :count], masses[:, :count], spread[:count]
        return _Reading(samples, views + 2, votes, placement, trust[:count])

    def _coverage(self, reading: _Reading) -> float:
        return verdict.coverage(reading.placement[0][0], reading.trust, self._anchors)

    def _encoding(self, reading: _Reading, as_part: bool) -> Encoding:
        samples, _, _, (both, masses, spread), trust = reading
        size, unevenness = verdict.stretch(samples.points, both[0], trust)
        if as_part:  # A part's own radius says nothing of the whole's.
            samples = samples.scaled(float(np.clip(size, *PART_SIZES)))
        places = both[choose_places(samples.points, both, masses), np.arange(len(trust))]
        recognised, covered = float(trust.mean()), verdict.coverage(places, trust, self._anchors)
        scores = verdict.scores(recognised, covered, unevenness, as_part)
        scores.append(
            verdict.singleness(samples.points, places, trust) if self._taught_itself else 1
        )
        doubts = (
            f"only {recognised:.0%} of it is recognised as part {self._subject}",
            f"it covers only about {covered:.0%} {self._subject}"
            + ", and this model was trained without data.partial" * (not self._reads_parts),
            f"it lacks the proportions {self._subject}",
            f"several of its parts are taken for the same part {self._subject}",
        )
        doubt = next((d for d, s in zip(doubts, scores, strict=True) if s < LOW_CONFIDENCE), "")
        turn = verdict.upright(samples.points, places, trust, self._anchors)
        found = Verdict(
            min(scores), doubt, turn, as_part, self._taught_itself and is_mesh(samples.shape)
        )
        return build_encoding(samples, places, spread, trust, found, key_channels=3)
