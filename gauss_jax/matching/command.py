"""`gauss-jax match`: files in, a folder of results out."""

import argparse
import json
import logging
from pathlib import Path

import numpy as np
from tqdm import tqdm

from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.geometry.points import nearest, rms_radius
from gauss_jax.geometry.shape import Shape
from gauss_jax.io import tables
from gauss_jax.io.labelled import write_column
from gauss_jax.io.output import output_names, staged_folder
from gauss_jax.io.ply import write_ply
from gauss_jax.io.shapes import shape_files
from gauss_jax.matching.api import load_model, match_many
from gauss_jax.matching.result import Match
from gauss_jax.training.runs import open_run

log = logging.getLogger(__name__)

FARTHEST_LANDMARK = 0.4  # In RMS radii: 20 cm on a body, which leaves room for joint centres.


def match_files(args: argparse.Namespace) -> None:
    if args.b.is_dir():
        others = [path for path in shape_files(args.b) if path.resolve() != args.a.resolve()]
        if not others:
            raise GaussJaxError(f"{args.b}: holds no shape files to match")
        folders = output_names(others)
    else:
        others, folders = [args.b], [""]
    model = load_model(open_run(args.model, args.checkpoint))
    inputs = [path for path in (args.a, *others, args.transfer, args.landmarks) if path]
    verdicts = []
    with staged_folder(args.out, inputs) as scratch:
        results = match_many(args.a, others, model, refine=not args.no_refine)
        progress = tqdm(results, "Matching", len(others), delay=3, leave=False, disable=None)
        for other, folder, result in zip(others, folders, progress, strict=True):
            (scratch / folder).mkdir(exist_ok=True)
            _write_match(result, scratch / folder, other, args)
            verdicts.append(f"{args.a.name} ↔ {other.name}: confidence {result.confidence:.2f}")
            if result.low_confidence:
                causes = "; ".join(result.warnings)
                verdicts.append(f"Low confidence; do not rely on this map. {causes}.")
        written = {args.out / path.relative_to(scratch) for path in scratch.rglob("*")}
        stale = [path for folder in folders for path in _earlier_outputs(args.out / folder)]
    for path in (
        set(stale) - written
    ):  # These would describe other shapes than the maps beside them.
        if not any(path.samefile(source) for source in inputs):
            path.unlink()
    log.info("%s\nResults are in %s.", "\n".join(verdicts), args.out)


def _earlier_outputs(folder: Path) -> list[Path]:
    """Only what an earlier match says that it wrote."""
    try:
        names = json.loads((folder / "summary.json").read_text())["files"]
        return [path for path in folder.iterdir() if path.name in names]
    except (OSError, ValueError, LookupError, TypeError):
        return []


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
        "confidence": round(result.confidence, 3),
        "low_confidence": bool(result.low_confidence),
        "warnings": result.warnings,
    }
    if args.transfer:
        _transfer(result, args.transfer, folder)
    if args.landmarks:
        found = result.a_to_b[_read_landmarks(args.landmarks, result.a)]
        rows = zip(found.tolist(), result.b.vertices[found].tolist(), strict=True)
        write_column(
            folder / "b_landmarks.csv",
            np.array(["point,x,y,z", *(f"{i},{x},{y},{z}" for i, (x, y, z) in rows)]),
        )
    if not args.no_pictures:
        _write_pictures(result, folder, (args.a.name, b_path.name))
    summary["files"] = sorted(path.name for path in folder.iterdir())
    (folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")


def _transfer(result: Match, path: Path, folder: Path) -> None:
    """Text is carried line by line, so labels may be words. One extra first line is a header."""
    count, target = len(result.a_to_b), folder / f"b_values{path.suffix}"
    with reading(path, "per-point values"):
        is_array = path.suffix.lower() == ".npy"
        values = (
            np.load(path)
            if is_array
            else np.array(
                path.read_bytes().removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n").splitlines()
            )
        )
        header = values[: int(not is_array and len(values) == count + 1)]
        if len(values) - len(header) != count:
            raise GaussJaxError(f"{path}: has {len(values)} rows, but A has {count} points")
    moved = result.transfer(values[len(header) :])
    if is_array:
        np.save(target, moved)
    else:
        target.write_bytes(b"\n".join([*header, *moved, b""]))


def _read_landmarks(path: Path, a: Shape) -> np.ndarray:
    """Points of A, given by 0-based index or by position."""
    with reading(path, "landmarks"):
        try:
            layout = tables.find_layout(path, 3)
        except GaussJaxError:
            layout = tables.find_layout(path, 1)
        columns = (
            tables.coordinate_columns(path, layout) if layout.columns >= 3 else [layout.columns - 1]
        )
        table = np.concatenate(list(tables.read_columns(path, layout, columns)))
    if len(columns) == 3:
        points = nearest(table, a.vertices)
        gaps = np.linalg.norm(table - a.vertices[points], axis=1) / rms_radius(a.vertices)
        if gaps.max() > FARTHEST_LANDMARK:
            raise GaussJaxError(
                f"{path}: landmark {gaps.argmax() + 1} is far from A; use A's frame and units"
            )
        return points
    if (table % 1).any() or table.min() < 0 or table.max() >= len(a.vertices):
        raise GaussJaxError(
            f"{path}: landmarks must be whole numbers from 0 to {len(a.vertices) - 1}"
        )
    return table[:, 0].astype(int)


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
    (folder / "match.html").write_text(page, "utf-8")
