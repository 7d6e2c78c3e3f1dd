"""Scratch folders that do not outlive a killed process for long: the next one sweeps them up."""

import shutil
import socket
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import filelock

PREFIX = ".gauss-jax-scratch-"
LOCKING_SECONDS = 1


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """An empty folder. Its owner holds a lock, which the system drops when the owner dies."""
    # Locks may not reach across the hosts of a shared file system, so each sweeps only its own.
    prefix = f"{PREFIX}{zlib.crc32(socket.gethostname().encode()):x}-"
    for other in parent.glob(f"{prefix}*"):
        with suppress(OSError):
            # Without "work", its owner is about to lock it, or was killed at either end.
            if (other / "work").exists() or time.time() - other.stat().st_mtime > LOCKING_SECONDS:
                with filelock.FileLock(other / "lock", blocking=False):
                    shutil.rmtree(other)
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as own,
        filelock.FileLock(Path(own) / "lock"),
    ):
        (work := Path(own) / "work").mkdir()
        yield work


def remove_scratch(folder: Path) -> None:
    """Of every host, for a caller who knows that nobody else is at work in the folder."""
    for found in list(folder.rglob(f"{PREFIX}*")):
        shutil.rmtree(found, ignore_errors=True)
