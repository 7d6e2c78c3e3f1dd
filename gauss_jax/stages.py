"""Settings of the steps around a network. They change its answers, so a run stores them."""

import dataclasses
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Stage:
    enabled: bool = True


def stored_stages[T](defaults: T, stored: Mapping[str, Any]) -> T:
    """A dataclass of stages, with the settings of a config's `stages`."""
    own: Any = defaults
    return type(own)(**{k: dataclasses.replace(v, **stored[k]) for k, v in vars(own).items()})
