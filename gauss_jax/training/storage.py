"""Where a run folder on a disk differs from one in a bucket.

A bucket cannot append or rename, has no empty folders, and takes one write a second to an object.
"""

from pathlib import Path
from typing import Any

from etils import epath

from gauss_jax.io.output import staged_folder


def is_bucket(path: object) -> bool:
    return "://" in str(path)


def replace_text(path: epath.Path, text: str) -> None:
    if is_bucket(path):  # An object appears whole or not at all.
        path.write_text(text)
        return
    with staged_folder(Path(path.parent), private=True) as scratch:
        (scratch / path.name).write_text(text, "utf-8")


def save_picture(path: epath.Path, figure: Any) -> None:
    if is_bucket(path):
        with path.open("wb") as file:
            return figure.savefig(file, format="png")
    with staged_folder(Path(path.parent)) as scratch:  # It could be the name of a user's texture.
        figure.savefig(scratch / path.name)


def copy_objects(source: epath.Path, target: epath.Path) -> None:
    for child in source.iterdir():
        if child.is_dir():
            copy_objects(child, target / child.name)
        else:
            child.copy(target / child.name)
