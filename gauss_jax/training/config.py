"""Settings that every task has, and their stored form."""

import functools
import math
from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict, config_dict

from gauss_jax.errors import GaussJaxError, choose

# These leave the meaning of a run as it is, so they may change when it resumes. So may `stages`,
# which shape a network's answers afterwards.
FREE_ON_RESUME = frozenset(
    {
        "data.path",
        "data.cache",
        "data.template",
        "data.bends",
        "data.teacher",
        "data.names",
        "train.steps",
        "train.epochs",
        "train.log_every",
        "train.checkpoint_every",
        "train.validate_every",
        "train.parallel",
        "train.device_per_core",
        "train.micro_batch",
        "train.workers",
        "train.init_from",
        "train.test_data",
        "train.test_limit",
        "model.blockwise_above",
    }
)


def task_config(task: str, **sections: dict[str, Any]) -> ConfigDict:
    """The common settings with a task's own added, locked so that a misspelt key fails."""
    config = ConfigDict(
        {
            "task": task,
            "seed": 0,
            "model": {"module": config_dict.placeholder(str)},
            "loss": {"module": config_dict.placeholder(str)},
            "data": {"path": config_dict.placeholder(str)},
            "train": {
                "steps": config_dict.placeholder(int),
                "epochs": 1,
                "batch_size": 1,
                "micro_batch": config_dict.placeholder(int),
                "workers": config_dict.placeholder(int),
                "log_every": 10,
                "checkpoint_every": 100,
                "validate_every": config_dict.placeholder(int),
                "parallel": "jit",
                "device_per_core": False,
                "precision": "float32",
                "init_from": config_dict.placeholder(str),
                "test_data": config_dict.placeholder(str),
                "test_limit": config_dict.placeholder(int),
            },
            "optimizer": {
                "name": "adam",
                "learning_rate": 1e-4,
                "schedule": "constant",
                "warmup_steps": 0,
                "decay_steps": config_dict.placeholder(int),
                "epoch_decay": 1.0,
                "weight_decay": 0.0,
            },
        }
    )
    config.update(sections)
    return config.lock()


def check_training(config: ConfigDict) -> None:
    choose("train.parallel", config.train.parallel, ("jit", "pmap"))
    choose("train.precision", config.train.precision, ("float32", "tensorfloat32", "bfloat16"))
    for key, value in config.train.items():
        least = 0 if key in ("workers", "planes") else 1
        if type(value) is int and value < least:
            raise GaussJaxError(f"train.{key} is {value}; it must be at least {least}")
    if config.seed < 0:
        raise GaussJaxError(f"seed is {config.seed}; it must not be negative")


def check_numbers(config: ConfigDict, **sizes: str) -> None:
    """No number may be negative or infinite. `sizes` names, by section, those that cannot be 0."""
    positive = {f"{section}.{key}" for section, keys in sizes.items() for key in keys.split()}
    positive |= {"optimizer.decay_steps", "optimizer.epoch_decay"}
    for key, value in flatten_dict(config.to_dict(), sep=".").items():
        for number in value if isinstance(value, tuple) else (value,):
            if not isinstance(number, int | float) or (key == "model.sigmas" and number < 0):
                continue  # A learnt σ may turn negative; only its square counts.
            if not 0 <= number < math.inf or (number == 0 and key in positive):
                rule = "above 0" if key in positive else "0 or more"
                raise GaussJaxError(f"{key} is {value}; it must be {rule}")


def from_stored(stored: dict[str, Any]) -> ConfigDict:
    """A config from its JSON form, in which tuples became lists."""

    def thaw(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: thaw(item) for key, item in value.items()}
        return tuple(map(thaw, value)) if isinstance(value, list | tuple) else value

    return ConfigDict(thaw(stored)).lock()


def completed(stored: ConfigDict, defaults: ConfigDict) -> ConfigDict:
    """A stored config with the keys that were added since. So a new key's default must give the
    behaviour from before it existed."""
    flat = flatten_dict(defaults.to_dict()) | flatten_dict(stored.to_dict())
    config = from_stored(unflatten_dict(flat)).unlock()
    for *sections, key in (path for path, value in flat.items() if value is None):
        own, theirs = (
            functools.reduce(lambda c, s: c.get(s, {}), sections, c) for c in (config, defaults)
        )
        if key in theirs:  # A plain None could not be overridden.
            del own[key]
            own[key] = config_dict.placeholder(theirs.get_type(key))
    return config.lock()


def conflicts(stored: ConfigDict, given: ConfigDict, defaults: ConfigDict) -> list[str]:
    """The differences that forbid resuming, in words."""
    if stored.task != given.task:
        return [f"task was {stored.task!r}, now {given.task!r}"]
    before, now = (flatten_dict(completed(c, defaults).to_dict(), sep=".") for c in (stored, given))
    return [
        f"{key} was {before.get(key)!r}, now {now.get(key)!r}"
        for key in sorted((before.keys() | now.keys()) - FREE_ON_RESUME)
        if before.get(key) != now.get(key) and not key.startswith("stages.")
    ]
