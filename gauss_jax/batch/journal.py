"""Which items are done. A line is added for each, so that a kill loses none."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from gauss_jax import __version__
from gauss_jax.batch.jobs import JOURNAL, Item, Outcome
from gauss_jax.io.changes import content_digest, file_state

FORMAT_VERSION = 1


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder, self._entries = folder, {}
        path = folder / JOURNAL
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError):  # A kill can cut a line short.
                if (entry := json.loads(line))["format_version"] == FORMAT_VERSION:
                    self._entries[entry["name"]] = entry

    def finished_row(self, item: Item) -> dict[str, Any] | None:
        """None if the item is outdated, or one of its outputs is missing or changed."""
        entry = self._entries.get(item.name)
        if not entry or entry["key"] != _key(item):
            return None
        is_whole = all(self._state(name) == state for name, state in entry["outputs"].items())
        is_current = all(file_state(Path(p)) == own for p, own in entry["inputs"].items())
        return entry["row"] if is_whole and is_current else None

    def add(self, item: Item, outcome: Outcome) -> None:
        names = [path.relative_to(self._folder).as_posix() for path in outcome.outputs]
        entry = {"format_version": FORMAT_VERSION, "name": item.name, "key": _key(item)}
        entry |= {
            "row": outcome.row,
            "outputs": {name: self._state(name) for name in names},
            "inputs": {str(path): file_state(path) for path in outcome.inputs},
        }
        with (self._folder / JOURNAL).open("ab") as file:
            file.write(b"\n" + json.dumps(entry).encode())

    def _state(self, name: str) -> list[int]:
        return file_state(self._folder / name)[:2]  # A chmod of the results changes none of them.


def _key(item: Item) -> str:
    return content_digest(json.dumps([__version__, item.recipe]).encode())
