"""Which files are inputs."""

from collections.abc import Collection
from pathlib import Path

from gauss_jax.errors import GaussJaxError

UNREAD_SUFFIXES = (".pcd", ".e57", ".ptx", ".fbx", ".gltf")  # By one command or by all.


def check_file(path: Path, suffixes: Collection[str]) -> None:
    if not path.is_file():
        raise GaussJaxError(f"{path}: {'is not a file' if path.exists() else 'no such file'}")
    if path.suffix.lower() not in suffixes:
        raise GaussJaxError(
            f"{path}: has an unsupported extension; convert it, with CloudCompare or PDAL for "
            f"example, to one of {', '.join(suffixes)}"
        )
    if path.stat().st_size == 0:
        raise GaussJaxError(f"{path}: is empty")


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Sorted, without the hidden twins that macOS leaves beside files."""
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in suffixes and path.is_file() and not path.name.startswith(".")
    )


def left_out(found: list[Path], suffixes: Collection[str]) -> dict[Path, str]:
    """Those that are no inputs, with the cause."""
    unread = {p: "has a format that is not read" for p in found if p.suffix.lower() not in suffixes}
    notes = {
        path: "is taken for notes, among other kinds of file; give it on its own"
        for path in found
        if path.suffix.lower() in (".txt", ".csv")
    }
    return unread | notes if len(unread) + len(notes) < len(found) else unread
