"""The optimiser and learning-rate schedule that a config describes."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from gauss_jax.errors import choose
from gauss_jax.training.task import Task, total_steps

FINAL_RATE = 0.01  # Of the peak, at the end of a linear schedule.
MUON_MIN_WIDTH = 32
# Three Newton-Schulz steps in place of five. Each quintic is the minimax fit to 1 on what the last
# one left, so that together they take singular values from 0.01 to 1 into 0.7 to 1.3.
QUICK_MUON: dict[str, Any] = {
    "ns_coeffs": ((7.857, -21.63, 15.482), (3.575, -2.555, 0.492), (2.668, -1.915, 0.426)),
    "ns_steps": 3,
    "preconditioning": "schatten",
}


def schedule(config: ConfigDict, task: Task) -> optax.Schedule:
    settings = config.optimizer
    choose("optimizer.schedule", settings.schedule, ("constant", "linear"))
    decay_steps = settings.decay_steps or total_steps(config, task)

    def rate(step: Any) -> Any:
        factor = jnp.minimum((step + 1) / (settings.warmup_steps + 1), 1.0)
        factor *= settings.epoch_decay ** (step // task.steps_per_epoch)
        if settings.schedule == "linear":
            factor *= jnp.maximum(1 - step / decay_steps, FINAL_RATE)
        return settings.learning_rate * factor

    return rate


def build_optimizer(config: ConfigDict, task: Task) -> optax.GradientTransformation:
    settings = config.optimizer
    choose("optimizer.name", settings.name, ("adam", "muon", "quick_muon"))
    rate = schedule(config, task)
    if settings.name == "adam":
        optimizer = optax.adamw(rate, weight_decay=settings.weight_decay)
    else:
        muon = optax.contrib.muon(
            rate,
            weight_decay=settings.weight_decay,
            adam_weight_decay=settings.weight_decay,
            adam_b2=0.99,
            consistent_rms=0.2,  # Updates as large as Adam's, so that one rate serves both.
            muon_weight_dimension_numbers=lambda params: jax.tree.map_with_path(_axes, params),
            **(QUICK_MUON if settings.name == "quick_muon" else {}),
        )
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), muon)

    def scale(updates: Any, _: Any) -> Any:
        return {
            name: optax.tree.scale(task.rate_factors.get(name, 1.0), update)
            for name, update in updates.items()
        }

    return optax.chain(optimizer, optax.stateless(scale))


def _axes(path: Any, param: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
    """Muon takes the hidden matrices, stacked or not; Adam takes the rest."""
    if path[-1].key != "kernel" or min(param.shape[-2:]) < MUON_MIN_WIDTH:
        return None
    return optax.contrib.MuonDimensionNumbers(param.ndim - 2, param.ndim - 1)
