"""The process in which a search runs its candidates.

It is a new interpreter, so the user's script is not imported again. It sets up a `Harness` once, and forks
for each candidate, so that one that hangs or dies costs nothing but its own time.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import warnings
from typing import IO, Any

from polyopt.errors import Error
from polyopt.tools.tune.measure import Harness, Outcome, Request

# An executor does not say when a search is over, so a worker exits after this long without a request.
_IDLE_SECONDS = 60
_START = "import sys; sys.path[:] = sys.argv[1:]; from polyopt.tools.tune.worker import serve; serve()"

_idle: list[tuple[tuple[int, str], _Worker]] = []  # by the process that started it, and its search
_idle_lock = threading.Lock()


class WorkerLost(Exception):
    """The worker itself has gone, which is no fault of the candidate."""


def ask(search: str, job: bytes, request: bytes, _ticket: str) -> Any:
    """The task of an executor: the Outcome of a pickled Request, or for None the sizes in use."""
    worker = _take(search) or _Worker()
    try:
        answer = worker.exchange(job, request)
    except BaseException:
        worker.stop()
        raise
    with _idle_lock:
        _idle.append(((os.getpid(), search), worker))
    return answer


def dismiss(search: str) -> None:
    """Stop the idle workers that this process has started for a search."""
    while worker := _take(search):
        worker.stop()


def _take(search: str) -> _Worker | None:
    with _idle_lock:
        for entry in list(_idle):
            (owner, its_search), worker = entry
            if owner == os.getpid() and worker.has_exited():
                _idle.remove(entry)
                worker.stop()
            elif (owner, its_search) == (os.getpid(), search):
                _idle.remove(entry)
                return worker
    return None


class _Worker:
    def __init__(self) -> None:
        # Its own session keeps Ctrl-C from it, and lets it be stopped together with its fork.
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._has_job = False

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def exchange(self, job: bytes, request: bytes) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            _send(self._process.stdin, (None if self._has_job else job, request))
            answer = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise WorkerLost(f"the worker process {_ending(self._process.wait())}") from None
        if isinstance(answer, Error):
            raise answer
        self._has_job = True
        return answer

    def stop(self) -> None:
        if not self.has_exited():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(OSError), self._process:
            pass  # leaving closes the pipes, and waits


def serve() -> None:
    """Answer the messages on stdin."""
    os.environ["POLYOPT_CACHE_BYTES"] = "0"  # candidates would crowd out the kernels that are really run
    warnings.simplefilter("ignore")
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        job, request = pickle.load(sys.stdin.buffer)
        try:
            harness = Harness(pickle.loads(job))
        except (Error, MemoryError) as error:
            _send(answers, error if isinstance(error, Error) else Error("not enough memory for these sizes"))
            return
        while True:
            wanted = pickle.loads(request)
            _send(answers, harness.sizes if wanted is None else _in_a_fork(harness, wanted, answers))
            if not select.select([sys.stdin], [], [], _IDLE_SECONDS)[0]:
                break
            _, request = pickle.load(sys.stdin.buffer)
    os._exit(0)  # a pipe that has broken must not be flushed


def _in_a_fork(harness: Harness, request: Request, answers: IO[bytes]) -> Outcome:
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        try:
            answers.close()
            try:
                outcome = harness.measure(request)
            except Exception as error:
                outcome = Outcome("died", f"it raised {type(error).__name__}: {error}")
            _send(os.fdopen(writing, "wb"), outcome)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        message = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code == -signal.SIGALRM:
        return Outcome("slow", "it went past the time limit")
    return Outcome("died", f"its process {_ending(code)}") if code else pickle.loads(message)


def _send(pipe: IO[bytes], value: object) -> None:
    pipe.write(pickle.dumps(value))
    pipe.flush()


def _ending(code: int) -> str:
    return f"was stopped by a signal ({signal.strsignal(-code)})" if code < 0 else f"left with status {code}"
