"""Match shapes with a trained model of either architecture."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.local_affine import LocalAffine
from gauss_jax.geometry.points import search_tree
from gauss_jax.geometry.shape import Shape, checked_shape
from gauss_jax.io.shapes import read_shape
from gauss_jax.matching.config import GENERATED_BODIES
from gauss_jax.matching.encoding import Encoding
from gauss_jax.matching.pair_inference import PairNetwork
from gauss_jax.matching.refinement import PLACE_WEIGHT, deform
from gauss_jax.matching.result import LOW_CONFIDENCE, Match
from gauss_jax.matching.template_inference import TemplateNetwork
from gauss_jax.training.runs import Run, as_model

Network = PairNetwork | TemplateNetwork
Model = str | os.PathLike[str] | Network
EXACT_SEARCH_POINTS = 30_000
HALF_CONFIDENCE_DOUBT = 0.16


def load_model(run: Run) -> Network:
    if run.config.task == "segmentation":
        raise GaussJaxError(f"{run.name}: is a segmentation model, not a matching model")
    if run.config.task == "pair_matching":
        return PairNetwork(run.config, run.variables)
    return TemplateNetwork(run.config, run.variables, run.data_name == GENERATED_BODIES)


def match(a: Any, b: Any, model: Model = "human", *, refine: bool = True) -> Match:
    """Dense correspondences, both ways, between two shapes in any pose, frame and units.

    Each shape is an (n, 3) array, a (vertices, faces) tuple or a path. `model` is "human", a run
    folder, an exported `.npz` or the result of `gauss_jax.load`.
    """
    (result,) = match_many(a, [b], model, refine=refine)
    return result


def match_many(
    reference: Any, others: Iterable[Any], model: Model = "human", *, refine: bool = True
) -> Iterator[Match]:
    """`match(reference, other)` for each of `others`, with the reference encoded only once."""
    model = as_model(model, load_model)
    if not isinstance(model, Network):
        raise GaussJaxError(f"model: is a {type(model).__name__}, not a matching model")
    a, a_name = _as_shape(reference, "A")
    shapes = (_as_shape(other, "B") for other in others)
    if isinstance(model, PairNetwork):  # This network sees both shapes at once.
        for b, b_name in shapes:
            yield match_encodings(
                *model.encode_pair(a, b, (a_name, b_name)), refine, (a_name, b_name)
            )
        return
    with ThreadPoolExecutor(1) as pool:  # One shape alone leaves cores idle.
        encoded_a = pool.submit(model.encode, a, a_name)
        for b, b_name in shapes:
            encoded_b = model.encode(b, b_name)
            yield match_encodings(encoded_a.result(), encoded_b, refine, (a_name, b_name))


def _as_shape(source: Any, name: str) -> tuple[Shape, str]:
    if isinstance(source, str | os.PathLike):
        return read_shape(source), str(source)
    vertices, faces = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
    return checked_shape(vertices, faces, name), name


def match_encodings(
    a: Encoding, b: Encoding, refine: bool, names: tuple[str, str] = ("A", "B")
) -> Match:
    a_field, b_field = deform(a, b, refine)
    a_own, a_moved, a_places = _vertex_fields(a, a_field)
    b_own, b_moved, b_places = _vertex_fields(b, b_field)
    if refine:  # The first three channels of a place are enough to keep touching parts apart.
        a_keys = np.column_stack([a_own, a_moved, PLACE_WEIGHT * a_places[:, :3]])
        b_keys = np.column_stack([b_moved, b_own, PLACE_WEIGHT * b_places[:, :3]])
    else:
        a_keys, b_keys = a_places, b_places
    a_misfit, a_to_b = _nearest(a_keys, b_keys)
    b_misfit, b_to_a = _nearest(b_keys, a_keys)

    confidence_a = _confidence(a, b, a_to_b, a_misfit, a_places - b_places[a_to_b])
    confidence_b = _confidence(b, a, b_to_a, b_misfit, b_places - a_places[b_to_a])
    warnings = [
        f"{name}: {side.doubt}"
        for name, side in zip(names, (a, b), strict=True)
        if side.confidence < LOW_CONFIDENCE
    ]
    typical = float(min(np.quantile(confidence_a, 0.75), np.quantile(confidence_b, 0.75)))
    overall = min(a.confidence, b.confidence, typical)
    ceiling = overall if overall < LOW_CONFIDENCE else 1.0
    if typical < LOW_CONFIDENCE and not warnings:
        warnings = ["the model is unsure of most points"]
    return Match(
        a=a.samples.shape,
        b=b.samples.shape,
        a_to_b=a_to_b,
        b_to_a=b_to_a,
        confidence_a=ceiling * confidence_a,
        confidence_b=ceiling * confidence_b,
        a_on_b=a_moved.astype(np.float64) / b.samples.scale + b.samples.centre,
        b_on_a=b_moved.astype(np.float64) / a.samples.scale + a.samples.centre,
        confidence=overall,
        warnings=tuple(warnings),
    )


def _vertex_fields(side: Encoding, moved: LocalAffine) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each vertex's standard position, its position on the other shape, and its place."""
    vertices = side.samples.standard_vertices()
    return vertices, moved.at(vertices, side.owners), side.places.at(vertices, side.owners)


def _nearest(queries: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # On a dense scan an exact search would sift thousands of points that are equally good.
    slack = 0 if len(keys) < EXACT_SEARCH_POINTS else 3
    return search_tree(keys).query(queries, eps=slack, workers=-1 if len(queries) > 3000 else 1)


def _confidence(
    source: Encoding,
    target: Encoding,
    matches: np.ndarray,
    misfit: np.ndarray,
    place_gaps: np.ndarray,
) -> np.ndarray:
    """Falls with the network's spread at both ends, and with how badly the two ends fit."""
    spread = np.square(source.spread[source.owners]) + np.square(
        target.spread[target.owners[matches]]
    )
    doubt = spread / 2 + np.square(misfit) + np.einsum("ij,ij->i", place_gaps, place_gaps)
    trust = np.sqrt(source.trust[source.owners] * target.trust[target.owners[matches]])
    return (trust / (1 + (doubt / HALF_CONFIDENCE_DOUBT**2) ** 2)).astype(np.float32)
