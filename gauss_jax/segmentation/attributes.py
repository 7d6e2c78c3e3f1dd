"""What a network may read of each point besides its position. Each attribute is one byte."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.io.cloud import Points

STEPS_PER_OCTAVE, RELATIVE_GAIN = 8, 4


class Attribute(NamedTuple):
    field: str  # Of `Points`.
    read: Callable[[np.ndarray], np.ndarray]  # From that field to numbers from 0 to 255.
    is_optional: bool = False  # If so, it is 0 in a file that lacks the field.
    is_relative: bool = False  # If so, the network reads its distance from the cloud's median.
    highest: float = np.inf  # Of the field's values.


def _colour(channel: int) -> Attribute:
    return Attribute("rgb", lambda rgb: rgb[:, channel])


def _return(is_kind: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Attribute:
    """Single returns look like a file without return numbers, which has 1 of 1 or 0 of 0."""
    return Attribute("returns", lambda r: (is_kind(*r.T) & (r[:, 1] > 1)) * np.uint8(255), True)


def _logarithm(intensity: np.ndarray) -> np.ndarray:
    return 128 + STEPS_PER_OCTAVE * np.log2(np.maximum(intensity, 2.0**-16), dtype=np.float32)


ATTRIBUTES = {
    "red": _colour(0),
    "green": _colour(1),
    "blue": _colour(2),
    "first_return": _return(lambda number, count: number == 1),
    "intermediate_return": _return(lambda number, count: (number > 1) & (number < count)),
    "last_return": _return(lambda number, count: number >= count),
    # Scanners' scales differ a hundredfold. Remission is calibrated, so its level counts too.
    "relative_intensity": Attribute("intensity", _logarithm, is_relative=True),
    "remission": Attribute("intensity", lambda values: np.rint(255 * values), highest=1),
}
GROUPS = {
    "rgb": ("red", "green", "blue"),
    "returns": ("first_return", "intermediate_return", "last_return"),
    "intensity": ("relative_intensity", "first_return", "last_return"),  # Later returns are weak.
    "none": (),
}
PLURALS = {"rgb": "colours", "intensity": "intensities"}


def attribute_names(setting: str) -> tuple[str, ...]:
    """From `data.attributes`: attributes or groups of them, separated by commas."""
    names: list[str] = []
    for name in map(str.strip, setting.split(",")):
        choose("data.attributes", name, (*GROUPS, *ATTRIBUTES))
        names += GROUPS.get(name, (name,))
    return tuple(dict.fromkeys(names))


def attribute_bytes(points: Points, names: tuple[str, ...], source: object) -> np.ndarray:
    found = np.zeros((len(points.xyz), len(names)), np.uint8)
    for column, name in enumerate(names):
        own = ATTRIBUTES[name]
        values, what = getattr(points, own.field), PLURALS.get(own.field, own.field)
        if values is None and not own.is_optional:
            raise GaussJaxError(f"{source}: has no {what}, which this model needs")
        if values is not None:
            if values.max(initial=0) > own.highest:
                raise GaussJaxError(
                    f"{source}: has {what} above {own.highest}; this model needs 0 to {own.highest}"
                )
            found[:, column] = np.clip(own.read(values), 0, 255)
    return found


def relative_table(counts: np.ndarray, name: str, source: object) -> np.ndarray:
    """What each byte of a relative attribute becomes, given how often each occurs in the cloud."""
    if counts[0] and not counts[1:].any():
        what = PLURALS.get(field := ATTRIBUTES[name].field, field)
        raise GaussJaxError(f"{source}: its {what} are all 0, and this model needs them")
    median = np.searchsorted(np.cumsum(counts), counts.sum() / 2)
    return np.clip(128 + RELATIVE_GAIN * (np.arange(256) - median), 0, 255).astype(np.uint8)
