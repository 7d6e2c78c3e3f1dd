"""From a config to its task. Each task's code loads only when it is asked for."""

import dataclasses
import itertools
import json
import logging
import os
import re
import runpy
from pathlib import Path
from typing import Any

lazy from absl import flags
lazy from ml_collections import ConfigDict, config_flags

from gauss_jax import runtime
from gauss_jax.choices import SHIPPED
from gauss_jax.errors import GaussJaxError, first_line, reading, writing
from gauss_jax.io.output import is_ours, staged_folder
lazy from gauss_jax.training import loop
lazy from gauss_jax.training.config import check_training, completed, from_stored
lazy from gauss_jax.training.definition import Selection, load_run, task_definition
lazy from gauss_jax.training.migrations import migrated_record
lazy from gauss_jax.training.names import refuse_bundled_code
lazy from gauss_jax.training.runs import Run, open_run, work_path
lazy from gauss_jax.training.task import Task
lazy from gauss_jax.viz.report import Report

log = logging.getLogger(__name__)


def built_in_configs() -> dict[str, Path]:
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def config_file(name: str) -> Path:
    """A config's file, given its path or the name of one that comes with the package."""
    if Path(name).is_file():
        return Path(name)
    known = built_in_configs()
    bare = name.removeprefix("configs/").removesuffix(".py")
    if bare not in known:
        raise GaussJaxError(f"{name}: no such config file; built in are {', '.join(known)}")
    return known[bare]


def load_config(name: str, *overrides: str) -> ConfigDict:
    """A config with overrides applied, each of the form `--config.KEY=VALUE`."""
    path = config_file(name)
    argv, values = ["train", *overrides], flags.FlagValues()
    if wrong := [flag for flag in overrides if flag.startswith("--") and "--config." not in flag]:
        raise GaussJaxError(f"unexpected argument {wrong[0]}; use --config.KEY=VALUE")
    stored = _stored_config(path) if path.suffix == ".json" else None
    try:
        # ml-collections' own loader of files needs `load_module`, which Python 3.15 lacks.
        get_config = (
            runpy.run_path(str(path)).get("get_config") if stored is None else lambda: stored
        )
        if not get_config:
            raise GaussJaxError("has no function get_config")
        config = get_config()
        config_flags.DEFINE_config_dict("config", config, flag_values=values, sys_argv=argv)
        unused = values(argv)[1:]
        config = values.config
    except Exception as error:  # A config is the user's own Python, and may raise anything.
        cause = error.__context__ if isinstance(error, AttributeError) else error
        if isinstance(cause, KeyError):  # ml-collections adds the nearest key on a second line.
            key = str(cause.args[0]).replace("\n", ". ")
            raise GaussJaxError(f"{name}: has no key {key}") from error
        raise GaussJaxError(f"{name}: {first_line(error)}") from error
    if unused:
        raise GaussJaxError(f"unexpected argument {unused[0]}; use --config.KEY=VALUE")
    return config


def _stored_config(path: Path) -> ConfigDict:
    """A run's `config.json`, with the keys that were added since."""
    with reading(path, "a run's config.json"):
        settings = migrated_record(json.loads(path.read_bytes()), path)["config"]
        is_run_folder = (path.parent / "checkpoints").is_dir()
        refuse_bundled_code(settings, path.parent if is_run_folder else path)
        stored = from_stored(settings)
    return completed(stored, task_definition(stored.task).defaults())


def build_task(config: ConfigDict) -> Task:
    definition = task_definition(config.task)
    config = completed(config, defaults := definition.defaults())
    check_training(config)
    task = dataclasses.replace(definition.build(config), defaults=defaults)
    if not config.train.test_data:
        return task
    run = Run(config, {}, 0, task.data_name, "this run", task.split)
    error = definition.tester(run, Selection(config.train.test_data, config.train.test_limit))
    return dataclasses.replace(
        task, test=lambda variables: error(run._replace(variables=variables))
    )


def train(config: ConfigDict, workdir: str | os.PathLike[str]) -> None:
    """Train as `config` says, or resume the run that is in `workdir`."""
    runtime.keep_freed_memory()
    runtime.compile_quickly_on_gpus()
    if config.train.get("device_per_core"):
        runtime.device_per_core(max(1, config.train.batch_size))
    config = task_definition(config.task).resolved(config)
    task = build_task(config)
    with writing(workdir):
        loop.train(config, task, work_path(workdir))


def load(source: str | os.PathLike[str], checkpoint: str = "latest") -> Any:
    """A trained model from a run folder, an exported `.npz`, or "human", "aerial" or "paper".

    A run of the paper's architecture has `remap(x, y)`. Any result can be given as `model` to
    `match` or `segment`, which saves loading it for each call.
    """
    return load_run(open_run(source, checkpoint))


def evaluate(
    source: str | os.PathLike[str],
    data: str | None = None,
    out: str | os.PathLike[str] | None = None,
    checkpoint: str = "latest",
    limit: int | None = None,
    split: str | None = None,
    votes: int | None = None,
) -> Report:
    """Score a model on `data`, or on its held-out data; write the report to `out` or the run.

    For segmentation, `split` chooses the clouds and `votes` is the count of passes to average.
    """
    run = open_run(source, checkpoint)
    is_folder = source not in SHIPPED and Path(source).is_dir()
    out = Path(out or (source if is_folder else Path("runs") / f"{run.name}-evaluation"))
    stem = "evaluation" if checkpoint == "latest" else f"evaluation_{checkpoint}"
    stem += "_" + re.sub(r"\W+", "-", split)[:60] if split else ""
    asked = data and str(Path(data).resolve())
    out, selection = _free_folder(out, asked), Selection(data, limit, split, votes)
    with staged_folder(out) as scratch:
        report = task_definition(run.config.task).evaluate(run, selection, scratch, out)
        report.data["data_path"] = asked
        report.save(scratch / stem)
    log.info("The table, JSON and pictures are in %s.", out)
    return report


def _free_folder(out: Path, data: str | None) -> Path:
    """`out`, unless a result there is for other data or is not known to be ours; else within it."""
    name = f"evaluation-{Path(data).stem if data else 'held-out'}"
    numbered = (out / f"{name}-{number}" for number in itertools.count(2))
    for folder in itertools.chain([out, out / name], numbered):
        results = list(folder.glob("evaluation*.json"))
        if all(is_ours(p) and json.loads(p.read_bytes())["data_path"] == data for p in results):
            break
    return folder
