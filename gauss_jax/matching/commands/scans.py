"""The scans of a folder, and what each job needs to know of the other inputs."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gauss_jax.batch.inputs import find_inputs
from gauss_jax.errors import GaussJaxError
from gauss_jax.io.changes import file_state
from gauss_jax.io.output import output_names
from gauss_jax.io.shapes import SHAPE_SUFFIXES


class FoundScan(NamedTuple):
    path: Path
    name: str  # Within the folder.
    stem: Path  # Of its outputs.


def find_scans(
    folder: Path, out: Path, others: Iterable[Path | None]
) -> tuple[list[list[FoundScan]], dict[str, str]]:
    """Those of each subfolder, with 2 before 10; and what is left out, such as the `others`."""
    place, known, groups = folder.resolve(), {path.resolve() for path in others if path}, []
    inputs = find_inputs(place, SHAPE_SUFFIXES, out)
    for found in inputs.groups:
        for path in (path for path in found if path.resolve() in known):
            inputs.left_out[path.relative_to(place).as_posix()] = (
                "is a template, or another input of this command"
            )
        paths = sorted((path for path in found if path.resolve() not in known), key=_by_number)
        names = [path.relative_to(place) for path in paths]
        stems = [out / n.with_name(s) for n, s in zip(names, output_names(paths), strict=True)]
        groups.append(
            list(map(FoundScan, paths, (name.as_posix() for name in names), stems, strict=True))
        )
    if not any(groups):
        raise GaussJaxError(f"{folder}: holds no shape files")
    return list(filter(None, groups)), inputs.left_out


def _by_number(path: Path) -> list[object]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", path.name))]


def states(files: Iterable[Path | None]) -> str:
    """For a request, so that a changed file is read afresh."""
    return repr([file_state(path) for path in files if path and path.is_file()])
