"""The two matching tasks. Each method imports what it needs, so that loading a model is quick."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.matching.config import pair_config, template_config
from gauss_jax.training.definition import Selection, Study, TaskDefinition
from gauss_jax.training.runs import Run
from gauss_jax.training.task import Task

if TYPE_CHECKING:
    from gauss_jax.matching.pipeline.network import Network
    from gauss_jax.viz.report import Report


class Matching(TaskDefinition):
    """A task whose `load` gives a `pipeline.network.Network`, which is all that scoring needs."""

    def evaluate(self, run: Run, selection: Selection, scratch: Path, out: Path) -> Report:
        from gauss_jax.matching.evaluation.report import evaluate

        if selection.split or selection.votes:
            raise GaussJaxError(f"{run.name}: --split and --votes are for segmentation models")
        return evaluate(self.load(run), run, selection.data, selection.limit, scratch)

    def tester(self, untrained: Run, selection: Selection) -> Callable[[Run], float]:
        from gauss_jax.matching.evaluation.protocol import Benchmark
        from gauss_jax.matching.evaluation.report import first_error

        benchmark = Benchmark(untrained, selection.data, selection.limit)
        return lambda run: first_error(self.load(run), benchmark)

    def studies(self) -> dict[str, Study]:
        from gauss_jax.matching.studies import attention, errors, heads

        return {"heads": heads, "attention": attention, "errors": errors}


class PairMatching(Matching):
    def defaults(self) -> ConfigDict:
        return pair_config()

    def build(self, config: ConfigDict) -> Task:
        from gauss_jax.matching.paper.task import build_task

        return build_task(config)

    def load(self, run: Run) -> Network:
        from gauss_jax.matching.paper.network import PairNetwork

        return PairNetwork(run.config, run.variables)

    def state_dict(self, run: Run) -> dict[str, Any]:
        from gauss_jax.matching.paper.state_dict import to_state_dict

        return to_state_dict(run)


class TemplateMatching(Matching):
    def defaults(self) -> ConfigDict:
        return template_config()

    def build(self, config: ConfigDict) -> Task:
        from gauss_jax.matching.template.task import build_task

        return build_task(config)

    def load(self, run: Run) -> Network:
        from gauss_jax.matching.template.network import TemplateNetwork

        return TemplateNetwork(run.config, run.variables, run.data_name)
