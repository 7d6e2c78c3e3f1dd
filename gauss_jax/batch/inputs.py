"""Everything in a folder that may be an input, so that the report can account for it."""

import itertools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from gauss_jax.batch.jobs import JOURNAL
from gauss_jax.io.listing import UNREAD_SUFFIXES, left_out
from gauss_jax.io.output import listed_outputs


class Inputs(NamedTuple):
    groups: list[list[Path]]  # The files of each folder.
    left_out: dict[str, str]  # By name within the folder, the cause.


def find_inputs(folder: Path, suffixes: Collection[str], out: Path) -> Inputs:
    """In the folder and each subfolder, linked ones too, but for hidden files and our results."""
    causes: dict[Path, str] = {}

    def search(place: Path, above: tuple[Path, ...], holds_results: bool) -> Iterator[Path]:
        try:
            children = sorted(p for p in place.iterdir() if not p.name.startswith("."))
        except OSError as error:
            causes[place] = f"cannot be listed: {error.strerror}"
            return
        ours = listed_outputs(place) if holds_results else ()
        for child in (child for child in children if not child.is_dir() and child.name not in ours):
            if child.suffix.lower() in (*suffixes, *UNREAD_SUFFIXES):
                yield child
            elif not child.exists():
                causes[child] = "is a link that leads nowhere"
        for child in filter(Path.is_dir, children):
            if (real := child.resolve()) not in above:
                is_results = holds_results or real == out or (child / JOURNAL).exists()
                yield from search(child, (*above, real), is_results)

    files = list(search(folder, (folder,), folder == out))
    if not folder.is_relative_to(out):
        causes |= {p: "lies in the output folder" for p in files if p.is_relative_to(out)}
    causes |= left_out([path for path in files if path not in causes], suffixes)
    groups = itertools.groupby((p for p in files if p not in causes), lambda path: path.parent)
    return Inputs(
        [list(own) for _, own in groups],
        {path.relative_to(folder).as_posix(): cause for path, cause in causes.items()},
    )
