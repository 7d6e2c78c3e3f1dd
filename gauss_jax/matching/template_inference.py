"""Running a trained template network."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict
from scipy.spatial import KDTree

from gauss_jax.geometry.points import nearest
from gauss_jax.geometry.shape import Shape
from gauss_jax.matching.encoding import Encoding, build_encoding
from gauss_jax.matching.samples import Samples, draw_samples
from gauss_jax.matching.template_model import (
    Placement,
    TemplateTransformer,
    principal_frame,
    read_out,
)
from gauss_jax.training.task import Variables

FEWEST_VIEWS, MOST_VIEWS = 2, 8
DISAGREEMENT = 0.15  # Two views that place a point further apart than this disagree on it.
SURE_SPREAD = 0.12


@functools.partial(jax.jit, static_argnums=0)
def _place(
    model: TemplateTransformer, variables: Variables, points: Any, normals: Any, flip: Any
) -> Placement:
    with jax.default_matmul_precision("highest"):
        points, rotation = principal_frame(points, flip)
        logits: Any = model.apply(variables, points, normals @ rotation)
        return read_out(logits, variables["constants"]["anchors"])


class _Views(NamedTuple):
    """Several runs of the network on one set of samples; arrays are (views, samples, ...)."""

    samples: Samples
    places: np.ndarray
    spread: np.ndarray
    stray: np.ndarray
    was_seen: np.ndarray  # Samples that a view left out carry their nearest neighbour's result.

    def agreement(self) -> np.ndarray:
        """(views, views, samples)."""
        return np.linalg.norm(self.places[:, None] - self.places, axis=-1) < DISAGREEMENT

    def sureness(self) -> np.ndarray:
        return (1 - self.stray) / (1 + (self.spread / SURE_SPREAD) ** 4)


class TemplateNetwork:
    """The ready-to-use matcher's network with its weights."""

    def __init__(self, config: ConfigDict, variables: Variables) -> None:
        self.config = config
        self.model = TemplateTransformer(**config.model.to_dict())
        self.variables = jax.device_put(variables)
        self._anchors = np.asarray(variables["constants"]["anchors"])
        self._subject = (
            "of the training shapes" if config.data.source == "folder" else "of a human body"
        )

    def encode(self, shape: Shape, name: object = "shape") -> Encoding:
        """Look at the shape in two frames, and in more if those two disagree."""
        options = draw_samples(shape, 2 * self.config.data.points, name)
        views = max(
            (self._look(samples, None) for samples in options), key=lambda v: v.sureness().mean()
        )
        while views.agreement().mean() < 0.992 and len(views.places) < MOST_VIEWS:
            views = self._look(views.samples, views)

        # Each sample takes the mean of the views that agree with its best supported one.
        sureness, agreement = views.sureness() + 1e-6, views.agreement()
        support = (agreement * sureness).sum(1)
        leader = (support + 2 * support.mean(1, keepdims=True)).argmax(0)
        agrees = np.take_along_axis(agreement, leader[None, None], 0)[0]
        weights = agrees * sureness * np.where(views.was_seen, 1, 1e-2)
        weights /= weights.sum(0)
        places = (weights[..., None] * views.places).sum(0)
        trust = (weights * sureness).sum(0) * agrees.mean(0)
        spread = (weights * views.spread).sum(0) + DISAGREEMENT * (1 - agrees.mean(0))
        return build_encoding(views.samples, places, spread, trust, *self._judge(places, trust))

    def _look(self, samples: Samples, earlier: _Views | None) -> _Views:
        size, count, views = self.config.data.points, len(samples.points), []
        first = 0 if earlier is None else len(earlier.places)
        for view in range(first, first + FEWEST_VIEWS):
            rows = ((np.arange(size) + (view / 2 + view // 2 * 0.38) % 1) * count / size).astype(
                int
            )
            rows = np.roll(rows if count > size else np.arange(size) * count // size, view)
            inputs = (
                samples.points[rows].astype(np.float32),
                samples.normals[rows].astype(np.float32),
            )
            placement = _place(self.model, self.variables, *inputs, (0, 3, 1, 2)[view % 4])
            oriented = np.column_stack([samples.points, 0.025 * samples.normals])
            source = nearest(oriented, oriented[rows])
            views.append(
                [
                    *(np.asarray(array)[source] for array in placement),
                    np.isin(np.arange(count), rows),
                ]
            )
        arrays = [np.stack(array) for array in zip(*views, strict=True)]
        if earlier is not None:
            arrays = [np.concatenate(both) for both in zip(earlier[1:], arrays, strict=True)]
        return _Views(samples, *arrays)

    def _judge(self, places: np.ndarray, trust: np.ndarray) -> tuple[float, str]:
        recognised = float(trust.mean())
        if recognised < 0.5:
            return (
                recognised * 0.8,
                f"only {recognised:.0%} of it is recognised as part {self._subject}",
            )
        covered = np.mean(KDTree(places[trust > 0.3]).query(self._anchors)[0] < 0.11)
        confidence = min(recognised, float(np.interp(covered, (0.6, 1), (0, 1))))
        return confidence, f"it covers only about {covered:.0%} {self._subject}"
