"""The package's one exception type."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class GaussJaxError(Exception):
    """A refusal. The message names the file or setting, and the cause."""


@contextmanager
def reading(path: object, kind: str) -> Iterator[None]:
    """Turn whatever a parser raises on a bad file into a refusal that names the file."""
    try:
        yield
    except GaussJaxError:
        raise
    except BaseException as error:  # Third-party parsers raise nearly every type on damaged input.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        cause = getattr(error, "strerror", None) or first_line(error)
        raise GaussJaxError(f"{path}: cannot be read as {kind}: {cause}") from error


@contextmanager
def writing(path: object) -> Iterator[None]:
    """Turn a full or read-only disk into a refusal that names the place."""
    try:
        yield
    except OSError as error:
        raise GaussJaxError(
            f"{path}: cannot be written: {error.strerror or first_line(error)}"
        ) from error


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


def choose(setting: str, value: object, allowed: tuple[object, ...]) -> None:
    """Refuse a value that is not one of a setting's choices."""
    if value not in allowed:
        raise GaussJaxError(f"{setting} is {value!r}; choose from {', '.join(map(str, allowed))}")


def one_cloud(layer: str, **arrays: Any) -> None:
    """Refuse anything but matrices, before broadcasting fails on it in obscure words."""
    for name, array in arrays.items():
        if array.ndim != 2:
            raise GaussJaxError(
                f"{layer}: {name} has shape {array.shape}, but must have two axes; "
                "use jax.vmap for a batch"
            )
