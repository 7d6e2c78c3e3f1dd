"""Outputs appear whole or not at all, and never in place of an input."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gauss_jax.errors import GaussJaxError, writing


def refuse_overwrite(output: Path, inputs: Iterable[str | os.PathLike[str]]) -> None:
    if output.exists() and any(Path(path).exists() and output.samefile(path) for path in inputs):
        raise GaussJaxError(f"{output}: is also an input; choose another output")


@contextmanager
def staged_folder(folder: Path, inputs: Iterable[str | os.PathLike[str]] = ()) -> Iterator[Path]:
    """Yields a scratch folder whose files move into `folder` once all of them are written."""
    inputs = list(inputs)
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    with writing(folder), tempfile.TemporaryDirectory(prefix=".staged-", dir=existing) as scratch:
        yield Path(scratch)
        files = [path for path in Path(scratch).rglob("*") if path.is_file()]
        targets = [folder / path.relative_to(scratch) for path in files]
        for target in targets:
            refuse_overwrite(target, inputs)
            if target.is_dir():
                raise GaussJaxError(f"{target}: is a folder, where a file is to be written")
        for path, target in zip(files, targets, strict=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)


@contextmanager
def staged_file(path: Path, inputs: Iterable[str | os.PathLike[str]] = ()) -> Iterator[Path]:
    with staged_folder(path.parent, inputs) as scratch:
        yield scratch / path.name


def output_names(files: list[Path]) -> list[str]:
    """A distinct name for each file: its stem, or its whole name where stems collide."""
    stems = Counter(file.stem for file in files)
    return [file.stem if stems[file.stem] == 1 else file.name for file in files]
