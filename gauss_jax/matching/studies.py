"""The matching paper's studies of trained runs."""

import numpy as np
from tqdm import tqdm

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.points import nearest
from gauss_jax.geometry.shape import Shape
from gauss_jax.matching.api import load_model
from gauss_jax.matching.evaluation.protocol import PAPER, Benchmark, scored_shapes
from gauss_jax.matching.evaluation.published import HEAD_ABLATION
from gauss_jax.matching.evaluation.report import predicted_maps
from gauss_jax.matching.paper.network import PairNetwork
from gauss_jax.training.definition import Selection
from gauss_jax.training.runs import Run
from gauss_jax.viz import plots, shapes
from gauss_jax.viz.colouring import position_colours
from gauss_jax.viz.report import Report, table


def _paper_network(run: Run, selection: Selection) -> tuple[PairNetwork, Benchmark]:
    network, benchmark = (
        load_model(run),
        Benchmark(scored_shapes(run, selection.data), selection.limit),
    )
    if not isinstance(network, PairNetwork):
        raise GaussJaxError(f"{run.name}: this study needs a run of the paper's architecture")
    if not (benchmark.follows_paper or network.takes_any_units):
        raise GaussJaxError(
            f"{selection.data}: this study needs 1,000-point shapes in vertex correspondence"
        )
    return network, benchmark


def _heading(runs: list[Run], benchmark: Benchmark) -> str:
    trained = "; ".join(f"{run.name}, trained on {run.data_name}" for run in runs)
    return f"{trained}. Scored on {benchmark.description}."


def _attention(
    network: PairNetwork, benchmark: Benchmark
) -> tuple[list[Shape], np.ndarray, list[dict[str, object]]]:
    """The first pair, the last layer's weights on that pair, and what kind each head is."""
    a, b = (benchmark.members[index].shape for index in benchmark.pairs[0])
    size = min(network.config.data.points, len(a.vertices), len(b.vertices))
    rows, b_rows = (np.arange(size) * len(shape.vertices) // size for shape in (a, b))
    x, y = network.prepared(a.vertices)[rows], network.prepared(b.vertices)[b_rows]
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
    for head, share in zip(heads, weights[:, :, size].mean(1).tolist(), strict=True):
        head["separator"] = share
    read = [
        s if size == len(s.vertices) else Shape(s.vertices[r]) for s, r in ((a, rows), (b, b_rows))
    ]
    return read, weights, heads


def heads(runs: list[Run], selection: Selection, point: int) -> dict[str, Report]:
    """Table 4. The mask is an argument of the compiled network, so it compiles only once."""
    network, benchmark = _paper_network(runs[0], selection)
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
    text = _heading(runs, benchmark)
    published = HEAD_ABLATION if benchmark.is_like_faust1k else []
    text += f"\n\n{table(rows)}"
    if published:
        text += (
            f"\n\nPublished for 4gh600 on FAUST1k, after training on SURREAL:\n\n{table(published)}"
        )
    figure = plots.bars({runs[0].name: errors}, "geodesic error")
    return {"heads": Report(text, {"heads": rows, "published": published}, figure)}


def attention(runs: list[Run], selection: Selection, point: int) -> dict[str, Report]:
    network, benchmark = _paper_network(runs[0], selection)
    (a, b), weights, rows = _attention(network, benchmark)
    size = len(a.vertices)
    if not 0 <= point < size:
        raise GaussJaxError(f"--point is {point}; it must be from 0 to {size - 1}")
    titles = [
        f"head {row['head']}: {row['kind']}" + (f", σ {row['σ']:.2f}" if row["σ"] else "")
        for row in rows
    ]
    on_shape = dict(zip(titles, weights[:, point, :size], strict=True))
    views = {
        title: (a, own[:size]) if row["kind"] == "self" else (b, own[size + 1 :])
        for title, row, own in zip(titles, rows, weights[:, point], strict=True)
    }
    painted = shapes.painted(views, f"weight from point {point} of A", a, point)
    first, second = (benchmark.members[index].name for index in benchmark.pairs[0])
    text = f"A is {first} and B is {second}, of {benchmark.name}. Cross heads are painted on B."
    text += f"\n\n{table(rows)}"
    images = plots.matrices(dict(zip(titles, weights, strict=True)), "query row", "key row")
    return {
        "attention": Report(text, {"heads": rows}, images),
        "attention_on_shape": Report(
            text, {t: row.tolist() for t, row in on_shape.items()}, painted
        ),
    }


def errors(runs: list[Run], selection: Selection, point: int) -> dict[str, Report]:
    """Figures 5 and 6: each run's match and errors on the best, the median and the worst pair,
    which are ranked by their mean over the runs."""
    benchmark = Benchmark(scored_shapes(runs[0], selection.data), selection.limit)
    trials = list(benchmark.trials(benchmark.conditions(False)[0]))
    networks = [load_model(run) for run in runs]
    maps = [[next(predicted_maps(n, benchmark, t.a, t.b)) for n in networks] for t in trials]
    found = np.array([[t.errors(m) for m in own] for t, own in zip(trials, maps, strict=True)])
    order, rows, pictured = np.argsort(found.mean((1, 2))), [], []
    for title, index in zip(
        ("best", "median", "worst"), order[[0, len(order) // 2, -1]], strict=True
    ):
        (a, b), trial = (benchmark.members[m] for m in benchmark.pairs[index]), trials[index]
        colours = position_colours(b.shape.vertices)
        shown = nearest(a.shape.vertices, trial.a.vertices)
        scored = nearest(a.shape.vertices, trial.a.vertices[trial.scored])
        results = {}
        for run, a_to_b, own in zip(runs, maps[index], found[index], strict=True):
            rows.append(
                {"pair": title, "a": a.name, "b": b.name, "run": run.name, "error": own.mean()}
            )
            results[run.name] = colours[trial.b_vertices[a_to_b[shown]]], own[scored], own.mean()
        pictured.append(
            shapes.Comparison(f"the {title} pair", a.shape, (b.shape, colours), results)
        )
    ranking = " Pairs are ranked by their mean error over the runs." * (len(runs) > 1)
    text = f"{_heading(runs, benchmark)}{ranking}\n\n{table(rows)}"
    return {"errors": Report(text, {"pairs": rows}, shapes.compared_matches(pictured))}
