"""Another checkout of polyopt as a peer. It runs this suite's kernels in a process of its own."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks import BENCHMARKS
from benchmarks.timing import Timed, difference, warm_up

# The other checkout comes first on the path, but has a `benchmarks` of its own.
_START = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("benchmarks", sys.argv[1])
sys.modules["benchmarks"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["benchmarks"])
from benchmarks.checkout import serve
serve()
"""


class Checkout:
    """`folders` is the checkout and then any that it needs, as in PYTHONPATH."""

    def __init__(self, folders: str) -> None:
        self._folders = [str(Path(folder).resolve()) for folder in folders.split(os.pathsep)]
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, method: str, *args: Any) -> Any:
        """Calls a method of its `_Server`. After a crash, the next call starts a new process."""
        if self._process is None:
            path = os.pathsep.join(filter(None, [*self._folders, os.environ.get("PYTHONPATH")]))
            self._process = subprocess.Popen(
                [sys.executable, "-B", "-c", _START, str(Path(__file__).resolve().with_name("__init__.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=self._folders[0],
                env=os.environ | {"PYTHONPATH": path},
            )
        try:
            pickle.dump((method, args), self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            value, error = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            self.close()
            raise RuntimeError("its process ended") from None
        if error:
            raise RuntimeError(error)
        return value

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None


class _Server:
    def location(self) -> str:
        return str(Path(sys.modules["polyopt"].__file__).parents[1])

    def start(self, name: str, small: bool, threads: int) -> None:
        self._benchmark = BENCHMARKS[name]
        self._timed = Timed(self._benchmark, self._benchmark.arguments(small), threads)

    def turn(self, seconds: float) -> dict[str, Any]:
        return self._timed.turn(seconds)

    def finish(self, expected: list[Any]) -> str | None:
        """How its result differs."""
        timed, self._timed = self._timed, None
        return difference(timed.trial.args, expected, self._benchmark.slack, self._benchmark.levels)


def serve() -> None:
    server, replies = _Server(), sys.stdout.buffer
    sys.stdout = sys.stderr
    warm_up()
    while sys.stdin.buffer.peek(1):
        method, args = pickle.load(sys.stdin.buffer)
        try:
            reply = getattr(server, method)(*args), None
        except Exception as error:
            reply = None, f"{type(error).__name__}: {error}"
        pickle.dump(reply, replies)
        replies.flush()
