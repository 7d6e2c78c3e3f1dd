"""The two matching tasks. Imports are lazy, so that loading a model is quick."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.matching.config import pair_config, template_config
from gauss_jax.training.definition import Selection, Study, TaskDefinition
from gauss_jax.training.runs import Run
from gauss_jax.training.task import Task
lazy from gauss_jax.matching.evaluation.protocol import Benchmark, scored_shapes
lazy from gauss_jax.matching.evaluation.report import evaluate, first_error
lazy from gauss_jax.matching.paper.network import PairNetwork
lazy from gauss_jax.matching.paper.state_dict import to_state_dict
lazy from gauss_jax.matching.paper.task import build_task as build_pair_task
lazy from gauss_jax.matching.pipeline.network import Network
lazy from gauss_jax.matching.studies import attention, errors, heads
lazy from gauss_jax.matching.template.network import TemplateNetwork
lazy from gauss_jax.matching.template.task import build_task as build_template_task
lazy from gauss_jax.viz.report import Report


class Matching(TaskDefinition):
    """A task whose `load` gives a `pipeline.network.Network`, which is all that scoring needs."""

    def evaluate(self, run: Run, selection: Selection, scratch: Path, out: Path) -> Report:
        if selection.split or selection.votes:
            raise GaussJaxError(f"{run.name}: --split and --votes are for segmentation models")
        return evaluate(self.load(run), run, selection.data, selection.limit, scratch)

    def tester(self, untrained: Run, selection: Selection) -> Callable[[Run], float]:
        benchmark = Benchmark(scored_shapes(untrained, selection.data), selection.limit)
        return lambda run: first_error(self.load(run), benchmark)

    def studies(self) -> dict[str, Study]:
        return {"heads": heads, "attention": attention, "errors": errors}


class PairMatching(Matching):
    def defaults(self) -> ConfigDict:
        return pair_config()

    def build(self, config: ConfigDict) -> Task:
        return build_pair_task(config)

    def load(self, run: Run) -> Network:
        return PairNetwork(run.config, run.variables)

    def state_dict(self, run: Run) -> dict[str, Any]:
        return to_state_dict(run)


class TemplateMatching(Matching):
    def defaults(self) -> ConfigDict:
        return template_config()

    def build(self, config: ConfigDict) -> Task:
        return build_template_task(config)

    def load(self, run: Run) -> Network:
        return TemplateNetwork(run.config, run.variables)
