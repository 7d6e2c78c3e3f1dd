"""Judge matches without ground truth: the template against each other shape."""

from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.points import rms_radius
from gauss_jax.geometry.shape import Shape
from gauss_jax.io.shapes import read_shape
from gauss_jax.matching.data.collection import loose_files
from gauss_jax.matching.evaluation.scoring import Ruler
from gauss_jax.matching.pipeline.network import NamedShape, Network
from gauss_jax.matching.registration.registering import register_shapes
from gauss_jax.matching.result import LOW_CONFIDENCE
from gauss_jax.training.runs import Run
from gauss_jax.training.split import files_digest
from gauss_jax.viz.colouring import View, match_views
from gauss_jax.viz.report import Report, table
from gauss_jax.viz.shapes import gallery, lightened

TRIPS, DRAWN = 300, 11
# A shape is listed if a figure is past its limit here, or this many times the median.
LIMITS, UNUSUAL = {"round trip": 0.03, "stretch": 0.45, "distance": 0.02}, 2.5


def _template(run: Run, files: list[Path]) -> tuple[Path, Shape]:
    """The run's own, if it can be found; else the first mesh."""
    places = [
        Path(place) for place in (run.config.data.get("template"), run.config.data.path) if place
    ]
    own = [file for place in places if place.exists() for file in loose_files(place)]
    wanted = run.split.training[0][1] if run.split else None
    for path in [*(p for p in (*files, *own) if wanted and files_digest([p]) == wanted), *files]:
        if (shape := read_shape(path)).faces is not None:
            return path, shape
    raise GaussJaxError(
        f"{files[0].parent}: has neither ground truth nor a mesh to use as template"
    )


def _judged(
    network: Network, template: NamedShape, ruler: Ruler, path: Path
) -> tuple[dict[str, Any], list[View]]:
    scan = read_shape(path), str(path)
    match, fit = (
        next(network.match_many(template, [scan], True)),
        register_shapes(network, template, scan),
    )
    starts = np.random.default_rng(0).permutation(np.flatnonzero(match.has_match_a))[:TRIPS]
    trips = ruler.errors(match.b_to_a[match.a_to_b[starts]], starts)
    figures = {
        "round trip": float(trips.mean()) if len(trips) else 1.0,
        "stretch": fit.stretch,
        "distance": fit.distance / rms_radius(fit.vertices),
        "confidence": min(match.confidence, fit.confidence),
    }
    light = [(lightened(shape), colours) for shape, colours in match_views(match)]
    return {"shape": path.name, **figures}, [(s, colours[rows]) for (s, rows), colours in light]


def evaluate_unlabelled(network: Network, run: Run, data: Path, limit: int | None) -> Report:
    path, template = _template(run, files := loose_files(data))
    others = [file for file in files if not file.samefile(path)][:limit]
    if not others:
        raise GaussJaxError(f"{data}: holds only the template; give other shapes with --data")
    named, ruler = (template, str(path)), Ruler(template)
    progress = tqdm(others, leave=False, delay=2, disable=None)
    rows, views = zip(*(_judged(network, named, ruler, file) for file in progress), strict=True)
    medians = {key: float(np.median([row[key] for row in rows])) for key in LIMITS}
    for row in rows:
        # Far below its limit, a figure is harmless however unusual it is.
        causes = [
            k
            for k, most in LIMITS.items()
            if row[k] > np.clip(UNUSUAL * medians[k], most / 2, most)
        ]
        row["check"] = ", ".join(causes + ["confidence"] * (row["confidence"] < LOW_CONFIDENCE))
    listed = [row["shape"] for row in rows if row["check"]]
    worst = sorted(range(len(rows)), key=lambda k: (not rows[k]["check"], -rows[k]["stretch"]))
    drawn = {f"{path.name}, the template": views[0][0]} | {
        others[k].name: views[k][1] for k in worst[:DRAWN]
    }
    text = (
        f"{data.name} has no ground truth, so each shape is matched with {path.name}.\n"
        "Round trip is geodesic, ÷ diameter; stretch and distance (÷ radius) are of the fit."
        f"\n\n{table([*rows])}\n\nCheck by eye: {', '.join(listed) or 'none stands out'}. "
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
