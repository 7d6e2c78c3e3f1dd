"""Scratch folders that do not outlive a killed process for long: the next one sweeps them up."""

import shutil
import socket
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import filelock

PREFIX = ".gauss-jax-scratch-"
LOCKING_SECONDS, ABANDONED_SECONDS = 1, 7 * 86_400


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """An empty folder. Its owner holds a lock, which the system drops when the owner dies."""
    sweep(parent.glob(f"{PREFIX}*"))
    with (
        tempfile.TemporaryDirectory(
            prefix=_own_prefix(), dir=parent, ignore_cleanup_errors=True
        ) as own,
        filelock.FileLock(Path(own) / "lock"),
    ):
        (work := Path(own) / "work").mkdir()
        yield work


def sweep(folders: Iterable[Path]) -> None:
    """Removes those whose owners have died."""
    for folder in list(folders):
        with suppress(OSError):
            age = time.time() - folder.stat().st_mtime
            # Locks may not reach across the hosts of a shared file system.
            is_testable = folder.name.startswith(_own_prefix()) or age > ABANDONED_SECONDS
            # Without "work", its owner is about to lock it, or was killed at either end.
            if is_testable and ((folder / "work").exists() or age > LOCKING_SECONDS):
                with filelock.FileLock(folder / "lock", blocking=False):
                    shutil.rmtree(folder)


def _own_prefix() -> str:
    return f"{PREFIX}{zlib.crc32(socket.gethostname().encode()):x}-"
