"""Running a peer in a forked process, where it can be stopped and can crash, and leaves no threads behind."""

from __future__ import annotations

import contextlib
import ctypes
import multiprocessing
import platform
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any


class Stopped(Exception):
    """The child ran out of the time that `time_limit` gave it."""


def in_child(function: Callable[[], Any]) -> Any:
    """What the function returns or raises. OpenMP does not survive a fork: use it in children only."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work() -> None:
        if platform.libc_ver()[0] == "glibc":
            # Free memory that is shared with the parent would come back in small pages, unlike the parent's.
            ctypes.CDLL(None).malloc_trim(0)
        try:
            sender.send((function(), None))
        except Exception as error:
            sender.send((None, error))

    sys.stdout.flush()
    child = context.Process(target=work, daemon=True)
    child.start()
    sender.close()
    try:
        value, error = receiver.recv()
    except EOFError:
        child.join()
        if child.exitcode == -signal.SIGALRM:
            raise Stopped from None
        raise RuntimeError(f"its process ended with status {child.exitcode}") from None
    finally:
        receiver.close()
    child.join()
    if error:
        raise error
    return value


@contextlib.contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Ends the process if the block takes longer, even within native code. For use under `in_child`."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
