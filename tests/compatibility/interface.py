"""The public names with their parameters, and the commands with their flags."""

import contextlib
import inspect
import io
import re

import polyopt as po
from polyopt.cli.main import COMMANDS, main


def _parameters(value):
    if not inspect.isfunction(value) and value not in (po.Schedule, po.Target):
        return []
    return list(inspect.signature(value).parameters)


def _flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        main([command, "--help"])
    return sorted(set(re.findall(r"(?<![\w-])--?[A-Za-z][\w-]*", text.getvalue().partition("\noptions:")[2])))


def names():
    found = {name: getattr(po, name) for name in po.__all__}
    for owner in "Schedule", "ops":
        members = (name for name in dir(found[owner]) if name[0] != "_")
        members = members if owner == "Schedule" else ("softmax", "pad", "einsum")
        found |= {f"{owner}.{name}": getattr(found[owner], name) for name in members}
    return {name: _parameters(value) for name, value in found.items()}


def flags():
    return {command: _flags(command) for command in COMMANDS}
