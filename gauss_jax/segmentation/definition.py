"""The segmentation task. Imports are lazy, so that loading a model is quick."""

from collections.abc import Callable
from pathlib import Path

from ml_collections import ConfigDict

from gauss_jax.segmentation.architecture import architecture
from gauss_jax.segmentation.config import stpc_config
from gauss_jax.segmentation.segmenter import Segmenter
from gauss_jax.training.config import completed
from gauss_jax.training.definition import Selection, Study, TaskDefinition
from gauss_jax.training.runs import Run
from gauss_jax.training.task import Task
lazy from gauss_jax.segmentation.data.meanings import inferred_meanings
lazy from gauss_jax.segmentation.evaluation.report import evaluate, iou_error
lazy from gauss_jax.segmentation.evaluation.selection import chosen_clouds
lazy from gauss_jax.segmentation.studies import coefficients
lazy from gauss_jax.segmentation.task import build_task
lazy from gauss_jax.viz.report import Report


class Segmentation(TaskDefinition):
    def defaults(self) -> ConfigDict:
        return stpc_config()

    def resolved(self, config: ConfigDict) -> ConfigDict:
        if config.data.get("infer_meanings") and config.data.path:
            config = completed(config, stpc_config())
            config.data.meanings = inferred_meanings(config.data)
        return config

    def build(self, config: ConfigDict) -> Task:
        return build_task(config)

    def load(self, run: Run) -> Segmenter:
        config = completed(run.config, stpc_config())
        return architecture(config).segmenter(config, run.variables)

    def evaluate(self, run: Run, selection: Selection, scratch: Path, out: Path) -> Report:
        return evaluate(self.load(run), run, selection, scratch, out)

    def tester(self, untrained: Run, selection: Selection) -> Callable[[Run], float]:
        clouds = chosen_clouds(untrained, untrained.config.data, selection)
        return lambda run: iou_error(self.load(run), clouds)

    def studies(self) -> dict[str, Study]:
        return {"coefficients": coefficients}
