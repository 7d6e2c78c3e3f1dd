"""Whether a file has changed: quickly by its state, or by a digest that survives a move."""

import hashlib
from pathlib import Path


def file_state(path: Path) -> list[int]:
    """Size, modification time and ctime, which every edit changes. Empty if it is missing."""
    stat = path.stat() if path.exists() else None
    return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] if stat else []


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def content_digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]
