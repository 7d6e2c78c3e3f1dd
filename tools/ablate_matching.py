"""What each stage of matching and registration gains: errors with that stage alone switched off.

    python -m tools.ablate_matching                         # the shipped model, on generated bodies
    python -m tools.ablate_matching RUN FOLDER [STAGE ...]  # a run, on shapes with ground truth

The bodies come from a random stream of their own, and are scanned by other code than training's.
"""

import sys
from collections.abc import Iterator
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

import gauss_jax
from gauss_jax.bodies.body import load_body
from gauss_jax.geometry.coarsening import connected
from gauss_jax.geometry.shape import Shape
from gauss_jax.matching.data.collection import generated_members
from gauss_jax.matching.evaluation.fits import surface_errors
from gauss_jax.matching.evaluation.protocol import Benchmark, randomly_moved, scored_shapes
from gauss_jax.matching.evaluation.report import first_error
from gauss_jax.matching.evaluation.scoring import GeodesicError
from gauss_jax.matching.stages import Stages
from gauss_jax.matching.template import network as template_network
from gauss_jax.training.runs import open_run
from tests.scans import cloud_of, part_of, visible
from tools.ablation import ablation, remembered

PAIRS, FITS, SCORED = 24, 12, 300
TEMPLATE = load_body().rest
NAMES = [field.name for field in fields(Stages)]
MATCHING, REGISTRATION = NAMES[: NAMES.index("proportions")], NAMES[NAMES.index("proportions") :]


class Case(NamedTuple):
    a: Shape
    b: Shape
    scored: np.ndarray  # Rows of a,
    true: np.ndarray  # and their vertices on the whole B.
    b_rows: np.ndarray  # The vertex of the whole B for each row of b.
    is_shown: np.ndarray  # Whether a has each vertex.
    metric: GeodesicError


def cases(kind: str) -> Iterator[Case]:
    count, rng = PAIRS // (4 if kind == "copies" else 1), np.random.default_rng(0)
    bodies = [m.shape for m in generated_members("ablation", 2 * count, kind == "same vertices")]
    for a, whole in zip(bodies[::2], bodies[1::2], strict=True):
        rows = every = np.arange(len(a.vertices))
        b, whole = (a, a) if kind == "copies" else (whole, whole)
        if kind == "same vertices":
            a, b = Shape(a.vertices), Shape(b.vertices)
        elif kind == "views":
            rows = every[visible(a, rng.normal(size=3) * (1, 0.3, 1))]
            a = Shape(a.vertices[rows])
        elif kind == "noisy scans":
            rows = rng.permutation(every)[:2500]
            floor = rng.uniform(-1, 1, (2000, 3)) * (1, 0.002, 1) + (0, a.vertices[:, 1].min(), 0)
            body = a.vertices[rows] + rng.normal(0, 0.005, (len(rows), 3))
            a = Shape(np.vstack([body, floor, rng.normal(0, 2, (30, 3))]))
        (a, a_rows), (b, b_rows) = randomly_moved(a, rng), randomly_moved(b, rng)
        scored = np.flatnonzero(a_rows < len(rows))[:SCORED]
        is_shown = np.isin(every, rows) | (kind != "views")
        yield Case(a, b, scored, rows[a_rows[scored]], b_rows, is_shown, GeodesicError(whole))


def match_errors(network: Any, sets: dict[str, list[Case]]) -> dict[str, float]:
    row = {}
    for kind, own in sets.items():
        errors, right = [], []
        for case in own:
            match = network.match(case.a, case.b)
            errors.append(case.metric.errors(case.b_rows[match.a_to_b[case.scored]], case.true))
            right.append(np.mean(match.has_match_b == case.is_shown[case.b_rows]))
        row[kind] = float(np.mean(errors))
        if kind == "views":
            row["has_match right"] = float(np.mean(right))
    return row


def whole_fit(network: Any, body: Shape) -> dict[str, float]:
    """In millimetres. Jitter is the move from one scan of a body to the next of the same."""
    fit = gauss_jax.register(TEMPLATE, cloud_of(body, 20_000), network)
    again = gauss_jax.register(TEMPLATE, cloud_of(body, 20_000, 1), network, previous=fit)
    surface = surface_errors(Shape(fit.vertices, fit.faces), body)["surface distance"]
    return {
        "vertex error": gaps(fit, body).mean(),
        "surface distance": 1000 * surface,
        "jitter": gaps(fit, again).mean(),
    }


def partial_fits(network: Any, body: Shape) -> dict[str, float]:
    """A view from the front, and a body without its lower legs, which should keep their shape."""
    heights = TEMPLATE.vertices[:, 1]
    is_seen, is_kept = visible(body, (0, 0, 1)), heights > np.quantile(heights, 0.2)
    view, cut = (
        gauss_jax.register(TEMPLATE, cloud_of(part_of(body, rows), 10_000), network)
        for rows in (is_seen, is_kept)
    )
    return {
        "view: vertex error": gaps(view, body)[is_seen].mean(),
        "cut: vertex error": gaps(cut, body)[is_kept].mean(),
        "cut: stretch of the rest": connected(TEMPLATE)[0].stretch(cut.vertices, ~is_kept),
    }


def gaps(first: Any, second: Any) -> np.ndarray:
    return 1000 * np.linalg.norm(first.vertices - second.vertices, axis=1)


def fit_errors(network: Any) -> dict[str, float]:
    bodies = (member.shape for member in generated_members("ablation", FITS, coarse=False))
    rows = [whole_fit(network, body) | partial_fits(network, body) for body in bodies]
    return {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}


def main(model: str = "human", data: str | None = None, *names: str) -> None:
    template_network._forward = remembered(template_network._forward)
    network = gauss_jax.load(model)
    if data:
        benchmark = Benchmark(scored_shapes(open_run(model), data), None)
        print(ablation(network, names or MATCHING, lambda n: {"error": first_error(n, benchmark)}))
        return
    kinds = "meshes", "same vertices", "noisy scans", "copies", "views"
    sets = {kind: [*cases(kind)] for kind in kinds}
    print(ablation(network, MATCHING, lambda n: match_errors(n, sets)), end="\n\n", flush=True)
    print(ablation(network, REGISTRATION, fit_errors))


if __name__ == "__main__":
    main(*sys.argv[1:])
