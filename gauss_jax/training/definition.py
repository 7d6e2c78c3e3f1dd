"""What the commands need of a task, and the way there from `config.task`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.training.config import task_config
from gauss_jax.training.names import named_class
from gauss_jax.training.runs import Run
from gauss_jax.training.task import Task
lazy from gauss_jax.viz.report import Report

# Runs store these short names, so the classes are free to move.
SHORT_NAMES = {
    "pair_matching": "gauss_jax.matching.definitions:PairMatching",
    "template_matching": "gauss_jax.matching.definitions:TemplateMatching",
    "segmentation": "gauss_jax.segmentation.definition:Segmentation",
}


class Selection(NamedTuple):
    """What to score a model on."""

    data: str | None = None  # By default, the run's held-out data.
    limit: int | None = None  # Of the pairs or clouds.
    split: str | None = None
    votes: int | None = None


Study = Callable[[list[Run], Selection, int], dict[str, "Report"]]  # The number is --point.


class TaskDefinition:
    """Subclass this for a task of your own. Training needs only `build`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def defaults(self) -> ConfigDict:
        """The values that stored runs take for keys that they lack."""
        return task_config(self.name)

    def build(self, config: ConfigDict) -> Task:
        raise self._lacks("build")

    def resolved(self, config: ConfigDict) -> ConfigDict:
        """With the settings that follow from the data, as the run will store it."""
        return config

    def load(self, run: Run) -> Any:
        raise self._lacks("load")

    def evaluate(self, run: Run, selection: Selection, scratch: Path, out: Path) -> Report:
        """Files written to `scratch` move to `out` once all are complete."""
        raise self._lacks("evaluate")

    def tester(self, untrained: Run, selection: Selection) -> Callable[[Run], float]:
        """Open a test set once. The result gives a run's error on it."""
        raise self._lacks("tester")

    def studies(self) -> dict[str, Study]:
        return {}

    def state_dict(self, run: Run) -> dict[str, Any] | None:
        """The weights in PyTorch's layout, if there is a PyTorch network that takes them."""
        return None

    def _lacks(self, method: str) -> GaussJaxError:
        return GaussJaxError(f"the task {self.name} has no `{method}` method")


def task_definition(name: str) -> TaskDefinition:
    if ":" not in name:
        choose("task", name, (*SHORT_NAMES, "package.module:Name"))
    return named_class("task", SHORT_NAMES.get(name, name), TaskDefinition)(name)


def load_run(run: Run) -> Any:
    return task_definition(run.config.task).load(run)
