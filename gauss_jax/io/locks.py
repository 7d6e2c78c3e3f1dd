"""One writer to a folder."""

import errno
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from gauss_jax.errors import GaussJaxError

log = logging.getLogger(__name__)

NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP


@contextmanager
def owned(folder: Path, name: str, rival: str) -> Iterator[None]:
    """The system drops this lock when its process dies. A marker file would outlive a kill."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            lock = filelock.FileLock(folder / name, blocking=False, fallback_to_soft=False)
            stack.enter_context(lock)
        except filelock.Timeout:
            raise GaussJaxError(f"{folder}: another {rival} is using this folder") from None
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
            log.warning("%s: this file system has no locks; start no second %s.", folder, rival)
        yield
