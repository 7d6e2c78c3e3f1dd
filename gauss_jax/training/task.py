"""What a task hands to the trainer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Key
from ml_collections import ConfigDict

from gauss_jax.training.source import Batch
from gauss_jax.training.split import Split

Variables = dict[str, Any]  # Flax collections: "params", and any model state.
TRAINING_ONLY = "training"  # A collection that checkpoints keep, but exports and fine-tunes do not.
LOSS_PARAMS = "loss_params"  # Another such, for a loss's own parameters, which are trained.
Terms = Array | dict[str, Array]  # A loss, or the named terms whose sum it is.


class Examples(NamedTuple):
    """The part of a step's batch that one device handles in one pass."""

    batch: Batch
    mask: Bool[Array, " examples"]  # False for padding.
    keys: Key[Array, " examples"]  # The same for an example however the batch is divided.
    axis_name: str | None  # For statistics across devices.


class Subset(NamedTuple):
    """Between the stored parameters and the part that is trained, which is all that the loss and
    the optimiser see."""

    take: Callable[[Any], Any] = lambda params: params
    put: Callable[[Any], Any] = lambda part: part


@dataclass(frozen=True, kw_only=True)
class Task:
    init: Callable[[Array], Variables]
    # A pure function of the step. Threads call it, or processes if it is a `BatchSource`.
    batch: Callable[[int], Batch]
    # These examples' additive share of the step's loss, and the collections that changed.
    loss: Callable[[Variables, Examples], tuple[Terms, Variables]]
    # An error on held-out data, if there is any; lower is better.
    validate: Callable[[Variables], float] | None
    examples: int
    steps_per_epoch: int
    data_name: str
    cpu_micro_batch: int
    # An error on a test set, which is logged and decides nothing.
    test: Callable[[Variables], float] | None = None
    # Text with which a finished run ends.
    summary: Callable[[Variables], str] | None = None
    trained: Subset = field(default_factory=Subset)
    # What the user should know before the run begins.
    notes: tuple[str, ...] = ()
    # Parameters shown beside the loss, by label.
    watch: Callable[[Variables], dict[str, Array]] = lambda params: {}
    # Factors on the learning rate of top-level parameters.
    rate_factors: dict[str, float] = field(default_factory=dict)
    # Whether a pretrained model's outputs mean the same; if not, "output" starts afresh.
    shares_outputs: Callable[[Variables], bool] = lambda pretrained: True
    # The values that stored runs take for the keys that they lack.
    defaults: ConfigDict | None = None
    # The content of the data, unless it is generated.
    split: Split | None = None
    # Changes to the variables, made on the host once these shares of the run's steps are done.
    host_updates: dict[float, Callable[[Variables], Variables]] = field(default_factory=dict)
    # Matplotlib figures for a new run's folder, by file name.
    pictures: dict[str, Callable[[], Any]] = field(default_factory=dict)


def total_steps(config: ConfigDict, task: Task) -> int:
    return config.train.steps or config.train.epochs * task.steps_per_epoch


def compute_dtype(config: ConfigDict) -> Any:
    return jnp.bfloat16 if config.train.precision == "bfloat16" else jnp.float32
