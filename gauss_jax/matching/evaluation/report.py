"""Score a matching model."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from gauss_jax.geometry.points import nearest
from gauss_jax.geometry.shape import Shape
from gauss_jax.matching.data.collection import Unmatched
from gauss_jax.matching.evaluation.fits import score_fits
from gauss_jax.matching.evaluation.partial import evaluate_parts, read_parts
from gauss_jax.matching.evaluation.protocol import WITH_FACES, Benchmark, Condition, scored_shapes
from gauss_jax.matching.evaluation.published import published_rows
from gauss_jax.matching.evaluation.unlabelled import evaluate_unlabelled
from gauss_jax.matching.pipeline.network import Network
from gauss_jax.training.runs import Run
from gauss_jax.viz.colouring import match_views
from gauss_jax.viz.plots import cumulative_errors
from gauss_jax.viz.report import Report, table
from gauss_jax.viz.shapes import match_picture

log = logging.getLogger(__name__)

MODEL, UNREFINED, BASELINE = "model", "model, unrefined", "centred nearest neighbour"


def predicted_maps(
    network: Network, benchmark: Benchmark, a: Shape, b: Shape
) -> Iterator[np.ndarray]:
    return (network.protocol_maps if benchmark.follows_paper else network.maps)(a, b)


def score(
    network: Network, benchmark: Benchmark, condition: Condition
) -> dict[str, dict[str, Any]]:
    """By method: summary figures, and under "errors" the error of each scored point."""
    errors, factors = defaultdict(list), []
    plain = benchmark.trials(condition)
    trials = zip(benchmark.trials(condition, network.reads_any_frame), plain, strict=True)
    for trial, upright in tqdm(
        trials, condition.name, len(benchmark.pairs), leave=False, delay=2, disable=None
    ):
        maps = predicted_maps(network, benchmark, trial.a, trial.b)
        for method, a_to_b in zip((MODEL, UNREFINED), maps, strict=False):
            errors[method].append(trial.errors(a_to_b))
        a, b = upright.a.vertices, upright.b.vertices  # The baseline gets them unmoved.
        errors[BASELINE].append(upright.errors(nearest(a - a.mean(0), b - b.mean(0))))
        factors.append(trial.metric.diameter_per_root_area)

    def summary(per_point: list[np.ndarray]) -> dict[str, Any]:
        per_pair = np.mean(per_point, axis=1)
        by_area = np.mean(per_pair * factors)
        return {
            "error": per_pair.mean(),
            "error_by_root_area": by_area if np.isfinite(by_area) else None,
            "median_pair": np.median(per_pair),
            "worst_pair": per_pair.max(),
            "pairs": per_pair.tolist(),
            "errors": np.concatenate(per_point),
        }

    return {method: summary(per_point) for method, per_point in errors.items()}


def first_error(network: Network, benchmark: Benchmark) -> float:
    """The first figure of `evaluate`'s table."""
    condition = benchmark.conditions(network.reads_any_frame)[0]
    trials = benchmark.trials(condition, network.reads_any_frame)
    errors = [t.errors(next(predicted_maps(network, benchmark, t.a, t.b))) for t in trials]
    return float(np.mean(errors))


def evaluate(network: Network, run: Run, data: str | None, limit: int | None, out: Path) -> Report:
    if data and (parts := read_parts(Path(data))):
        report = evaluate_parts(network, Path(data), parts, limit, run.name)
    elif isinstance(shapes := scored_shapes(run, data), Unmatched):
        log.info("There is no ground truth. %s.", shapes.reason)
        report = evaluate_unlabelled(network, run, Path(data or run.config.data.path), limit)
    else:
        report = _evaluate_wholes(network, run, Benchmark(shapes, limit), limit, out)
    return Report(f"{run.description}\n{report.text}", run.origin | report.data, report.figure)


def _evaluate_wholes(
    network: Network, run: Run, benchmark: Benchmark, limit: int | None, out: Path
) -> Report:
    conditions = benchmark.conditions(network.reads_any_frame)
    results = {condition.name: score(network, benchmark, condition) for condition in conditions}
    labels = {MODEL: run.name, UNREFINED: f"{run.name}, unrefined", BASELINE: BASELINE}
    curves = {
        condition: {labels[method]: s.pop("errors") for method, s in methods.items()}
        for condition, methods in results.items()
    }

    def row(method: str, figure: str = "error", note: str = "") -> dict[str, Any]:
        figures = {condition: methods[method][figure] for condition, methods in results.items()}
        return {"model": labels[method] + note, **figures}

    rows = [row(method) for method in results[conditions[0].name]]
    rows += [
        row(MODEL, "worst_pair", ", worst pair"),
        row(MODEL, "error_by_root_area", ", ÷ √area"),
    ]
    heading = f"Mean geodesic error ÷ diameter on {benchmark.description}."
    if run.split:
        heading += run.split.seen(member.entry()[1] for member in benchmark.members)
    published = published_rows() if benchmark.is_like_faust1k else []
    if published:
        heading += "\nPublished rows are for FAUST1k, after training on SURREAL."

    match = network.match(*(benchmark.members[index].shape for index in benchmark.pairs[0]))
    match_picture(match_views(match), match.confidence_b).savefig(out / "match.png")
    headline = {condition: methods[MODEL]["error"] for condition, methods in results.items()}
    record = {
        "data": benchmark.name,
        "scored_on": benchmark.description,
        "headline": headline,
        "results": results,
        "published": published,
    }
    text = f"{heading}\n\n{table(rows + published)}"
    if network.reads_any_frame and WITH_FACES in conditions:
        fits, record["registration"] = score_fits(network, benchmark.members, limit)
        text += f"\n\n{fits}"
    return Report(text, record, cumulative_errors(curves))
