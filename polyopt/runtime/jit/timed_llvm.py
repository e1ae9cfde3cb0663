"""A time limit for LLVM. It cannot be interrupted in this process, so a large module goes to a child."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile

from polyopt.model.body import statement_count
from polyopt.model.budgets.compilation import compilation
from polyopt.model.program import Program
from polyopt.runtime.jit.loader import compile_object
from polyopt.target import Target

LINES_IN_PROCESS = 12_000  # they take about a second, and several if they are all in one block
LEAST_SECONDS = 2.0
_ALLOWANCES_PER_STATEMENT = 3  # one in a nest of its own becomes a task with several vector loops

_CHILD = """
import pickle, signal, sys
sys.path[:], seconds, arguments = pickle.load(sys.stdin.buffer)
from polyopt.runtime.jit.loader import compile_object
signal.signal(signal.SIGPROF, signal.SIG_DFL)
signal.setitimer(signal.ITIMER_PROF, seconds)
code = compile_object(*pickle.loads(arguments))
signal.setitimer(signal.ITIMER_PROF, 0)
with open(int(sys.argv[1]), "wb") as output:
    output.write(code)
"""


def compile_in_time(text: str, target: Target, program: Program) -> bytes:
    """The program's object code, unoptimised if optimising it would exceed the time budget."""
    if text.count("\n") <= LINES_IN_PROCESS or not sys.executable or hasattr(sys, "frozen"):
        return compile_object(text, target)
    with compilation() as current:
        # Unoptimised code takes little time to make, so nearly all that is left can go to the attempt.
        statements = _ALLOWANCES_PER_STATEMENT * statement_count(program)
        seconds = max(current.spare_seconds(statements, share=0.8), LEAST_SECONDS)
        code = _compile_apart(text, target, min(seconds, 1e6))
        if code is not None:
            return code
        current.started -= seconds
        current.settle(
            f"the machine code of {program.name} took too long to optimise, so it is left unoptimised; "
            "unroll less, split it into smaller kernels, or raise POLYOPT_COMPILE_SECONDS",
            program.location,
        )
        return compile_object(text, target, optimise=False)


def _compile_apart(text: str, target: Target, seconds: float) -> bytes | None:
    with tempfile.TemporaryFile() as output:  # not stdout, where a site's start-up code may print
        child = subprocess.run(
            [sys.executable, "-c", _CHILD, str(output.fileno())],
            input=pickle.dumps((sys.path, seconds, pickle.dumps((text, target)))),
            capture_output=True,
            pass_fds=[output.fileno()],
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        )
        if child.returncode == -signal.SIGPROF:
            return None
        output.seek(0)
        # The child lacks the libraries that intrinsics call. Here that works, or gives the proper error.
        return (b"" if child.returncode else output.read()) or compile_object(text, target)
