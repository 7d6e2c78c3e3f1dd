"""`gauss-jax score`: two labellings of the same points, from any program."""

import argparse
import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.points import search_tree
from gauss_jax.io import asprs
from gauss_jax.io.cloud import CHUNK_ROWS, UNLABELLED
from gauss_jax.io.labelled import LABEL_SUFFIXES, SIDE_FILES, read_labels
from gauss_jax.io.output import staged_folder
from gauss_jax.io.points import LAS_SUFFIXES, file_units, read_points
from gauss_jax.runtime import usable_cores
from gauss_jax.segmentation.classes import class_numbers, given_names
from gauss_jax.segmentation.evaluation.ground import (
    ground_figures,
    has_ground_label,
    mean_ground_figures,
)
from gauss_jax.segmentation.evaluation.scoring import (
    class_rows,
    confusion_matrix,
    headline_figures,
)
from gauss_jax.viz.clouds import difference_picture
from gauss_jax.viz.plots import confusion_plot
from gauss_jax.viz.report import Report, table

log = logging.getLogger(__name__)

CLOUDS = (*LAS_SUFFIXES, ".ply")
SAME_PLACE = 0.02  # Metres. Programs round coordinates to their own scales.
MOST_CLASSES = 256
MOST_DRAWN = 300_000


class Labelled(NamedTuple):
    labels: np.ndarray
    xyz: np.ndarray | None  # A file of labels alone has none.


def _read(path: Path, units: str | None) -> Labelled:
    if path.suffix.lower() in LABEL_SUFFIXES:
        return Labelled(read_labels(path), None)
    chunks = [(p.labels, p.xyz) for p in read_points(path, units, asprs.NOISE)]
    if not chunks or chunks[0][0] is None:
        raise GaussJaxError(f"{path}: holds no labelled points")
    return Labelled(*map(np.concatenate, zip(*chunks, strict=True)))


def _pairs(result: Path, reference: Path) -> dict[str, tuple[Path, Path]]:
    if not (result.is_dir() or reference.is_dir()):
        return {reference.name: (result, reference)}
    if not (result.is_dir() and reference.is_dir()):
        raise GaussJaxError(f"{result} and {reference}: give two files, or two folders")

    def by_name(folder: Path) -> dict[str, Path]:
        """Of files that differ only in their suffix, a cloud wins."""
        files = [
            p
            for suffix in (*LABEL_SUFFIXES, *CLOUDS)
            for p in sorted(folder.rglob("*"))
            if p.suffix.lower() == suffix
        ]
        names = (
            p.relative_to(folder).with_suffix("").as_posix().removesuffix(".copc") for p in files
        )
        return {
            n: p
            for n, p in zip(names, files, strict=True)
            if "/." not in f"/{n}" and not n.endswith(tuple(SIDE_FILES.values()))
        }

    results, references = by_name(result), by_name(reference)
    if not (shared := sorted(results.keys() & references.keys())):
        raise GaussJaxError(f"{result} and {reference}: hold no files of the same name")
    if lone := sorted(results.keys() ^ references.keys()):
        log.warning(
            "%d files are in one folder only, and not scored: %s.", len(lone), ", ".join(lone[:5])
        )
    return {name: (results[name], references[name]) for name in shared}


def _aligned(paths: tuple[Path, Path], units: str | None) -> tuple[np.ndarray, np.ndarray, Any]:
    """The result's labels in the reference's order, the reference's, and the coordinates."""
    result, reference = (_read(path, units) for path in paths)
    if len(result.labels) != len(reference.labels):
        raise GaussJaxError(
            f"{paths[0]}: has {len(result.labels)} points, but {paths[1]} has "
            f"{len(reference.labels)}"
        )
    if result.xyz is None or reference.xyz is None:
        return (
            result.labels,
            reference.labels,
            result.xyz if reference.xyz is None else reference.xyz,
        )
    if np.abs(result.xyz - reference.xyz).max() <= SAME_PLACE:
        return result.labels, reference.labels, reference.xyz
    gaps, own = search_tree(result.xyz).query(reference.xyz, p=np.inf, workers=usable_cores())
    if gaps.max() > SAME_PLACE:
        raise GaussJaxError(f"{paths[0]}: its points are not those of {paths[1]}, in any order")
    return result.labels[own], reference.labels, reference.xyz


def score_files(args: argparse.Namespace) -> Report:
    pairs, rows, counted = _pairs(args.result, args.reference), [], []
    with staged_folder(args.out, [path for pair in pairs.values() for path in pair]) as scratch:
        for name, paths in pairs.items():
            predicted, true, xyz = _aligned(paths, args.units)
            for group in args.merge:
                predicted, true = (
                    np.where(np.isin(side, group), group[0], side) for side in (predicted, true)
                )
            codes, confusion, row = _compare(name, predicted.clip(0), true, xyz)
            rows.append(row)
            counted.append((codes, confusion))
            if xyz is not None:
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                _draw(name, predicted, true, xyz).savefig(scratch / f"{name}.differences.png")
        clouds = [path for pair in pairs.values() for path in pair if path.suffix.lower() in CLOUDS]
        units = sorted({file_units(path, args.units).origin for path in clouds})
        report = _report(rows, counted, given_names(args.names, "--name"), args.merge, units)
        report.save(scratch / "score")
    log.info("The table, JSON and pictures are in %s.", args.out)
    return report


def _is_ground_or_not(true: np.ndarray) -> bool:
    return not np.isin(true, (*asprs.VEGETATION, asprs.BUILDING)).any()


def _compare(
    name: str, predicted: np.ndarray, true: np.ndarray, xyz: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    codes = np.union1d(predicted, true[true != UNLABELLED])
    if len(codes) > MOST_CLASSES:
        raise GaussJaxError(
            f"{name}: has over {MOST_CLASSES} distinct labels, which are not classes"
        )
    confusion = confusion_matrix(
        class_numbers(true, codes), class_numbers(predicted, codes), len(codes)
    )
    row: dict[str, Any] = {"file": name, **headline_figures(confusion, codes.tolist(), True)}
    parts = [] if xyz is None else np.array_split(xyz, 1 + len(xyz) // CHUNK_ROWS)
    return (
        codes,
        confusion,
        row | ground_figures(true, predicted, (lambda: parts) if parts else None),
    )


def _draw(name: str, predicted: np.ndarray, true: np.ndarray, xyz: np.ndarray) -> Any:
    rows = np.random.default_rng(0).permutation(np.flatnonzero(has_ground_label(true)))[:MOST_DRAWN]
    is_true, is_predicted = (np.isin(side[rows], asprs.ANY_GROUND) for side in (true, predicted))
    differs = (predicted != true)[rows] & (true[rows] != UNLABELLED) & (not _is_ground_or_not(true))
    kinds = {
        "other differences": differs & (is_true == is_predicted),
        "ground missed": is_true & ~is_predicted,
        "taken for ground": is_predicted & ~is_true,
    }
    return difference_picture(xyz[rows], kinds, name)


def _report(
    rows: list[dict[str, Any]],
    counted: list[tuple[np.ndarray, np.ndarray]],
    given: dict[int, str],
    merged: list[tuple[int, ...]],
    units: list[str],
) -> Report:
    codes = np.unique(np.concatenate([own for own, _ in counted]))
    total = np.zeros((len(codes), len(codes)), int)
    for own, confusion in counted:
        total[np.ix_(*[np.searchsorted(codes, own)] * 2)] += confusion
    known = asprs.NAMES | {group[0]: "+".join(map(str, group)) for group in merged} | given
    names = [known.get(code, f"class {code}") for code in codes.tolist()]
    headline = headline_figures(total, codes.tolist(), True) | mean_ground_figures(rows)
    classes = class_rows(dict(zip(codes.tolist(), names, strict=True)), total)
    matrix = [
        {"reference ↓ result →": name, **dict(zip(map(str, codes), line.tolist(), strict=True))}
        for name, line in zip(names, total, strict=True)
    ]
    text = [
        table([*rows, {"file": "all", **headline}][: 1 if len(rows) == 1 else None]),
        table(classes),
        table(matrix),
    ]
    text += [f"Units: {'; '.join(units)}."] * bool(units)
    record = {"headline": headline, "files": rows, "classes": classes, "confusion": total.tolist()}
    return Report("\n\n".join(text), record, confusion_plot(total, names))
