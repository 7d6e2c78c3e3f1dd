"""The matching paper's studies of one run."""

import numpy as np
from tqdm import tqdm

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.points import centre_by_density, nearest
from gauss_jax.geometry.shape import Shape
from gauss_jax.matching.api import load_model
from gauss_jax.matching.evaluation.protocol import PAPER, Benchmark
from gauss_jax.matching.evaluation.report import predicted_maps
from gauss_jax.matching.paper.batches import SURREAL_SCALE
from gauss_jax.matching.paper.network import PairNetwork
from gauss_jax.training.runs import Run
from gauss_jax.viz import plots, shapes
from gauss_jax.viz.report import Report, table


def _paper_network(run: Run, data: str | None, limit: int | None) -> tuple[PairNetwork, Benchmark]:
    network, benchmark = load_model(run), Benchmark(run, data, limit)
    if not isinstance(network, PairNetwork):
        raise GaussJaxError(f"{run.name}: this study needs a run of the paper's architecture")
    if not benchmark.follows_paper:
        raise GaussJaxError(f"{data}: this study needs 1,000-point shapes in vertex correspondence")
    return network, benchmark


def _attention(
    network: PairNetwork, benchmark: Benchmark
) -> tuple[Shape, np.ndarray, list[dict[str, object]]]:
    """The first pair's A, the last layer's weights on that pair, and what kind each head is."""
    a, b = (benchmark.members[index].shape for index in benchmark.pairs[0])
    size = min(network.config.data.points, len(a.vertices))
    rows = np.arange(size) * len(a.vertices) // size
    x, y = (centre_by_density(shape.vertices * SURREAL_SCALE)[rows] for shape in (a, b))
    weights = network.last_attention(x, y)
    own = weights[:, :size, :size].sum((1, 2)) + weights[:, size + 1 :, size + 1 :].sum((1, 2))
    other = weights[:, :size, size + 1 :].sum((1, 2)) + weights[:, size + 1 :, :size].sum((1, 2))
    sigmas = np.abs(network.variables["params"].get("sigmas", [])).tolist()
    heads = [
        {"head": head, "kind": "self" if share >= 0.5 else "cross", "own shape": share, "σ": sigma}
        for head, (share, sigma) in enumerate(
            zip(
                (own / (own + other)).tolist(),
                [None] * (len(own) - len(sigmas)) + sigmas,
                strict=True,
            )
        )
    ]
    return (a if size == len(a.vertices) else Shape(a.vertices[rows])), weights, heads


def heads(run: Run, data: str | None, limit: int | None, point: int) -> dict[str, Report]:
    """Table 4. The mask is an argument of the compiled network, so it compiles only once."""
    network, benchmark = _paper_network(run, data, limit)
    rows: list[dict[str, object]] = [{"head": None, "kind": "full model"}]
    rows += _attention(network, benchmark)[2]
    errors = {}
    for row, head in zip(
        tqdm(rows, "Masking", leave=False, disable=None), [None, *range(len(rows) - 1)], strict=True
    ):
        trials = benchmark.trials(PAPER[0])
        error = float(
            np.mean(
                [t.errors(network.protocol_map(t.a.vertices, t.b.vertices, head)) for t in trials]
            )
        )
        row["error"] = errors[
            "full model" if head is None else f"without head {head} ({row['kind']})"
        ] = error
    return {
        "heads": Report(
            table(rows), {"heads": rows}, plots.bars({run.name: errors}, "geodesic error")
        )
    }


def attention(run: Run, data: str | None, limit: int | None, point: int) -> dict[str, Report]:
    shape, weights, rows = _attention(*_paper_network(run, data, limit))
    size = len(shape.vertices)
    if not 0 <= point < size:
        raise GaussJaxError(f"--point is {point}; it must be from 0 to {size - 1}")
    titles = [
        f"head {row['head']}: {row['kind']}" + (f", σ {row['σ']:.2f}" if row["σ"] else "")
        for row in rows
    ]
    on_shape = dict(zip(titles, weights[:, point, :size], strict=True))
    painted = shapes.painted(
        {title: (shape, row) for title, row in on_shape.items()}, f"weight from point {point}"
    )
    images = plots.matrices(dict(zip(titles, weights, strict=True)), "query row", "key row")
    return {
        "attention": Report(table(rows), {"heads": rows}, images),
        "attention_on_shape": Report(
            table(rows), {t: row.tolist() for t, row in on_shape.items()}, painted
        ),
    }


def errors(run: Run, data: str | None, limit: int | None, point: int) -> dict[str, Report]:
    """The error of each point, painted on the best, the median and the worst pair."""
    network, benchmark = load_model(run), Benchmark(run, data, limit)
    trials = list(benchmark.trials(benchmark.conditions(False)[0]))
    found = [t.errors(next(predicted_maps(network, benchmark, t.a, t.b))) for t in trials]
    order, rows, views = np.argsort(np.mean(found, axis=1)), [], {}
    for title, index in (
        ("best", order[0]),
        ("median", order[len(order) // 2]),
        ("worst", order[-1]),
    ):
        a, b = (benchmark.members[member] for member in benchmark.pairs[index])
        rows.append({"pair": title, "a": a.name, "b": b.name, "error": found[index].mean()})
        scored = trials[index].a.vertices[trials[index].scored]
        views[f"{title}: {found[index].mean():.4f}"] = (
            a.shape,
            found[index][nearest(a.shape.vertices, scored)],
        )
    return {
        "errors": Report(table(rows), {"pairs": rows}, shapes.painted(views, "geodesic error", 0.2))
    }


STUDIES = {"heads": heads, "attention": attention, "errors": errors}
