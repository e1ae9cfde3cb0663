"""`@kernel`: a Python function that is optimised and compiled for the types that it is called with."""

from __future__ import annotations

import functools
import inspect
import pickle
import sys
import types
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NoReturn, overload

import numpy as np

from polyopt.compiled import Compiled
from polyopt.errors import ArgumentError, Error, Location, SourceError
from polyopt.frontends.python import fingerprint, parse
from polyopt.frontends.python.fingerprints import captured_objects, make_table
from polyopt.frontends.python.source.function import plain_function, signature_of
from polyopt.frontends.python.source.numba_names import is_numbas, is_vectorised
from polyopt.frontends.python.watches import Watch, constant_arrays, watches
from polyopt.model.budgets.compilation import compilation
from polyopt.model.budgets.lock import COMPILING
from polyopt.model.convention import Convention, Signature
from polyopt.model.program import Program
from polyopt.model.signature import ArgumentType
from polyopt.model.texts import keep_file
from polyopt.runtime.call.adapter import flattened, nested
from polyopt.runtime.call.arguments import argument_type
from polyopt.runtime.call.broadcasts import broadcast_types, linear_types
from polyopt.runtime.call.contract import Contract
from polyopt.runtime.call.keywords import Positions
from polyopt.runtime.digest import digest
from polyopt.runtime.pool.limits import check_threads
from polyopt.schedule.schedule import Schedule
from polyopt.target import Target

# Numba's options, each with the reason why a kernel does without it.
_NUMBA_OPTIONS = {
    **dict.fromkeys(("nopython", "forceobj", "looplift"), "nothing ever falls back to the interpreter"),
    **dict.fromkeys(
        ("parallel", "target"), "every loop that can safely use threads does (threads=1 stops it)"
    ),
    **dict.fromkeys(("inline", "forceinline"), "helpers are always inlined"),
    **dict.fromkeys(("locals", "signature", "signature_or_function"), "types are those of plain Python"),
    **dict.fromkeys(
        ("debug", "no_rewrites", "no_cpython_wrapper", "pipeline_class", "_nrt"), "it is Numba's"
    ),
    "fastmath": "sums are reordered and fused unless strict_fp=True, and NaN and infinity still count",
    "cache": "machine code is always cached on disk",
    "nogil": "the GIL is always released",
    "error_model": "each operation raises or not as it does in plain Python",
    "boundscheck": "subscripts are always checked, before the loops run where that is possible",
}


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(
    function: Callable[..., Any],
    /,
    *,
    schedule: str | None = ...,
    threads: int | None = ...,
    strict_fp: bool = ...,
) -> Kernel: ...
@overload
def kernel(
    *, schedule: str | None = ..., threads: int | None = ..., strict_fp: bool = ...
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Callable[..., Any] | None = None,
    /,
    *,
    schedule: str | None = None,
    threads: int | None = None,
    strict_fp: bool = False,
    **others: Any,
) -> Kernel | Callable[[Callable[..., Any]], Kernel]:
    """Optimise and compile a function of plain loops, at its first call with each set of types and layouts.

    `schedule` is a script to follow in place of the automatic schedule; "" is the order as written.
    `threads` and `strict_fp` are as for `compile`.
    """
    _refuse_numba_options(function, others)
    check_threads(threads)
    if not isinstance(schedule, str | None):
        hint = ": pass its .script" if isinstance(schedule, Schedule) else ""
        raise Error(f"schedule must be the text of a script, not {type(schedule).__name__}{hint}")
    decorate = functools.partial(Kernel, script=schedule, threads=threads, strict_fp=bool(strict_fp))
    return decorate if function is None else decorate(function)


def _refuse_numba_options(function: object, options: Mapping[str, Any]) -> None:
    if unknown := [name for name in options if name not in _NUMBA_OPTIONS]:
        raise TypeError(f"kernel() got an unexpected keyword argument {unknown[0]!r}")
    reasons = [f"{name}= is not needed: {_NUMBA_OPTIONS[name]}" for name in options]
    if isinstance(function, str | list | tuple) or (is_numbas(function) and not plain_function(function)):
        reasons.insert(
            0, "a signature is not needed: a kernel is compiled for the types that it is called with"
        )
    if reasons:
        raise Error("\n".join([*reasons, "Write just @po.kernel"]))


class Kernel:
    """A decorated function. `py_func` is the function itself, which defines the right answer."""

    def __init__(self, function: Any, script: str | None, threads: int | None, strict_fp: bool) -> None:
        function = function if is_vectorised(function) else plain_function(function) or function
        if not isinstance(function, types.FunctionType):
            raise Error(f"kernel takes a plain Python function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.py_func: types.FunctionType = function
        self.script, self.threads, self.strict_fp = script, threads, strict_fp
        keep_file(function.__code__)
        self._signature = signature_of(function)
        self._positions = _positions(function, self._signature)
        self._fingerprint = ""
        self._captured: list[object] = []  # shared with the compiled code, which reads it at each call
        self._constant_arrays: list[np.ndarray[Any, Any]] = []
        self._watches: tuple[Watch, ...] = ((object, None),)  # never holds, so the first call looks
        self._compiled: dict[tuple[ArgumentType, ...], Compiled] = {}
        self._entries: tuple[Callable[..., Any], ...] = ()

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        for read, value in self._watches:
            if read() is not value:
                self._refresh()
                break
        if keywords or len(args) != self._positions.plain_count:
            args = self._positions.arrange(args, keywords) or self.bind(args, keywords)
        if self._constant_arrays:
            self._release_constants(args)
        for entry in self._entries:
            result = entry(*args)
            if result is not NotImplemented:
                return result
        values = dict(zip(self._positions.names, args, strict=True))
        with compilation():  # one call may need the code for several layouts
            compiled = self.specialised(args)
            executable, call = compiled.prepare(values)
        self._gather_entries()
        return nested(compiled.convention, executable.run(call), values)

    def _release_constants(self, args: tuple[Any, ...]) -> None:
        """A captured array that shares memory with an argument may change as the kernel runs."""
        for argument in args:
            if isinstance(argument, tuple):
                self._release_constants(argument)
            for array in self._constant_arrays if isinstance(argument, np.ndarray) else ():
                if np.may_share_memory(argument, array):
                    make_table(array)
                    self._refresh()

    def program(self, /, *args: Any, **keywords: Any) -> Program:
        """The Program for arguments of these types and layouts. Its sizes stay symbolic."""
        self._refresh()
        values = dict(zip(self._positions.names, self.bind(args, keywords), strict=True))
        argument_types = self._types(tuple(values.values()))
        program = parse(self.py_func, argument_types)
        convention = program.convention
        leaves = convention.leaf_types(argument_types) if convention else argument_types
        flat = flattened(convention, values)
        if broadcast := broadcast_types(Contract.of(program), program.conditions, leaves, flat):
            with suppress(SourceError):
                program = parse(self.py_func, _with_leaves(convention, broadcast))
        return program.with_fallback_made()

    def workspace_bytes(self, /, *args: Any, **keywords: Any) -> int:
        """The scratch memory that such a call needs, registers not counted. Nothing is run."""
        self._refresh()
        values = self.bind(args, keywords)
        return self.specialised(values).workspace_bytes(
            **dict(zip(self._positions.names, values, strict=True))
        )

    def schedule_for(self, /, *args: Any, **keywords: Any) -> Schedule:
        """The schedule that such a call follows. Its program has that call's short extents compiled in."""
        self._refresh()
        values = self.bind(args, keywords)
        return self.specialised(values).schedule_for(**dict(zip(self._positions.names, values, strict=True)))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else self._refuse_method

    def _refuse_method(self, /, *args: Any, **keywords: Any) -> NoReturn:
        raise SourceError(
            f"{self.py_func.__name__} is a method, but a kernel takes only arrays and numbers; "
            "put @staticmethod above @kernel and pass it what it needs",
            _location(self.py_func),
        )

    def __repr__(self) -> str:
        return f"<kernel {self.py_func.__name__}({', '.join(self._positions.names)})>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if another process can import it; otherwise by value, with its source."""
        import cloudpickle

        from polyopt.model.pickling import dumps

        function = self.py_func
        found: object = sys.modules.get(function.__module__)
        by_value = ("__main__", *cloudpickle.list_registry_pickle_by_value())
        is_importable = not any(f"{function.__module__}.".startswith(f"{name}.") for name in by_value)
        for name in function.__qualname__.split("."):
            found = getattr(found, name, None)
        if found is self and is_importable:
            return function.__qualname__
        return _unpickle, (dumps(function), self.script, self.threads, self.strict_fp)

    def bind(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
        try:
            bound = self._signature.bind(*args, **keywords)
        except TypeError as error:
            raise ArgumentError(
                f"{self.py_func.__name__}({', '.join(self._positions.names)}): {error}"
            ) from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _types(self, args: tuple[Any, ...]) -> dict[str, ArgumentType]:
        return {name: argument_type(name, arg) for name, arg in zip(self._positions.names, args, strict=True)}

    def _refresh(self) -> None:
        """Look again at what the function captures, and drop any code that was compiled for other values."""
        with COMPILING:
            watched, current = watches(self.py_func), fingerprint(self.py_func)
            self._signature = signature_of(self.py_func)
            self._positions = _positions(self.py_func, self._signature)
            if current != self._fingerprint:
                self._fingerprint, self._compiled, self._entries, self._captured = current, {}, (), []
            self._captured[:] = [each for _, each in captured_objects(self.py_func)]
            self._watches, self._constant_arrays = watched, constant_arrays(self.py_func)

    def specialised(self, args: tuple[Any, ...]) -> Compiled:
        argument_types = self._types(args)
        general = self._compiled_for(argument_types)
        contract, leaves = general.contract, general.leaf_types
        values = flattened(general.convention, dict(zip(argument_types, args, strict=True)))
        others = broadcast_types(contract, contract.conditions.assumptions, leaves, values)
        if not (others := others or linear_types(contract, general.work, leaves, values)):
            return general
        general.store()
        return self._compiled_for(_with_leaves(general.convention, others), general)

    def _gather_entries(self) -> None:
        compiled = self._compiled
        self._entries = tuple(entry for each in list(compiled.values()) for entry in each.entries)
        if self._compiled is not compiled:  # another thread has just dropped that code
            self._entries = ()

    def _compiled_for(
        self, argument_types: Mapping[str, ArgumentType], general: Compiled | None = None
    ) -> Compiled:
        """`general` is code that also accepts these types. It is used if compiling for them fails."""
        signature = tuple(argument_types.values())
        compiled = self._compiled.get(signature)
        if compiled is None:
            with COMPILING:
                self._refresh()
                try:
                    compiled = self._compiled.get(signature) or self._compile(argument_types)
                except Error:
                    if general is None:
                        raise
                    compiled = general
                self._compiled[signature] = compiled
        return compiled

    def _compile(self, argument_types: Mapping[str, ArgumentType]) -> Compiled:
        expected = self._fingerprint

        def subject() -> Schedule | Program:
            program = parse(self.py_func, argument_types)  # `Compiled` holds the lock
            if fingerprint(self.py_func) != expected:  # the code would be cached under another's key
                raise SourceError(
                    f"a value that {self.py_func.__name__} takes from outside changed while it was being "
                    "compiled: pass that value as an argument",
                    _location(self.py_func),
                )
            return program if self.script is None else Schedule(program, self.strict_fp).apply(self.script)

        options = self.script, self.strict_fp, Target()
        key = digest(expected, _location(self.py_func), repr(argument_types), *options)
        signature = Signature(
            argument_types, self._positions.positional, self._positions.defaults, self._captured
        )
        return Compiled(subject, key, self.threads, self.strict_fp, signature)


def _with_leaves(convention: Convention | None, leaves: dict[str, ArgumentType]) -> dict[str, ArgumentType]:
    return convention.with_leaf_types(leaves) if convention else leaves


def _location(function: types.FunctionType) -> Location:
    return Location(function.__code__.co_filename, function.__code__.co_firstlineno)


def _positions(function: types.FunctionType, signature: inspect.Signature) -> Positions:
    parameters = signature.parameters.values()
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise SourceError(f"a kernel cannot take {parameter}; name each parameter", _location(function))
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    return Positions(list(signature.parameters), function.__code__.co_argcount, defaults)


def _unpickle(function: bytes, *options: Any) -> Kernel:
    return Kernel(pickle.loads(function), *options)
