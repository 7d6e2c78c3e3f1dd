"""The one rule for outputs: they appear whole or not at all, and replace only what may go.

A folder's ledger lists the digest of each file that gauss-jax chose the name of. So a file that
someone else wrote, or edited since, is never taken for one of ours.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from gauss_jax.errors import GaussJaxError, writing
from gauss_jax.io.changes import file_digest
from gauss_jax.io.scratch import scratch_folder

LEDGER = ".gauss-jax-outputs"

Paths = Iterable[str | os.PathLike[str]]
IsKind = Callable[[Path], bool]  # Whether an existing file is of the kind to be written there.


def _entry(content: Path, name: str) -> str:
    return f"1 {file_digest(content)} {quote(os.fsencode(name))}\n"  # 1 is the format's version.


def is_ours(path: Path) -> bool:
    ledger = path.with_name(LEDGER)
    return (
        path.is_file()
        and ledger.is_file()
        and _entry(path, path.name).encode() in ledger.read_bytes()
    )


def listed_outputs(folder: Path) -> set[str]:
    """The names under which gauss-jax has written there, whatever the files hold now."""
    lines = (folder / LEDGER).read_bytes().splitlines() if (folder / LEDGER).is_file() else []
    return {os.fsdecode(unquote_to_bytes(line.rpartition(b" ")[2])) for line in lines}


def _is_input(path: Path, inputs: Paths) -> bool:
    return any(Path(source).exists() and path.samefile(source) for source in inputs)


def check_replaceable(path: Path, inputs: Paths, is_kind: IsKind | None = None) -> None:
    """`is_kind` is for a path that the user named as the output."""
    path = path.parent.resolve() / path.name  # "new/../a" is "a", even before "new" exists.
    if not path.exists():
        return
    if _is_input(path, inputs):
        raise GaussJaxError(f"{path}: is also an input; choose another output")
    if not path.is_file():
        raise GaussJaxError(f"{path}: is a folder or a device, where a file is to be written")
    if is_kind and not (path.stat().st_size == 0 or is_kind(path)):
        raise GaussJaxError(f"{path}: is another kind of file; move it, or choose another output")
    if not is_kind and not is_ours(path):
        raise GaussJaxError(
            f"{path}: would be replaced, but gauss-jax has no record of writing it as it is now; "
            "move it, or choose another output"
        )


def remove_ours(paths: Iterable[Path], inputs: Paths) -> None:
    for path in paths:
        if is_ours(path) and not _is_input(path, inputs):
            path.unlink()


@contextmanager
def staged_folder(
    folder: Path,
    inputs: Paths = (),
    named: Mapping[str, IsKind] | None = None,
    private: bool = False,
) -> Iterator[Path]:
    """Yields a scratch folder whose files move into `folder` once all of them are written.

    `named` are the files that the user named. All of a `private` folder is ours, as a cache is.
    """
    inputs, named, place = list(inputs), named or {}, folder.resolve()
    existing = next(path for path in (place, *place.parents) if path.exists())
    with writing(folder), scratch_folder(existing) as scratch:
        yield scratch
        files = [path for path in scratch.rglob("*") if path.is_file()]
        moves = {path: place / path.relative_to(scratch) for path in files}
        for target in () if private else moves.values():
            check_replaceable(target, inputs, named.get(target.name))
        for path, target in moves.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            if not private and target.name not in named:  # First, so that a kill orphans nothing.
                with target.with_name(LEDGER).open("ab") as ledger:
                    ledger.write(_entry(path, target.name).encode())
            path.replace(target)


def output_names(files: list[Path]) -> list[str]:
    """A distinct name for each file: its stem, or its whole name where stems collide."""
    stems = Counter(file.stem.lower() for file in files)
    return [file.stem if stems[file.stem.lower()] == 1 else file.name for file in files]
