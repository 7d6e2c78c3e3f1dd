"""Score partial scans, each against a whole shape of another number."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.geometry.points import nearest
from gauss_jax.io.listing import files_in
from gauss_jax.io.shapes import read_shape
from gauss_jax.matching.data.collection import Member, read_collection
from gauss_jax.matching.evaluation.protocol import randomly_moved
from gauss_jax.matching.evaluation.scoring import GeodesicError, cyclic_pairs
from gauss_jax.matching.pipeline.network import Network
from gauss_jax.matching.registration.registering import register_shapes
from gauss_jax.randomness import random_stream
from gauss_jax.viz.plots import cumulative_errors
from gauss_jax.viz.report import Report, table

SCORED_POINTS = 500


def read_parts(folder: Path) -> list[Member]:
    """The `.npz` files whose ground truth, `marks`, is -1 for the points that a scan lacks."""
    parts = []
    for path in files_in(folder, (".npz",)) if folder.is_dir() else ():
        with reading(path, "a partial scan"), np.load(path) as stored:
            if "marks" not in stored:
                return []
            part = Member(path.stem, read_shape(path), stored["marks"].astype(int))
        if not 0 <= part.ground_truth.max() < len(part.shape.vertices):
            raise GaussJaxError(f"{path}: its marks must name some of its vertices, from 0")
        parts.append(part)
    return parts


def _whole_shapes(folder: Path, parts: list[Member]) -> list[Member]:
    """From the nearest folder that has a `.vts` file for them."""
    names, place = {part.name for part in parts}, folder.resolve()
    for parent in (place, *place.parents[:2]):
        for other in sorted(parent.iterdir()):
            tables = (other / sub / f"{parts[0].name}.vts" for sub in (".", "corres"))
            if any(map(os.path.isfile, tables)):  # Unlike pathlib, it passes over locked folders.
                wholes = [member for member in read_collection(other) if member.name in names]
                if [len(m.ground_truth) for m in wholes] == [
                    len(part.ground_truth) for part in parts
                ]:
                    return wholes
    raise GaussJaxError(
        f"{folder}: holds partial scans, so it needs a folder beside it, or beside its parent, "
        "with the whole shapes under the same names and their .vts files"
    )


def score_part(network: Network, part: Member, whole: Member, number: int) -> dict[str, Any]:
    """Under "errors" and "baseline", the error of each scored point."""
    rng, metric, is_seen = (
        random_stream(0, "part", number),
        GeodesicError(whole.shape),
        part.ground_truth >= 0,
    )
    (a, a_rows), (b, b_rows) = randomly_moved(part.shape, rng), randomly_moved(whole.shape, rng)
    own, theirs = np.argsort(a_rows)[part.ground_truth], np.argsort(b_rows)[whole.ground_truth]
    scored = rng.permutation(np.flatnonzero(is_seen))[:SCORED_POINTS]
    match, true = network.match(a, b), whole.ground_truth[scored]
    errors = metric.errors(b_rows[match.a_to_b[own[scored]]], true)
    x, y = part.shape.vertices, whole.shape.vertices
    return {
        "error": errors.mean(),
        "confidence": match.confidence,
        "is confident": not match.low_confidence,
        "has_match right": np.mean(match.has_match_b[theirs] == is_seen),
        "rank correlation": np.nan_to_num(spearmanr(match.confidence_a[own[scored]], errors)[0]),
        "errors": errors,
        "baseline": metric.errors(
            nearest(x[part.ground_truth[scored]] - x.mean(0), y - y.mean(0)), true
        ),
    }


def evaluate_parts(
    network: Network, folder: Path, parts: list[Member], limit: int | None, name: str
) -> Report:
    wholes, rows = _whole_shapes(folder, parts), []
    for number, (first, second) in enumerate(cyclic_pairs(len(parts))[:limit]):
        part, whole = parts[first], wholes[second]
        rows.append(score_part(network, part, whole, number))
        if whole.shape.faces is not None:
            fit = register_shapes(network, (whole.shape, whole.name), (part.shape, part.name))
            rows[-1]["seen right"] = np.mean(
                fit.seen[whole.ground_truth] == (part.ground_truth >= 0)
            )
    curves = {
        label: np.concatenate([row.pop(key) for row in rows])
        for label, key in ((name, "errors"), ("centred nearest neighbour", "baseline"))
    }
    figures = {key: float(np.mean([row[key] for row in rows if key in row])) for key in rows[0]}
    confident = [row["error"] for row in rows if row["is confident"]]
    lines = {
        "mean geodesic error ÷ diameter": figures["error"],
        "the same for centred nearest neighbours": curves["centred nearest neighbour"].mean(),
        "worst pair": max(row["error"] for row in rows),
        "share of pairs that are not low in confidence": figures["is confident"],
        "worst of those": max(confident, default=None),
        "has_match right, on the whole shape": figures["has_match right"],
        "seen right, with the whole shape registered onto the part": figures.get("seen right"),
        "rank correlation of confidence and error": figures["rank correlation"],
    }
    text = table([{"figure": key, name: value} for key, value in lines.items()])
    record = {
        "data": folder.name,
        "headline": {"partial": figures["error"]},
        "figures": lines,
        "pairs": rows,
    }
    heading = f"{len(rows)} partial scans of {folder.name}, each matched to another whole shape."
    return Report(f"{heading}\n\n{text}", record, cumulative_errors({folder.name: curves}))
