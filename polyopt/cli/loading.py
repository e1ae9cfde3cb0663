"""From FILE[:NAME] and the shared options to a program and its schedule."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from polyopt.auto.driver import auto
from polyopt.cli import python_files
from polyopt.cli.options import UsageError, c_flags, given_sizes, script
from polyopt.cli.output import message
from polyopt.compiled import Compiled, compile
from polyopt.errors import ArgumentError, SourceError
from polyopt.frontends.c import Assume, c_names, read_c
from polyopt.frontends.isl_text import load_isl
from polyopt.frontends.python import guess_types, parse
from polyopt.kernel import Kernel
from polyopt.model.dtypes import DType
from polyopt.model.program import Program, fresh_name
from polyopt.model.signature import ArgumentType, ArrayType, GeneratorType, ScalarType, TupleType
from polyopt.schedule.schedule import Schedule
from polyopt.schedule.tensorize.intrinsics import Intrinsic
from polyopt.target import Target
from polyopt.tools.check.sizing import Given, Sizer, sizer_for


@dataclass
class Subject:
    """A program, with what its file says about how to run it. The command line overrides the file."""

    program: Program
    options: argparse.Namespace
    own_script: str | None = None
    own_strict_fp: bool = False
    own_threads: int | None = None
    own_target: Target | None = None
    intrinsics: Mapping[str, object] = field(default_factory=dict)
    assumed: Mapping[str, str] = field(default_factory=dict)  # the types that the source does not give
    args: tuple[Any, ...] = ()  # examples, from --args

    @cached_property
    def script(self) -> str | None:
        """None for the automatic schedule."""
        asked = script(self.options)
        return self.own_script if asked is None else asked

    @cached_property
    def sizes(self) -> Given:
        if not self.options.size:
            return None
        given = given_sizes(self.options, Sizer(self.program).lengths)
        try:
            sizer_for(self.program, given)
        except ArgumentError as error:
            raise UsageError(f"--size: {error}") from None
        return given

    @cached_property
    def as_written(self) -> Schedule:
        strict_fp = self.options.strict_fp or self.own_strict_fp
        return Schedule(self.program, strict_fp, self.options.target or self.own_target)

    @cached_property
    def schedule(self) -> Schedule:
        start, sizes = self.as_written, self.sizes
        if self.script is not None:
            return start.apply(self.script, self.intrinsics)
        if isinstance(sizes, int):
            sizes = Sizer(self.program).near(sizes)
        return auto(self.program, start.strict_fp, start.target, sizes)

    def named(self, variable: str) -> Subject:
        """A compute program that was given no name goes by its variable's, so that two can link together."""
        if not self.program.is_anonymous:
            return self
        name = fresh_name(variable, self.program.names)
        return replace(self, program=replace(self.program, name=name, is_anonymous=False))

    def compile(self) -> Compiled:
        return compile(self.schedule, self.options.threads or self.own_threads)

    def heading(self) -> dict[str, Any]:
        """The fields that every JSON result begins with."""
        return {"program": self.program.name, "assumed": self.assumed}


def load(spec: str, options: argparse.Namespace, assume: Assume = Assume.BARE) -> Subject:
    """The one program that FILE[:NAME] means."""
    (subject,) = load_all(spec, options, only_one=True, assume=assume)
    return subject


def load_all(
    spec: str, options: argparse.Namespace, only_one: bool = False, assume: Assume = Assume.BARE
) -> list[Subject]:
    path, name = existing_file(spec)
    suffix = Path(path).suffix.lower()
    if suffix == ".py":
        namespace = python_files.run_file(path)
        found = python_files.find(path, namespace, name)
        if only_one and len(found) > 1:
            raise UsageError(f"{path} has several programs; say which, as in {path}:NAME: {', '.join(found)}")
        intrinsics = {value.name: value for value in namespace.values() if isinstance(value, Intrinsic)}
        args = python_files.arguments(options.args, namespace) if options.args else ()
        subjects = (
            _python_subject(value, options, intrinsics, args).named(key) for key, value in found.items()
        )
        return [replace(subject, args=args) for subject in subjects]
    if options.args:
        raise UsageError("--args is for a Python file")
    if suffix == ".c":
        names = [name] if name else c_names(path, **c_flags(options))
        if only_one and len(names) > 1:
            raise UsageError(f"{path} has several programs; say which, as in {path}:NAME: {', '.join(names)}")
        return [_c_subject(path, each or None, options, assume) for each in names or [""]]
    if suffix == ".isl" and name is None:
        return [Subject(load_isl(path), options)]
    problem = "holds one program, so give no name" if suffix == ".isl" else "is not a .py, .c or .isl file"
    raise UsageError(f"{path} {problem}")


def existing_file(spec: str) -> tuple[str, str | None]:
    before, colon, after = spec.rpartition(":")
    has_name = colon and after.isidentifier() and not Path(spec).exists()
    path, name = (before, after) if has_name else (spec, None)
    if not Path(path).is_file():
        raise UsageError(f"{path} is a folder" if Path(path).is_dir() else f"there is no file {path}")
    return path, name


def _c_subject(path: str, name: str | None, options: argparse.Namespace, assume: Assume) -> Subject:
    program, assumed = read_c(path, name, assume=assume, **c_flags(options))
    if description := assumed.description():
        message(f"assuming {description}")
    return Subject(program, options, assumed=assumed.types | dict.fromkeys(assumed.functions, "pure"))


def _python_subject(
    value: Any, options: argparse.Namespace, intrinsics: Mapping[str, object], args: tuple[Any, ...]
) -> Subject:
    if isinstance(value, Program):
        return Subject(value, options, intrinsics=intrinsics)
    if isinstance(value, Schedule | Compiled):
        s, threads = (value, None) if isinstance(value, Schedule) else (value.schedule, value.threads)
        return Subject(
            s.program, options, s.script, s.strict_fp, threads, s.target, {**intrinsics, **s.intrinsics}
        )
    kernel = value if isinstance(value, Kernel) else Kernel(value, None, None, False)
    own = kernel.script, kernel.strict_fp, kernel.threads
    if args:
        return Subject(kernel.program(*args), options, *own, intrinsics=intrinsics)
    types = guess_types(kernel.py_func, DType(options.dtype))
    assumed = {name: _type_text(each) for name, each in types.items()}
    signature = ", ".join(f"{name}: {text}" for name, text in assumed.items())
    message(f"assuming {kernel.py_func.__name__}({signature})")
    try:
        program = parse(kernel.py_func, types)
    except SourceError:
        message("if those are not its types, give example arguments with --args")
        raise
    return Subject(program, options, *own, intrinsics=intrinsics, assumed=assumed)


def _type_text(argument: ArgumentType) -> str:
    if isinstance(argument, ArrayType):
        return f"{argument.dtype}[{', '.join(':' * argument.ndim)}]"
    if isinstance(argument, TupleType):
        return f"tuple[{', '.join(map(_type_text, argument.items))}]"
    if isinstance(argument, GeneratorType):
        return "Generator"
    assert isinstance(argument, ScalarType)
    return str(argument.dtype).removesuffix("64") if argument.weak else str(argument.dtype)
