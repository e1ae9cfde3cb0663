"""Runs a script in a new interpreter, for what only a whole process can show."""

import os
import subprocess
import sys
import textwrap


def start_script(folder, text, *arguments, **environment):
    path = folder / "script.py"
    if not path.exists() or path.read_text(encoding="utf-8") != textwrap.dedent(text):
        path.write_text(textwrap.dedent(text), encoding="utf-8")
    return subprocess.Popen(
        [sys.executable, path, *arguments],
        cwd=folder,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def output_of(process):
    """What the script printed. It must end by itself, and well."""
    try:
        printed, complaints = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, complaints
    return printed.strip()


def run_script(folder, text, *arguments, **environment):
    return output_of(start_script(folder, text, *arguments, **environment))
