"""Ctrl-C, even where a library swallows it or reports it as an error of its own."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_pressed = threading.Event()


def stop_if_interrupted() -> None:
    if _pressed.is_set():
        raise KeyboardInterrupt


@contextmanager
def reliable_interrupts() -> Iterator[None]:
    def press(*_: Any) -> None:
        _pressed.set()
        raise KeyboardInterrupt

    def lost(details: Any) -> None:  # Raised in a finaliser, where Python can only print it.
        if details.exc_type is KeyboardInterrupt:
            threading.Timer(0.05, _thread.interrupt_main).start()
        else:
            report(details)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    report, handler = sys.unraisablehook, signal.signal(signal.SIGINT, press)
    sys.unraisablehook = lost
    try:
        yield
    except Exception:
        stop_if_interrupted()
        raise
    finally:
        _pressed.clear()
        sys.unraisablehook = report
        signal.signal(signal.SIGINT, handler or signal.SIG_DFL)
