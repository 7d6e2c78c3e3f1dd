"""`gauss-jax study`: comparisons of runs. Studies of one run live with their task."""

import argparse
import json
import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from gauss_jax import tasks
from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.io.changes import file_state
from gauss_jax.io.output import staged_folder
from gauss_jax.layers.stpc import AGGREGATIONS
from gauss_jax.matching.config import PAPER_NOISE
from gauss_jax.matching.evaluation.published import LAYER_ABLATION
from gauss_jax.segmentation.evaluation.scoring import scores
from gauss_jax.training.checkpoints import saved_steps
from gauss_jax.training.definition import Selection, task_definition
from gauss_jax.training.metrics import read_metrics
from gauss_jax.training.runs import checkpoint_folder, open_run, weights_checksum, work_path
from gauss_jax.viz import plots
from gauss_jax.viz.report import Report, table

log = logging.getLogger(__name__)

Variants = dict[str, dict[str, Any]]


def _variants(sweep: str, config: Any) -> Variants:
    """By name, the settings that each variant changes."""
    sweeps: dict[str, Variants] = {
        "gaussians": {
            "none": {"model.sigmas": ()},
            "fixed": {},
            "learnt": {"model.learn_sigmas": True},
            "noise": {"data.noise": PAPER_NOISE},
        },
        "atoms": {f"atoms{count}": {"model.atoms": count} for count in (1, 4, 9, 16, 25, 36)},
        "aggregation": {k: {"model.aggregation": k} for k in AGGREGATIONS},
        "dictionary": {
            "squared": {"loss.decorrelation": "squared"},
            "signed": {"loss.decorrelation": "signed"},
            "no_decorrelation": {"loss.decorrelation_weight": 0.0},
            "sharpness1": {"model.sharpness": 1.0},
        },
        "folds": {f"area{area}": {"data.test_area": area} for area in range(1, 7)},
    }
    choose("the sweep", sweep, ("layers", *sweeps))
    task = "pair_matching" if sweep in ("layers", "gaussians") else "segmentation"
    if config.task != task:
        raise GaussJaxError(f"the '{sweep}' sweep needs a {task} config")
    if sweep == "layers":
        single = {f"layer{i}": {"model.gaussian_layers": (i,)} for i in range(config.model.layers)}
        return single | {"all": {}}
    if sweep == "gaussians" and not (config.data.subsample or config.data.vary_sampling):
        return sweeps[sweep] | {"resampled": {"data.resample": True}}
    return sweeps[sweep]


PUBLISHED = {
    "layers": LAYER_ABLATION,
    "atoms": {"atoms1": 0.6487, "atoms25": 0.6656},
    "aggregation": {
        "stpc": 0.6656,
        "unordered": 0.6415,
        "max": 0.6531,
        "mean": 0.6417,
        "sum": 0.6487,
    },
}


def _evaluation(
    run: str, args: argparse.Namespace, checkpoint: str, folder: Path
) -> dict[str, Any]:
    """Kept in `folder`, so that an interrupted study scores nothing twice."""
    opened = open_run(run, checkpoint)
    data = [Path(args.data), *sorted(Path(args.data).rglob("*"))] if args.data else []
    states = [[str(path), *file_state(path)] for path in data if path.is_file()]
    key = [weights_checksum(opened), [args.limit, args.split, args.votes], states]
    stored = folder / f"scored_{checkpoint}.json"
    if stored.exists() and (record := json.loads(stored.read_text()))["key"] == key:
        return record
    report = tasks.evaluate(run, args.data, folder, checkpoint, args.limit, args.split, args.votes)
    record = report.data | {"key": key}
    with staged_folder(folder) as scratch:
        (scratch / stored.name).write_text(json.dumps(record))
    return record


def _bars(rows: list[dict[str, Any]], name: str, measures: list[str]) -> Any:
    return plots.bars(
        {m: {row[name]: row[m] for row in rows if row.get(m) is not None} for m in measures}, ""
    )


def compare(args: argparse.Namespace) -> Report:
    """Tables 1 to 3."""
    rows = []
    for number, run in enumerate(args.runs):
        has_best = bool(saved_steps(checkpoint_folder(work_path(run), "best")))
        for checkpoint in ("latest", "best")[: 1 + has_best]:
            record = _evaluation(run, args, checkpoint, args.out / f"{number}_{Path(run).name}")
            name = ("best." if checkpoint == "best" else "") + run
            rows.append(
                {
                    "model": name,
                    "trained on": record["trained_on"],
                    "step": record["step"],
                    "scored on": record.get("scored_on"),
                    **record["headline"],
                }
            )
    rows += [
        row | {"trained on": "SURREAL", "scored on": "FAUST1k"}
        for row in record.get("published", [])
    ]
    return Report(table(rows), {"rows": rows}, _bars(rows, "model", list(record["headline"])))


def sweep(args: argparse.Namespace) -> Report:
    """Trains and scores each variant with each seed; finished work is not repeated."""
    if not args.config:
        raise GaussJaxError("a sweep needs --config, the config that it varies")
    name, rows, runs, confusions = args.runs[0], [], {}, []
    for variant, settings in _variants(
        name, tasks.load_config(args.config, *args.overrides)
    ).items():
        figures = defaultdict(list)
        for seed in range(args.seeds):
            config, workdir = (
                tasks.load_config(args.config, *args.overrides),
                args.out / f"{variant}_seed{seed}",
            )
            config.update_from_flattened_dict(settings | {"seed": config.seed + seed})
            tasks.train(config, workdir)
            record = _evaluation(str(workdir), args, args.checkpoint, workdir)
            confusions.append(np.array(record.get("confusion", 0)))
            for measure, value in record["headline"].items():
                figures[measure].append(value)
        runs[variant] = figures
        row: dict[str, Any] = {"variant": variant}
        for measure, values in figures.items():
            row |= {measure: np.mean(values)} | (
                {f"{measure} ±": np.ptp(values) / 2} if args.seeds > 1 else {}
            )
        rows.append(row)
    if name == "folds":  # Six-fold scores come from the summed confusion, not from the mean of six.
        rows.append(
            {
                "variant": "six-fold",
                **{k: v for k, v in scores(np.stack(confusions).sum(0)).items() if k != "IoU"},
            }
        )
    measure = "clean" if name == "layers" else "mIoU"
    rows += [
        {"variant": f"{k} (published)", measure: v} for k, v in PUBLISHED.get(name, {}).items()
    ]
    data = "the other areas" if name == "folds" else record["trained_on"]
    text = f"Trained on {data}; ± is half the range over {args.seeds} seed(s)."
    text += " Published rows are for the paper's own data." * (name in PUBLISHED)
    return Report(
        f"{text}\n\n{table(rows)}",
        {"rows": rows, "seeds": runs},
        _bars(rows, "variant", list(figures)),
    )


def curves(args: argparse.Namespace) -> Report:
    """Loss, errors and σ against the step."""
    series: dict[str, dict[str, Any]] = defaultdict(dict)
    for run in args.runs:
        if not (logged := read_metrics(work_path(run))):
            raise GaussJaxError(f"{run}: has no logged steps in metrics.jsonl")
        for quantity in ("loss", "validation_error", "test_error", "sigma"):
            found = [row for row in logged if quantity in row]
            for index, values in enumerate(
                np.abs([np.atleast_1d(row[quantity]) for row in found]).T
            ):
                label = Path(run).name + (f" σ{index}" if quantity == "sigma" else "")
                series[quantity][label] = [row["step"] for row in found], values.tolist()
    rows = [
        {"quantity": quantity, "run": label, "step": steps[-1], "last value": values[-1]}
        for quantity, by_run in series.items()
        for label, (steps, values) in by_run.items()
    ]
    return Report(table(rows), series, plots.curves(series))


def run_study(args: argparse.Namespace) -> Report:
    across_runs = {"compare": compare, "sweep": sweep, "curves": curves}
    if args.study in across_runs:
        reports = {args.study: across_runs[args.study](args)}
    else:
        if len(args.runs) > 1 and args.study != "errors":
            raise GaussJaxError(f"the '{args.study}' study takes one run")
        runs = [open_run(source, args.checkpoint) for source in args.runs]
        if len({run.name for run in runs}) < len(runs):
            runs = [run._replace(name=name) for run, name in zip(runs, args.runs, strict=True)]
        studies = task_definition(runs[0].config.task).studies()
        if args.study not in studies:
            raise GaussJaxError(f"{runs[0].name}: the '{args.study}' study is for the other task")
        selection = Selection(args.data, args.limit, args.split, args.votes)
        reports = studies[args.study](runs, selection, args.point)
    with staged_folder(args.out) as scratch:
        for name, report in reports.items():
            report.save(scratch / name)
    log.info("The table, JSON and pictures are in %s.", args.out)
    return reports[args.study]
