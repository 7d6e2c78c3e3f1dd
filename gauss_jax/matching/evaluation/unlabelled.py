"""Judge matches without ground truth: the template against each other shape."""

import functools
import logging
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.coarsening import coarsened, connected
from gauss_jax.geometry.points import rms_radius
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import is_mesh
from gauss_jax.io.shapes import read_finite
from gauss_jax.matching.data.collection import loose_files
from gauss_jax.matching.evaluation.scoring import GeodesicError
from gauss_jax.matching.pipeline.maps import match_encodings
from gauss_jax.matching.pipeline.network import NamedShape, Network
from gauss_jax.matching.registration.registering import register_encodings
from gauss_jax.matching.result import LOW_CONFIDENCE
from gauss_jax.prefetch import side_by_side
from gauss_jax.training.runs import Run
from gauss_jax.training.split import files_digest
from gauss_jax.viz.colouring import View, match_views
from gauss_jax.viz.report import Report, table
from gauss_jax.viz.shapes import gallery

log = logging.getLogger(__name__)

TRIPS, METRIC_VERTICES, DRAWN = 300, 3000, 11
# A shape is listed if a figure is past its limit here, or this many times the median.
LIMITS, UNUSUAL = {"round trip": 0.03, "stretch": 0.45, "distance": 0.02}, 2.5


def _template(run: Run, files: list[Path]) -> tuple[Path, Shape]:
    """The run's own, if it can be found; else the first mesh."""
    folders = [
        Path(folder) for folder in (run.config.data.get("template"), run.config.data.path) if folder
    ]
    own = [file for folder in folders if folder.exists() for file in loose_files(folder)]
    wanted = run.split.training[0][1] if run.split else None
    for path in [*(p for p in (*files, *own) if wanted and files_digest([p]) == wanted), *files]:
        if is_mesh(shape := read_finite(path)):
            return path, shape
    raise GaussJaxError(
        f"{files[0].parent}: has neither ground truth nor a mesh to use as template"
    )


def _judged(
    network: Network, template: NamedShape, metric: GeodesicError, cells: np.ndarray, path: Path
) -> dict[str, Any]:
    """`cells` has the metric's vertex for each of the template's."""
    try:
        pair = network.encode_pair(template, (read_finite(path), str(path)))
        match = match_encodings(*pair, refine=True)
        fit = register_encodings(*pair, match=match)
    except GaussJaxError as error:
        log.error("%s", error)
        return {"shape": path.name, "check": "refused"}
    starts = np.random.default_rng(0).permutation(np.flatnonzero(match.has_match_a))[:TRIPS]
    trips = metric.errors(cells[match.b_to_a[match.a_to_b[starts]]], cells[starts])
    return {
        "shape": path.name,
        "round trip": float(trips.mean()) if len(trips) else 1.0,
        "stretch": fit.stretch,
        "distance": fit.distance / rms_radius(fit.vertices),
        "confidence": min(match.confidence, fit.confidence),
    }


def evaluate_unlabelled(network: Network, run: Run, data: Path, limit: int | None) -> Report:
    path, template = _template(run, files := loose_files(data))
    others = {file.name: file for file in files if not file.samefile(path)}
    if not others:
        raise GaussJaxError(f"{data}: holds only the template; give other shapes with --data")
    named, (mesh, numbers) = (template, str(path)), connected(template)
    coarse, _, cells = coarsened(mesh, METRIC_VERTICES)
    judge = functools.partial(_judged, network, named, GeodesicError(coarse.shape), cells[numbers])
    chosen = [*others.values()][:limit]
    found = side_by_side(judge, chosen)
    rows = [*tqdm(found, total=len(chosen), leave=False, delay=2, disable=None)]
    if not (judged := [row for row in rows if "check" not in row]):
        raise GaussJaxError(f"{data}: none of its shapes can be matched")
    medians = {key: float(np.median([row[key] for row in judged])) for key in LIMITS}
    for row in judged:
        # Far below its limit, a figure is harmless however unusual it is.
        causes = [
            k
            for k, most in LIMITS.items()
            if row[k] > np.clip(UNUSUAL * medians[k], most / 2, most)
        ]
        row["check"] = ", ".join(causes + ["confidence"] * (row["confidence"] < LOW_CONFIDENCE))
    listed = [row["shape"] for row in rows if row["check"]]
    drawn: dict[str, View] = {}
    for row in sorted(judged, key=lambda row: (not row["check"], -row["stretch"]))[:DRAWN]:
        scan = read_finite(others[row["shape"]]), row["shape"]
        views = match_views(next(network.match_many(named, [scan], True)))
        drawn |= dict(zip((f"{path.name}, the template", row["shape"]), views, strict=True))
    text = (
        f"{data.name} has no ground truth, so each shape is matched with {path.name}.\n"
        "Round trip is geodesic, ÷ diameter; stretch and distance (÷ radius) are of the fit."
        f"\n\n{table(rows)}\n\nCheck by eye: {', '.join(listed) or 'none stands out'}. "
        "These figures can miss a swap of left and right, so look at the picture too."
    )
    record = {
        "data": data.name,
        "template": path.name,
        "headline": medians,
        "shapes": rows,
        "check": listed,
    }
    return Report(text, record, gallery(drawn))
