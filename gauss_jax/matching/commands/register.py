"""`gauss-jax register`: a template and scans in, a mesh for each scan out."""

import argparse
import functools
import itertools
import logging
import time
import zlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gauss_jax.batch.jobs import Item, Job, Outcome, failure
from gauss_jax.batch.runner import run_folder
from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.shape import Shape, finite_part
from gauss_jax.io.landmarks import write_markups
from gauss_jax.io.mesh_writing import MESH_SUFFIXES, is_mesh_kind, write_mesh
from gauss_jax.io.output import check_replaceable, remove_ours, staged_folder
from gauss_jax.io.shapes import ShapeFile, read_shape
from gauss_jax.matching.api import coloured, load_model
from gauss_jax.matching.commands.landmarks import (
    paired,
    read_landmarks,
    write_all_landmarks,
    write_landmarks,
)
from gauss_jax.matching.commands.scans import FoundScan, find_scans, states
from gauss_jax.matching.commands.templates import (
    Template,
    TemplateFiles,
    find_templates,
    landmark_file,
    read_templates,
)
from gauss_jax.matching.registration.placement import Placement, place
from gauss_jax.matching.registration.registering import register_shapes
from gauss_jax.matching.registration.result import Fit
from gauss_jax.training.runs import ModelSource
lazy from gauss_jax.viz.shapes import fit_picture

log = logging.getLogger(__name__)

VERTICES, LANDMARKS, MARKUPS, PICTURE = ".vertices.csv", ".landmarks.csv", ".mrk.json", ".png"
ALL_LANDMARKS = "landmarks.csv"
DOUBTFUL_LANDMARK = 0.35  # A confidence.


class Request(NamedTuple):
    """The command's arguments, but for those of each scan."""

    model: ModelSource
    templates: TemplateFiles
    columns: str | None
    units: str | None
    no_pictures: bool
    states: str

    @property
    def files(self) -> list[Path]:
        return [path for pair in self.templates for path in pair if path]


class Frame(NamedTuple):
    name: str
    scan: Path
    landmarks: Path | None
    out: Path


def register_files(args: argparse.Namespace) -> None:
    if args.scan_landmarks and not args.landmarks:
        raise GaussJaxError("--scan-landmarks needs the template's too: add --landmarks")
    templates = find_templates(args.template, args.landmarks)
    if len(templates) > 1 and (args.scan_landmarks or args.sequence):
        raise GaussJaxError("--scan-landmarks and --sequence take one template, not several")
    options = args.columns, args.units, args.no_pictures, states(itertools.chain(*templates))
    request = Request(ModelSource.of(args.model, args.checkpoint), templates, *options)
    if args.scan.is_dir():
        return _register_folder(request, args)
    if args.sequence or args.format:
        raise GaussJaxError(f"{args.scan}: is not a folder, which --sequence and --format are for")
    if args.out.suffix.lower() not in MESH_SUFFIXES:
        raise GaussJaxError(f"{args.out}: a fit can be written as {' or '.join(MESH_SUFFIXES)}")
    _register(request, Frame(args.scan.name, args.scan, args.scan_landmarks, args.out), None, True)
    log.info("The fit is %s, in the scan's frame and units.", args.out)


def _register_folder(request: Request, args: argparse.Namespace) -> None:
    if args.scan_landmarks and not args.scan_landmarks.is_dir():
        raise GaussJaxError(f"{args.scan_landmarks}: must be a folder, with a file for each scan")
    if args.out.suffix.lower() in MESH_SUFFIXES and not args.out.is_dir():
        raise GaussJaxError(f"{args.out}: must name a folder, since {args.scan} is one")
    # What is wrong with the template or the model is wrong for every scan.
    is_obj = Path(_prepared(request)[0].mesh[1]).suffix.lower() == ".obj"
    suffix, out = f".{args.format or ('obj' if is_obj else 'ply')}", args.out.resolve()
    recipe, jobs = [request.model.checksum, *map(str, request[2:]), suffix], []
    groups, left_out = find_scans(args.scan, out, request.files)
    folder = args.scan_landmarks
    if folder and not any(_landmark_file(folder, scan) for scans in groups for scan in scans):
        raise GaussJaxError(
            f"{folder}: has no table with the stem of a scan, such as {groups[0][0].path.stem}.csv"
        )
    for group in groups if args.sequence else [[scan] for scans in groups for scan in scans]:
        frames = [
            Frame(s.name, s.path, _landmark_file(args.scan_landmarks, s), Path(f"{s.stem}{suffix}"))
            for s in group
        ]
        if args.scan_landmarks and (bare := [f.name for f in frames if not f.landmarks]):
            log.warning("%s: has no file named as %s is.", args.scan_landmarks, ", ".join(bare[:5]))
        items, history = [], 0  # A frame depends on all before it.
        for frame in frames:
            own = states((frame.scan, frame.landmarks))
            items.append(Item(frame.name, [recipe, own, history, frame.out.name], 1))
            history = zlib.crc32(own.encode(), history)
        jobs.append(Job(items, functools.partial(_job, request, frames)))

    def gather(rows: dict[str, Any]) -> None:
        if not args.landmarks:
            return remove_ours([out / ALL_LANDMARKS], request.files)
        stems = {scan.name: scan.stem for scan in itertools.chain(*groups)}
        tables = {name: (Path(f"{stems[name]}{LANDMARKS}"), row) for name, row in rows.items()}
        with staged_folder(out, request.files) as scratch:
            write_all_landmarks(scratch / ALL_LANDMARKS, tables)

    if args.landmarks:
        check_replaceable(out / ALL_LANDMARKS, request.files)
    run_folder(jobs, left_out, out, "scan", args.scheduler, gather)


def _landmark_file(folder: Path | None, scan: FoundScan) -> Path | None:
    return folder and landmark_file((folder / scan.name).parent, scan.path)


@functools.lru_cache(1)
def _prepared(request: Request) -> list[Template]:
    network = request.model.loaded(load_model).for_scans_in(request.units)
    return read_templates(request.templates, network)


def _job(request: Request, frames: list[Frame], due: Collection[str], _: Path) -> Iterator[Outcome]:
    last: Frame | None = None
    for frame in frames:
        if frame.name in due:
            start = time.perf_counter()
            try:  # From the file, so that a resumed sequence is the same as an unbroken one.
                previous = last and read_shape(last.out, allow_missing=True).vertices
                fit, outputs, inputs = _register(request, frame, previous, False)
            except Exception as error:
                yield failure(frame.name, error)
                continue
            row = _row(fit, frame, time.perf_counter() - start)
            yield Outcome(frame.name, row, outputs, inputs=inputs)
        last = frame


def _row(fit: Fit, frame: Frame, seconds: float) -> dict[str, object]:
    return {
        "mesh": frame.out.name,
        "distance": float(f"{fit.distance:.3g}"),
        "seen": round(float(fit.seen.mean()), 3),
        "stretch": round(fit.stretch, 3),
        "confidence": round(fit.confidence, 3),
        "low_confidence": fit.low_confidence,
        "warnings": "; ".join(fit.warnings),
        "mirrored": fit.mirrored,
        "lost_parts": "; ".join(fit.lost_parts),
        "landmarks": frame.landmarks.name if frame.landmarks else "",
        "landmarks_left_out": "; ".join(fit.landmarks_left_out),
        "missing_points": len(fit.scan.vertices) - len(finite_part(fit.scan)[1]),
        "seconds": round(seconds, 2),
    }


def _register(
    request: Request, frame: Frame, previous: np.ndarray | None, is_named: bool
) -> tuple[Fit, list[Path], list[Path]]:
    """The fit on one scan, the files that it wrote, and those that hold the scan's colours.
    `is_named` if the user named the mesh."""
    out, has_landmarks = frame.out, bool(request.templates[0][1])
    beside = [out.with_suffix(suffix) for suffix in (VERTICES, LANDMARKS, MARKUPS, PICTURE)]
    inputs = [*request.files, *filter(None, (frame.scan, frame.landmarks))]
    named = {out.name: is_mesh_kind} if is_named else {}
    check_replaceable(out, inputs, named.get(out.name))
    for path in itertools.compress(
        beside, (1, has_landmarks, has_landmarks, not request.no_pictures)
    ):
        check_replaceable(path, inputs)
    templates, file = _prepared(request), ShapeFile(frame.scan, request.columns, allow_missing=True)
    fit, placed = _fitted(templates, frame, file.shape, previous)
    fit, (_, _, polygons, landmarks, _) = coloured(fit, file), templates[0]
    polygons = polygons.reversed() if fit.mirrored else polygons
    values: dict[str, np.ndarray] = {
        "seen": fit.seen.astype(np.uint8),
        "confidence": fit.vertex_confidence.astype(np.float32),
        "distance": fit.distances.astype(np.float32),
    }
    with staged_folder(out.parent, inputs, named) as scratch:
        mesh = scratch / out.name
        write_mesh(mesh, fit.vertices, polygons, fit.colours, values, out.parent.absolute())
        rows = np.column_stack([*values.values()])
        np.savetxt(
            mesh.with_suffix(VERTICES), rows, "%d,%.4f,%.3g", header=",".join(values), comments=""
        )
        drawn = None
        if landmarks and placed:
            points = np.where(landmarks.is_placed, landmarks.points, -1)
            spread, table = (
                placed.uncertainty if len(templates) > 1 else None,
                mesh.with_suffix(LANDMARKS),
            )
            write_landmarks(landmarks, points, placed.positions, placed.confidence, table, spread)
            labels = [key or str(row) for row, key in enumerate(landmarks.keys, 1)]
            note = "low confidence" * fit.low_confidence
            write_markups(mesh.with_suffix(MARKUPS), placed.positions, labels, frame.scan, note)
            drawn = placed.positions, labels
        if not request.no_pictures:
            fit_picture(fit, frame.scan.name, drawn).savefig(mesh.with_suffix(PICTURE))
        written = [out.with_name(path.name) for path in scratch.iterdir()]
    remove_ours({*beside} - {*written}, inputs)  # They would describe an earlier fit.
    log.info(
        "%s: mean distance %.3g; %.0f%% of the template is seen; confidence %.2f",
        *(frame.name, fit.distance, 100 * fit.seen.mean(), fit.confidence),
    )
    if landmarks and placed and not fit.low_confidence:
        is_doubtful = landmarks.is_placed & (placed.confidence < DOUBTFUL_LANDMARK)
        if names := ", ".join(landmarks.labels[is_doubtful]):
            log.warning("%s: landmarks that are doubtful or not found: %s.", frame.name, names)
    if fit.mirrored and not fit.low_confidence:
        log.info("%s is a mirror image of the template.", frame.name)
    if fit.lost_parts:
        log.warning("%s: not found, and only guessed: %s.", frame.name, ", ".join(fit.lost_parts))
    if fit.low_confidence:
        log.warning("Low confidence; do not rely on this fit. %s.", "; ".join(fit.warnings))
    return fit, written, file.side_files()


def _fitted(
    templates: list[Template], frame: Frame, scan: Shape, previous: np.ndarray | None
) -> tuple[Fit, Placement | None]:
    """The first template's fit, doubted if the landmarks of all together are."""
    pairs, anchors = None, [own.anchors for own in templates if own.anchors]
    if (landmarks := templates[0].landmarks) and frame.landmarks:
        given = read_landmarks(frame.landmarks, scan, str(frame.scan))
        pairs = paired(landmarks, given, frame.landmarks)
        anchors = [anchors[0].pinned(landmarks.points, np.isin(landmarks.points, pairs.vertices))]
    named = scan, str(frame.scan)
    fits = [register_shapes(own.network, own.mesh, named, pairs, previous) for own in templates]
    placed = place(anchors, fits) if anchors else None
    if placed and placed.warnings and not fits[0].low_confidence:
        none = 0 * fits[0].vertex_confidence
        fits[0] = replace(fits[0], confidence=0.0, vertex_confidence=none, warnings=placed.warnings)
    return fits[0], placed
