"""Match and register shapes with a trained model of either architecture."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.shape import Shape, checked_points, checked_shape, finite_part
from gauss_jax.io.output import staged_folder
from gauss_jax.io.shapes import ShapeFile, read_shape
from gauss_jax.matching.config import template_config
from gauss_jax.matching.pipeline.network import Network
from gauss_jax.matching.registration.landmarks import checked_pairs, nearest_to_landmarks
from gauss_jax.matching.registration.placement import Anchors, Placement, place
from gauss_jax.matching.registration.registering import check_template, register_shapes
from gauss_jax.matching.registration.result import Fit
from gauss_jax.matching.result import Match
from gauss_jax.training.definition import load_run
from gauss_jax.training.runs import Run, as_model
lazy from gauss_jax.matching.evaluation.report import evaluate
lazy from gauss_jax.viz.report import Report

log = logging.getLogger(__name__)

UNSEEN_GREY = 128
Model = str | os.PathLike[str] | Network


def load_model(run: Run) -> Network:
    if not isinstance(network := load_run(run), Network):
        raise GaussJaxError(f"{run.name}: is a {run.config.task} model, not a matching model")
    return network


def match(
    a: Any,
    b: Any,
    model: Model = "human",
    *,
    refine: bool = True,
    columns: str | None = None,
    units: str | None = None,
) -> Match:
    """Dense correspondences, both ways, between two shapes in any pose, frame and units.

    Each shape is an (n, 3) array, a (vertices, faces) tuple, a mesh object or a path. `model` is
    "human", a run folder, an exported `.npz` or a `Network`, as `gauss_jax.load` gives. `columns`
    names x, y and z in text files, as "X,Y,Z". `units` are those of `b`, such as "mm", if it is a
    person: it is then read at life size.
    """
    (result,) = match_many(a, [b], model, refine=refine, columns=columns, units=units)
    return result


def match_many(
    reference: Any,
    others: Iterable[Any],
    model: Model = "human",
    *,
    refine: bool = True,
    columns: str | None = None,
    units: str | None = None,
) -> Iterator[Match]:
    """`match(reference, other)` for each of `others`, with the reference encoded only once."""
    network = _as_network(model, units)
    shapes = (_as_shape(other, "B", columns) for other in others)
    yield from network.match_many(_as_shape(reference, "A", columns), shapes, refine)


def register(
    template: Any,
    scan: Any,
    model: Model = "human",
    *,
    landmarks: Mapping[int, Any] | None = None,
    previous: Fit | np.ndarray | None = None,
    columns: str | None = None,
    units: str | None = None,
) -> Fit:
    """Fit a mesh onto a mesh or a cloud, whole or partial. The arguments are those of `match`.

    `landmarks` gives vertices of the template their positions in the scan's frame. `previous` is
    the fit of the frame before, or its vertices, with which this one is blended against jitter.
    """
    network = _as_network(model, units)
    first = _as_shape(template, "the template", columns)
    file = ShapeFile(scan, columns, True) if isinstance(scan, str | os.PathLike) else None
    named = first, (file.shape, str(scan)) if file else _as_shape(scan, "the scan", columns)
    pairs = checked_pairs(landmarks, named[0][0], named[1][0]) if landmarks else None
    if previous is not None:
        previous = checked_points(getattr(previous, "vertices", previous), "previous", True)
        if previous.shape != named[0][0].vertices.shape:
            raise GaussJaxError(f"previous: has {len(previous)} vertices, unlike the template")
    fit = register_shapes(network, *named, pairs, previous)
    return coloured(fit, file) if file else fit


def place_landmarks(
    templates: Iterable[tuple[Any, Any]],
    scan: Any,
    model: Model = "human",
    *,
    columns: str | None = None,
    units: str | None = None,
) -> Placement:
    """Landmarks on a scan, from one or more templates. Each is a mesh and its (n, 3) landmarks, in
    the same order; a row of NaN is one that was never placed."""
    network, named = _as_network(model, units), _as_shape(scan, "the scan", columns)
    meshes, anchors = [], []
    for source, given in templates:
        check_template(*(mesh := _as_shape(source, "the template", None)))
        positions = checked_points(given, "landmarks", allow_missing=True)
        placed = positions[np.isfinite(positions[:, 0])]
        nearest_to_landmarks(placed, finite_part(mesh[0])[0].vertices, "landmarks", mesh[1])
        anchors.append(Anchors.on(mesh[0], positions))
        meshes.append(mesh)
    if len({len(own.corners) for own in anchors}) != 1:
        raise GaussJaxError("templates: one or more are needed, with equally many landmarks")
    return place(anchors, [register_shapes(network, mesh, named) for mesh in meshes])


def evaluate_network(network: Network, data: str, out: str | os.PathLike[str]) -> Report:
    """`gauss_jax.evaluate`, for a matcher that is not a run."""
    run = Run(template_config(), {}, 0, "data of its own", type(network).__name__)
    with staged_folder(Path(out)) as scratch:
        report = evaluate(network, run, data, None, scratch)
        report.data["data_path"] = str(Path(data).resolve())
        report.save(scratch / "evaluation")
    return report


def coloured(fit: Fit, scan: ShapeFile) -> Fit:
    try:
        colours = scan.colours()
    except GaussJaxError as error:
        log.warning("%s. The fit has no colours.", error)
        return fit
    if colours is None:
        return fit
    moved = np.nan_to_num(fit.transfer(colours, smooth=True), nan=UNSEEN_GREY)
    return replace(fit, colours=moved.round().astype(np.uint8))


def _as_network(model: Model, units: str | None = None) -> Network:
    network = as_model(model, load_model)
    if not isinstance(network, Network):
        raise GaussJaxError(f"model: is a {type(network).__name__}, not a matching model")
    return network.for_scans_in(units)


def _as_shape(source: Any, name: str, columns: str | None) -> tuple[Shape, str]:
    if isinstance(source, str | os.PathLike):
        return read_shape(source, columns, allow_missing=True), str(source)
    if hasattr(source, "vertices"):  # Such as a trimesh.Trimesh.
        source = source.vertices, getattr(source, "faces", None)
    vertices, faces = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
    return checked_shape(vertices, faces, name, allow_missing=True), name
