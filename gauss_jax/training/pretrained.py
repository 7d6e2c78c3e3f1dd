"""Fine-tuning: start a run from another run's weights."""

import logging

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.training.runs import open_run
from gauss_jax.training.stored import flatten
from gauss_jax.training.task import LOSS_PARAMS, TRAINING_ONLY, Task, Variables

log = logging.getLogger(__name__)

OUTPUT_LAYER = "output"


def pretrained_arrays(config: ConfigDict, task: Task, shapes: Variables) -> dict[str, np.ndarray]:
    """By flat name, everything learnt except an output layer whose meaning has changed."""
    source = config.train.init_from
    run = open_run(source)
    if run.config.task != config.task:
        raise GaussJaxError(f"{source}: is a {run.config.task} model, not a {config.task} one")
    keeps_output = task.shares_outputs(run.variables)
    pretrained, taken = flatten(run.variables), {}
    for key, array in flatten(shapes).items():
        collection, module = key.split("/")[:2]
        if collection in ("constants", TRAINING_ONLY, LOSS_PARAMS) or (
            module == OUTPUT_LAYER and not keeps_output
        ):
            continue
        if key not in pretrained or pretrained[key].shape != array.shape:
            raise GaussJaxError(
                f"{source}: has another architecture; it has no {key} of shape {array.shape}"
            )
        taken[key] = pretrained[key]
    log.info("Starting from %s%s.", source, "" if keeps_output else ", with a new output layer")
    return taken
