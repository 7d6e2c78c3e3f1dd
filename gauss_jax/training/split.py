"""A run knows its data by content, so the data may move but not change."""

import functools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.io.changes import content_digest, file_digest, file_state
from gauss_jax.io.output import staged_folder
from gauss_jax.runtime import cache_folder

REMEMBERED_BYTES = 1 << 20  # A smaller file is read again sooner than its digest is looked up.

Entry = tuple[str, str]  # The name of a cloud or shape, and the digest of its content.


class Split(NamedTuple):
    training: Sequence[Entry]
    validation: Sequence[Entry]

    def differences(self, now: Split) -> list[str]:
        """In words. Names do not count, but the order does, since it decides the batches."""
        found = []
        for role, before, after in zip(self._fields, self, now, strict=True):
            old, new = ({key: name for name, key in entries} for entries in (before, after))
            if gone := [name for key, name in old.items() if key not in new]:
                found.append(f"its {role} data had {gone[0]}, which is now missing or changed")
            elif added := [name for key, name in new.items() if key not in old]:
                found.append(f"its {role} data did not have {added[0]}")
            elif [key for _, key in before] != [key for _, key in after]:
                found.append(f"its {role} data has been reordered or copied")
        return found

    def held_out(self, digests: list[str], where: object) -> list[int]:
        """The position among `digests` of each entry that was held out."""
        positions = {key: position for position, key in enumerate(digests)}
        if missing := [name for name, key in self.validation if key not in positions]:
            raise GaussJaxError(
                f"{where}: {missing[0]}, which the run held out, is missing or changed; give --data"
            )
        return [positions[key] for _, key in self.validation]

    def seen(self, digests: Iterable[str]) -> str:
        """A sentence for a report on data that was trained on, or else nothing."""
        count = len({key for _, key in self.training}.intersection(digests))
        return f" The model was trained on {count} of these." * bool(count)


def files_digest(files: Iterable[Path]) -> str:
    digests = []
    for path in files:
        with reading(path, "training data"):
            digests.append(_digest(path.resolve(True), *file_state(path)))
    return content_digest(*map(str.encode, digests))


@functools.lru_cache(1 << 16)
def _digest(path: Path, size: int, *times: int) -> str:
    """Remembered by the file's state, also across processes."""
    if size < REMEMBERED_BYTES:
        return file_digest(path)
    note = cache_folder() / "digests" / content_digest(repr((path, size, times)).encode())
    if note.exists():
        return note.read_text()
    found = file_digest(path)
    # The cache may be read-only, when `data.cache` names another.
    with suppress(GaussJaxError), staged_folder(note.parent, private=True) as scratch:
        (scratch / note.name).write_text(found)
    return found
