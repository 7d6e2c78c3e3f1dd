"""`gauss-jax score`: two labellings of the same points, from any program."""

import argparse
import functools
import itertools
import logging
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.points import search_tree
from gauss_jax.io import asprs
from gauss_jax.io.cloud import CHUNK_ROWS, UNLABELLED
from gauss_jax.io.labelled import LABEL_SUFFIXES, SIDE_FILES, read_labels
from gauss_jax.io.output import staged_folder
from gauss_jax.io.points import LABELLED_SUFFIXES, file_units, read_points
from gauss_jax.runtime import usable_cores
from gauss_jax.segmentation.classes import class_numbers, given_names
from gauss_jax.segmentation.evaluation.checkpoints import is_checkpoint_table, score_checkpoints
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
from gauss_jax.viz.clouds import difference_picture, height_error_picture
from gauss_jax.viz.plots import confusion_plot
from gauss_jax.viz.report import Report, table

log = logging.getLogger(__name__)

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

    results, references, pairs = _by_stem(result), _by_stem(reference), {}
    for stem in sorted(results.keys() & references.keys()):
        ours, theirs = results[stem], references[stem]
        if len(ours) == len(theirs) == 1:
            pairs[stem] = ours[0], theirs[0]
            continue
        for own in ours:  # With the reference of the same name, or else the only one.
            if len(found := [path for path in theirs if path.name == own.name] or theirs) == 1:
                pairs[own.relative_to(result).as_posix()] = own, found[0]
    if not pairs:
        raise GaussJaxError(f"{result} and {reference}: hold no files of the same name")
    every = itertools.chain(*results.values(), *references.values())
    if lone := sorted({*every} - {*itertools.chain(*pairs.values())}):
        names = ", ".join(path.name for path in lone[:5])
        log.warning("%d files have no counterpart, and are not scored: %s.", len(lone), names)
    return pairs


def _by_stem(folder: Path) -> dict[str, list[Path]]:
    """Where a cloud has the stem of a file of labels, only the cloud."""
    found = defaultdict(list)
    for path in sorted(folder.rglob("*", recurse_symlinks=True)):
        stem = path.relative_to(folder).with_suffix("").as_posix().removesuffix(".copc")
        is_aside = "/." in f"/{stem}" or stem.endswith(tuple(SIDE_FILES.values()))
        if path.suffix.lower() in (*LABEL_SUFFIXES, *LABELLED_SUFFIXES) and not is_aside:
            found[stem].append(path)
    return {
        k: [p for p in own if p.suffix.lower() in LABELLED_SUFFIXES] or own
        for k, own in found.items()
    }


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
    if is_checkpoint_table(args.reference):
        found = (
            itertools.chain(*_by_stem(args.result).values())
            if args.result.is_dir()
            else [args.result]
        )
        return score_checkpoints(
            [path for path in found if path.suffix.lower() in LABELLED_SUFFIXES], args
        )
    pairs, rows, counted = _pairs(args.result, args.reference), [], []
    with staged_folder(args.out, [path for pair in pairs.values() for path in pair]) as scratch:
        for name, paths in pairs.items():
            predicted, true, xyz = _aligned(paths, args.units)
            for group in args.merge:
                predicted, true = (
                    np.where(np.isin(side, group), group[0], side) for side in (predicted, true)
                )
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            show = functools.partial(_draw_heights, name, scratch)
            codes, confusion, row = _compare(name, predicted.clip(0), true, xyz, show)
            rows.append(row)
            counted.append((codes, confusion))
            if xyz is not None:
                _draw(name, predicted, true, xyz).savefig(scratch / f"{name}.differences.png")
        clouds = [
            path
            for pair in pairs.values()
            for path in pair
            if path.suffix.lower() in LABELLED_SUFFIXES
        ]
        units = sorted({file_units(path, args.units).origin for path in clouds})
        report = _report(rows, counted, given_names(args.names, "--name"), args.merge, units)
        report.save(scratch / "score")
    log.info("The table, JSON and pictures are in %s.", args.out)
    return report


def _is_ground_or_not(true: np.ndarray) -> bool:
    standing = (*asprs.VEGETATION, asprs.BUILDING)
    has_own_codes = asprs.NEVER_CLASSIFIED in true and asprs.OTHER in true  # LAS's 0 is UNLABELLED.
    is_standing = has_own_codes or np.isin(true, standing).any()
    return asprs.GROUND in true and true.min() <= asprs.OTHER and not is_standing


def _draw_heights(name: str, folder: Path, xy: np.ndarray, errors: np.ndarray) -> None:
    height_error_picture(xy, errors, name).savefig(folder / f"{name}.heights.png")


def _compare(
    name: str,
    predicted: np.ndarray,
    true: np.ndarray,
    xyz: np.ndarray | None,
    show: Callable[..., None],
) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    parts = [] if xyz is None else np.array_split(xyz, 1 + len(xyz) // CHUNK_ROWS)
    ground = ground_figures(true, predicted, (lambda: parts) if parts else None, show=show)
    if _is_ground_or_not(true):  # What the reference does not tell apart is all its class 1.
        true = np.where(has_ground_label(true) & (true <= asprs.OTHER), asprs.OTHER, true)
        broad = np.where(np.isin(predicted, asprs.ANY_GROUND), asprs.GROUND, asprs.OTHER)
        predicted = np.where(np.isin(predicted, true), predicted, broad)
    codes = np.union1d(predicted, true[true != UNLABELLED])
    if len(codes) > MOST_CLASSES:
        raise GaussJaxError(
            f"{name}: has over {MOST_CLASSES} distinct labels, which are not classes"
        )
    confusion = confusion_matrix(
        class_numbers(true, codes), class_numbers(predicted, codes), len(codes)
    )
    row: dict[str, Any] = {"file": name, **headline_figures(confusion, codes.tolist(), True)}
    return codes, confusion, row | ground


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
    is_complete = (np.diag(total) == total.sum(1)) & (np.diag(total) > 0)
    if copied := ", ".join(map(str, codes[is_complete & (codes > asprs.BUILDING)])):
        text.append(
            f"Every reference point of class {copied} has that class in the result. If `segment` "
            "read the reference itself, it kept them; for a fair score, give it --relabel-all."
        )
    text += [f"Bias and RMSE are in metres. Units of the files: {'; '.join(units)}."] * bool(units)
    record = {"headline": headline, "files": rows, "classes": classes, "confusion": total.tolist()}
    return Report("\n\n".join(text), record, confusion_plot(total, names))
