"""Match shapes with a trained model of either architecture."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.shape import Shape, checked_shape
from gauss_jax.io.shapes import read_shape
from gauss_jax.matching.paper.network import PairNetwork
from gauss_jax.matching.pipeline.network import Network
from gauss_jax.matching.result import Match
from gauss_jax.matching.template.network import TemplateNetwork
from gauss_jax.training.runs import Run, as_model

Model = str | os.PathLike[str] | Network
NETWORKS: dict[str, Callable[[Run], Network]] = {
    "pair_matching": lambda run: PairNetwork(run.config, run.variables),
    "template_matching": lambda run: TemplateNetwork(run.config, run.variables, run.data_name),
}


def load_model(run: Run) -> Network:
    if run.config.task not in NETWORKS:
        raise GaussJaxError(f"{run.name}: is a {run.config.task} model, not a matching model")
    return NETWORKS[run.config.task](run)


def match(
    a: Any, b: Any, model: Model = "human", *, refine: bool = True, columns: str | None = None
) -> Match:
    """Dense correspondences, both ways, between two shapes in any pose, frame and units.

    Each shape is an (n, 3) array, a (vertices, faces) tuple, a mesh object or a path. `model` is
    "human", a run folder, an exported `.npz` or the result of `gauss_jax.load`. `columns` names
    x, y and z in text files, as "X,Y,Z".
    """
    (result,) = match_many(a, [b], model, refine=refine, columns=columns)
    return result


def match_many(
    reference: Any,
    others: Iterable[Any],
    model: Model = "human",
    *,
    refine: bool = True,
    columns: str | None = None,
) -> Iterator[Match]:
    """`match(reference, other)` for each of `others`, with the reference encoded only once."""
    model = as_model(model, load_model)
    if not isinstance(model, Network):
        raise GaussJaxError(f"model: is a {type(model).__name__}, not a matching model")
    shapes = (_as_shape(other, "B", columns) for other in others)
    yield from model.match_many(_as_shape(reference, "A", columns), shapes, refine)


def _as_shape(source: Any, name: str, columns: str | None) -> tuple[Shape, str]:
    if isinstance(source, str | os.PathLike):
        return read_shape(source, columns), str(source)
    if hasattr(source, "vertices"):  # Such as a trimesh.Trimesh.
        source = source.vertices, getattr(source, "faces", None)
    vertices, faces = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
    return checked_shape(vertices, faces, name), name
