"""Running a trained template network."""

import copy
import functools
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from gauss_jax.choices import METRES_PER_UNIT
from gauss_jax.errors import choose
from gauss_jax.geometry.points import nearest
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import is_mesh
from gauss_jax.matching.config import template_config
from gauss_jax.matching.data.collection import MIRRORS_MARK, Supervision
from gauss_jax.matching.pipeline.encoding import (
    Encoding,
    ShapeQuality,
    build_encoding,
    is_life_size,
    oriented_points,
)
from gauss_jax.matching.pipeline.network import NamedShape, Network
from gauss_jax.matching.pipeline.samples import Samples, draw_samples
from gauss_jax.matching.result import LOW_CONFIDENCE
from gauss_jax.matching.stages import Stages
from gauss_jax.matching.template import quality
from gauss_jax.matching.template.adapter import adapted, has_adapter
from gauss_jax.matching.template.contact import resolve_contacts
from gauss_jax.matching.template.model import (
    Modes,
    TemplateTransformer,
    build_model,
    principal_frame,
    read_out,
)
from gauss_jax.stages import stored_stages
from gauss_jax.training.config import completed
from gauss_jax.training.task import Variables

SURE_SPREAD = 0.12
PART_SIZES = 0.1, 1.5
UNSEEN_WEIGHT = 0.15  # Of a pass's vote on a sample that it left out, taken from the nearest.


@functools.partial(jax.jit, static_argnums=0)
def _forward(model: TemplateTransformer, variables: Variables, oriented: Any, flip: Any) -> Any:
    """The network's probabilities in one of the four principal frames."""
    with jax.default_matmul_precision("highest"):
        points, rotation = principal_frame(oriented[:, :3], flip)
        logits: Any = model.apply(variables, points, oriented[:, 3:] @ rotation)
    return jax.nn.softmax(logits)


@jax.jit
def _count(votes: Any, anchors: Any) -> tuple[Modes, Any]:
    """Each sample's modes, and how far to trust the first."""
    on_shape = votes[:, :-1] + 1e-12
    with jax.default_matmul_precision("highest"):
        modes = read_out(on_shape / on_shape.sum(-1, keepdims=True), anchors)
    belongs = on_shape.sum(-1) / votes.sum(-1)
    return modes, belongs / (1 + (modes.spread / SURE_SPREAD) ** 4)


class _Prediction(NamedTuple):
    samples: Samples
    passes: int
    votes: np.ndarray  # Probabilities summed over the passes.
    modes: Modes
    trust: np.ndarray
    covered: float  # The share of the template that it shows.

    @property
    def scale(self) -> float:
        """The length on the template of one of the file's units."""
        size = quality.stretch(
            self.samples.points, self.modes.embedding[0], self.trust, self.covered
        )[0]
        return size * self.samples.scale


class TemplateNetwork(Network):
    """The ready-to-use matcher's network with its weights."""

    reads_any_frame = True

    def __init__(self, config: ConfigDict, variables: Variables) -> None:
        self.config = config = completed(config, template_config())
        self.model, self.stages = build_model(config), stored_stages(Stages(), config.stages)
        # Worked out when first needed, and shared with copies.
        self._adapted = functools.cache(lambda: jax.device_put(adapted(variables)))
        self._reads_parts = bool(config.data.partial) or has_adapter(variables)
        self.variables = jax.device_put({"params": variables["params"]})
        self._anchors = np.asarray(variables["constants"]["anchors"])
        self._supervision = Supervision(int(variables["constants"]["supervision"]))
        self.is_for_specimens = self._supervision == Supervision.SPECIMENS
        self._mirrors = MIRRORS_MARK in variables["constants"]
        self._reference: tuple[Shape | None, Future[Encoding] | None] = None, None

    def for_scans_in(self, units: str | None) -> Network:
        if not units or self._supervision != Supervision.BODIES:
            return super().for_scans_in(units)
        choose("units", units, tuple(METRES_PER_UNIT))
        other = copy.copy(self)
        other.metres_per_unit = METRES_PER_UNIT[units]
        return other

    def encode_pairs(
        self, reference: NamedShape, others: Iterable[NamedShape]
    ) -> Iterator[tuple[Encoding, Encoding, str]]:
        with ThreadPoolExecutor(1) as pool:  # One shape alone leaves cores idle.
            known, first = self._reference
            # A folder's jobs share their reference.
            if known is not reference[0] or not first or first.result().stages != self.stages:
                self._reference = _, first = reference[0], pool.submit(self.encode, *reference)
            for shape, name in others:
                second = self.encode(shape, name, self.metres_per_unit)
                yield first.result(), second, name

    def encode(
        self, shape: Shape, name: object = "shape", metres_per_unit: float | None = None
    ) -> Encoding:
        """Read the shape as a whole one and, if it does not seem to be, as a part."""

        def merit(prediction: _Prediction) -> float:
            """Any reading at life size is better than any other."""
            is_plausible = not metres_per_unit or is_life_size(metres_per_unit / prediction.scale)
            return prediction.trust.mean() + is_plausible

        def best_of(variables: Variables, options: list[Samples]) -> _Prediction:
            return max((self._two_passes(variables, samples) for samples in options), key=merit)

        def seems_whole(prediction: _Prediction) -> bool:
            least = self.stages.partial_scans.whole_coverage
            return prediction.covered >= least and merit(prediction) > 1

        count, limbs = 2 * self.config.data.points, self.stages.far_limbs
        options = draw_samples(shape, count, name, self.stages.cleaning)
        whole = best_of(self.variables, options)
        if self.stages.partial_scans.enabled and self._reads_parts and not seems_whole(whole):
            part = whole if self._partial is self.variables else best_of(self._partial, options)
            cleaning = replace(self.stages.cleaning, debris_gap=limbs.debris_gap)
            wider = draw_samples(shape, count, name, cleaning) if limbs.enabled else options
            if not np.array_equal(wider[-1].points, options[-1].points):
                other = best_of(self._partial, wider)
                part = other if merit(other) > merit(part) - limbs.trust_slack else part
            if not seems_whole(part):
                return self._encoding(self._augmented(self._partial, part), True, metres_per_unit)
        return self._encoding(self._augmented(self.variables, whole), False, metres_per_unit)

    @property
    def _partial(self) -> Variables:
        """The weights that read partial scans."""
        return self.variables if self.config.data.partial else self._adapted()

    def _augmented(self, variables: Variables, prediction: _Prediction) -> _Prediction:
        stage = self.stages.augmentation
        for share in stage.doubtful_shares if stage.enabled else ():
            if np.mean(prediction.trust < quality.TRUSTED) > share:
                prediction = self._two_passes(variables, *prediction[:3])
        return prediction

    def _two_passes(
        self, variables: Variables, samples: Samples, passes: int = 0, votes: Any = 0
    ) -> _Prediction:
        """Each pass reads half of the samples. `votes` are those of the passes so far."""
        size, count = self.config.data.points, len(samples.points)
        oriented = np.column_stack([samples.points, samples.normals]).astype(np.float32)
        keys = oriented_points(samples.points, samples.normals)
        for number in (passes, passes + 1):
            offset = (number / 2 + number // 2 * 0.38) % 1 if count > size else 0
            rows = np.roll(((np.arange(size) + offset) * count / size).astype(int), number)
            found = _forward(self.model, variables, oriented[rows], (0, 3, 1, 2)[number % 4])
            source = nearest(keys, keys[rows])
            weights = np.where(rows[source] == np.arange(count), 1, UNSEEN_WEIGHT).astype(
                np.float32
            )
            votes = votes + weights[:, None] * np.asarray(found)[source]
        padded = votes[np.arange(count + -count % size) % count]  # Two sizes, so two compilations.
        (embedding, masses, spread), trust = jax.device_get(_count(padded, self._anchors))
        modes = Modes(embedding[:, :count], masses[:, :count], spread[:count])
        covered = quality.coverage(modes.embedding[0], trust[:count], self._anchors)
        return _Prediction(samples, passes + 2, votes, modes, trust[:count], covered)

    def _encoding(
        self, prediction: _Prediction, as_part: bool, metres_per_unit: float | None
    ) -> Encoding:
        samples, _, _, (both, masses, spread), trust, covered = prediction
        embedding, anchors = both[0], self._anchors
        size, unevenness = quality.stretch(samples.points, embedding, trust, covered)
        scale = size * samples.scale
        if as_part:  # A part's own radius says nothing of the whole's.
            samples = samples.scaled(float(np.clip(size, *PART_SIZES)))
        if self.stages.contact.enabled:
            chosen = resolve_contacts(samples.points, both, masses, self.stages.contact)
            embedding = both[chosen, np.arange(len(trust))]
        is_self_trained = self._supervision == Supervision.SELF_TRAINING
        recognised, covered = float(trust.mean()), quality.coverage(embedding, trust, anchors)
        scores = quality.scores(recognised, covered, unevenness, as_part, self.is_for_specimens)
        scores.append(
            quality.singleness(samples.points, embedding, trust) if is_self_trained else 1
        )
        stature = (metres_per_unit or scale) / scale
        scores.append(float(is_life_size(stature)))
        is_body = self._supervision == Supervision.BODIES
        subject = "a human body" if is_body else "the training shapes"
        doubts = (
            f"only {recognised:.0%} of it is recognised as part of {subject}",
            f"it covers only about {covered:.0%} of {subject}"
            + ", and this model was trained without data.partial" * (not self._reads_parts),
            f"it lacks the proportions of {subject}",
            f"several of its parts are taken for the same part of {subject}",
            f"in those units, it seems to be {stature:.2g} times life size",
        )
        doubt = next((d for d, s in zip(doubts, scores, strict=True) if s < LOW_CONFIDENCE), "")
        mirrored = self._mirrors and quality.is_mirrored(samples.points, embedding, trust)
        # True correspondences are surer than curvature is, which changes with the pose.
        found = ShapeQuality(
            confidence=min(scores),
            doubt=doubt,
            upright=quality.upright(samples.points, embedding, trust, anchors, mirrored),
            is_partial=as_part,
            uses_flow=(is_self_trained or self.is_for_specimens) and is_mesh(samples.shape),
            is_rigid=self.is_for_specimens,
            may_be_mirrored=self._mirrors,
            is_mirrored=mirrored,
            body_scale=scale if is_body else None,
        )
        return build_encoding(samples, embedding, spread, trust, found, 3, self.stages)
