"""The classes that a config names as `package.module:Name`: a task, a model, a kernel or a loss.

Stored runs hold such names too, and a run may come from a stranger. So a name leads only to a
module that is on Python's own path, and only to a subclass of what the setting calls for.
"""

import dataclasses
import importlib
import importlib.util
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gauss_jax.errors import GaussJaxError, first_line

NAME = re.compile(r"((?!\d)\w+(?:\.\w+)*):((?!\d)\w+)")


def named_class[T](setting: str, name: object, base: type[T]) -> type[T]:
    """Import the subclass of `base` that a setting names. Nothing else is ever called."""
    if not (parts := NAME.fullmatch(str(name))):
        raise GaussJaxError(f"{setting} is {name!r}; write it as package.module:Name")
    module, attribute = parts.groups()
    refusal = f"{setting} names {name}, but"
    # Importing some of these is enough to start a program.
    if module.partition(".")[0] in sys.stdlib_module_names:
        raise GaussJaxError(f"{refusal} {module} is part of Python itself")
    if "__main__" in module.split("."):
        raise GaussJaxError(f"{refusal} a script cannot be imported; move the class to a module")
    try:
        found = vars(importlib.import_module(module)).get(attribute)
    except ModuleNotFoundError as error:
        raise GaussJaxError(
            f"{refusal} there is no module {error.name}; install it, or put it on PYTHONPATH"
        ) from error
    except Exception as error:  # It is the user's own Python, and may raise anything.
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise GaussJaxError(f"{refusal} {module} cannot be imported ({cause})") from error
    if found is None:
        raise GaussJaxError(f"{refusal} {module} has no {attribute}")
    if not (isinstance(found, type) and issubclass(found, base)):
        raise GaussJaxError(
            f"{refusal} that is not a subclass of {base.__module__}.{base.__name__}"
        )
    return found


def build_module[T](
    section: str, settings: Mapping[str, Any], default: type, base: type[T], **given: Any
) -> T:
    """The Flax module that a config's `section` describes, with its other keys as fields.

    `given` are fields that the task supplies. A named class may leave out any field of `default`.
    """
    fields = dict(settings) | given
    name = fields.pop("module", None)
    kind: Any = named_class(f"{section}.module", name, base) if name else default
    own, usual = ({f.name for f in dataclasses.fields(c) if f.init} for c in (kind, default))
    if unknown := fields.keys() - own - usual - given.keys():
        raise GaussJaxError(f"{section}.{min(unknown)} is not a field of {kind.__name__}")
    try:
        return kind(**{key: value for key, value in fields.items() if key in own})
    except TypeError as error:
        raise GaussJaxError(f"{section}.module names {name}: {first_line(error)}") from error


def refuse_bundled_code(stored: Mapping[str, Any], place: Path) -> None:
    """Python's path often has the working folder, from which a dotted name could reach a file
    that came with the run or export at `place`."""
    place = place.resolve()
    values = [value for key in ("model", "loss") for value in stored.get(key, {}).values()]
    for parts in filter(None, (NAME.fullmatch(str(value)) for value in [stored["task"], *values])):
        package, *rest = parts[1].split(".")
        # Looking for a top-level name imports nothing.
        if package == "__main__" or not (spec := importlib.util.find_spec(package)):
            continue
        for root in spec.submodule_search_locations or [spec.origin or ""]:
            is_bare_folder = spec.origin is None and place.is_relative_to(Path(root).resolve())
            if is_bare_folder or Path(root, *rest).resolve().is_relative_to(place):
                raise GaussJaxError(
                    f"{place}: names {parts[0]}, which lies with the run itself and so is not "
                    "imported; if you trust that code, move it to a folder of its own"
                )
