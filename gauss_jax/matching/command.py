"""`gauss-jax match`: files in, a folder of results out."""

import argparse
import itertools
import json
import logging
from pathlib import Path

import numpy as np
from tqdm import tqdm

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.shape import Shape
from gauss_jax.io.labelled import write_column
from gauss_jax.io.output import check_replaceable, output_names, remove_ours, staged_folder
from gauss_jax.io.ply import write_ply
from gauss_jax.io.shapes import read_shape, shape_files
from gauss_jax.matching.annotations import (
    read_landmarks,
    read_values,
    write_landmarks,
    write_values,
)
from gauss_jax.matching.api import load_model
from gauss_jax.matching.result import Match
from gauss_jax.training.runs import open_run

log = logging.getLogger(__name__)

MAPS = ("a_to_b.txt", "b_to_a.txt", "a_confidence.txt", "b_confidence.txt", "summary.json")
OPTIONAL = ("?_to_?.map", "b_values*", "b_landmarks.csv", "?_colours.ply", "a_on_b.ply", "match.*")


def match_files(args: argparse.Namespace) -> None:
    if args.b.is_dir():
        others = [path for path in shape_files(args.b) if path.resolve() != args.a.resolve()]
        if not others:
            raise GaussJaxError(f"{args.b}: holds no shape files to match")
        folders = output_names(others)
    else:
        others, folders = [args.b], [""]
    inputs = [p for p in (args.a, *others, args.transfer, args.landmarks, args.model) if p]
    for folder, name in itertools.product(folders, MAPS):
        check_replaceable(args.out / folder / name, inputs)
    a = read_shape(args.a, args.columns)
    values = args.transfer and read_values(args.transfer, len(a.vertices))
    landmarks = args.landmarks and read_landmarks(args.landmarks, a)
    model, verdicts = load_model(open_run(args.model, args.checkpoint)), []
    with staged_folder(args.out, inputs) as scratch:
        shapes = ((read_shape(path, args.columns), str(path)) for path in others)
        results = model.match_many((a, str(args.a)), shapes, not args.no_refine)
        progress = tqdm(results, "Matching", len(others), delay=3, leave=False, disable=None)
        for other, folder, result in zip(others, folders, progress, strict=True):
            (scratch / folder).mkdir(exist_ok=True)
            if values:
                write_values(values, result, scratch / folder)
            if landmarks:
                write_landmarks(landmarks, result, scratch / folder / "b_landmarks.csv")
            _write_match(result, scratch / folder, other, args)
            verdicts.append(f"{args.a.name} ↔ {other.name}: confidence {result.confidence:.2f}")
            if result.low_confidence:
                causes = "; ".join(result.warnings)
                verdicts.append(f"Low confidence; do not rely on this map. {causes}.")
        written = {args.out / path.relative_to(scratch) for path in scratch.rglob("*")}
    # What an earlier match left would describe other shapes than the maps beside it.
    found = (p for folder in folders for name in OPTIONAL for p in (args.out / folder).glob(name))
    remove_ours({*found} - written, inputs)
    log.info("%s\nResults are in %s, in each file's own units.", "\n".join(verdicts), args.out)


def _write_match(result: Match, folder: Path, b_path: Path, args: argparse.Namespace) -> None:
    for (source, target), side in (("ab", result), ("ba", result.reversed())):
        write_column(folder / f"{source}_to_{target}.txt", side.a_to_b)
        write_column(folder / f"{source}_confidence.txt", side.confidence_a.astype(float).round(4))
        if args.one_based:
            write_column(folder / f"{source}_to_{target}.map", side.a_to_b + 1)
    summary = {
        "format_version": 1,
        "a": {"file": str(args.a), "points": len(result.a_to_b)},
        "b": {"file": str(b_path), "points": len(result.b_to_a)},
        "model": str(args.model),
        "refined": not args.no_refine,
        "maps": "Line i of a_to_b.txt is the point of B that matches point i of A, both from 0.",
        "index_base": 0,
        "units": "Each file's own. The model rescales both shapes, so it needs none.",
        "confidence": round(result.confidence, 3),
        "low_confidence": bool(result.low_confidence),
        "warnings": result.warnings,
    }
    if not args.no_pictures:
        _write_pictures(result, folder, (args.a.name, b_path.name))
    summary["files"] = sorted(path.name for path in folder.iterdir())
    (folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")


def _write_pictures(result: Match, folder: Path, names: tuple[str, str]) -> None:
    from gauss_jax.viz.shapes import match_picture, position_colours
    from gauss_jax.viz.viewer import viewer_page

    colours = position_colours(result.a.vertices)
    views = [(result.a, colours), (result.b, colours[result.b_to_a])]
    moved = Shape(result.a_on_b, result.a.faces), colours
    for name, (shape, rgb) in zip(
        ("a_colours", "b_colours", "a_on_b"), (*views, moved), strict=True
    ):
        channels = dict(zip(("red", "green", "blue"), (255 * rgb).astype(np.uint8).T, strict=True))
        write_ply(folder / f"{name}.ply", shape, **channels)
    match_picture(result.a, result.b, result.b_to_a, result.confidence_b, names).savefig(
        folder / "match.png"
    )
    caption = (
        f"Matching points have the same colour. Drag to turn. Confidence: {result.confidence:.2f}. "
    )
    page = viewer_page(views, " and ".join(names), caption + "; ".join(result.warnings))
    (folder / "match.html").write_text(page, "utf-8", "replace")
