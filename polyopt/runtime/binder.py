"""The general way into a kernel: binds and checks any call, and fills the frame."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyopt.codegen.frame import THREADS_SLOT
from polyopt.errors import ArgumentError
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Expr
from polyopt.model.linear import evaluate
from polyopt.model.program import Array, Requirement, Role
from polyopt.runtime.arguments import (
    as_array,
    as_scalar,
    dtype_of,
    is_addressable,
    is_adjacent_along,
    overlap,
    overlaps_itself,
    unit_axis,
)
from polyopt.runtime.contract import Contract, dimension, row_length
from polyopt.runtime.faults import DivisionByZero, OutOfBounds, OutOfMemory, located

_ERRORS_BY_WORDING = {"out of bounds": OutOfBounds, "by zero": DivisionByZero}

Layouts = tuple[tuple[str, int | None], ...]  # arguments by name, each with a `unit_axis`


def bind_names(contract: Contract, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments by name, as Python would bind them. Any size may be a keyword, and so may `out`."""
    positional = [parameter.name for parameter in contract.parameters if not parameter.keyword_only]
    if len(args) > len(positional):
        count = f"{len(positional)} argument{'s' * (len(positional) != 1)}"
        raise ArgumentError(f"{_signature(contract)} takes {count}, not {len(args)}")
    values = dict(zip(positional, args, strict=False))
    for name, value in keywords.items():
        if name in values:
            raise ArgumentError(f"{_signature(contract)} got {name} twice")
        is_known = name in contract.frame.sizes or (name == "out" and contract.returned_outputs)
        if not (is_known or any(parameter.name == name for parameter in contract.parameters)):
            raise ArgumentError(f"{_signature(contract)} has no parameter {name}")
        values[name] = value
    for parameter in contract.parameters:
        if parameter.default is not None:
            values.setdefault(parameter.name, parameter.default)
        if parameter.name not in values and (parameter.name in contract.arrays or not parameter.keyword_only):
            raise ArgumentError(f"{_signature(contract)} is missing {parameter.name}")
    return values


def _signature(contract: Contract) -> str:
    names = (parameter.name + "=" * parameter.keyword_only for parameter in contract.parameters)
    return f"{contract.name}({', '.join(names)})"


@lru_cache(maxsize=64)
def _solution(contract: Contract, given: frozenset[str]) -> dict[str, Expr]:
    return contract.solution(given)


class Call:
    """One call, with its types, shapes and requirements checked. Nothing is written until `run`."""

    def __init__(self, contract: Contract, values: Mapping[str, Any]) -> None:
        self.contract = contract
        self._values = values
        self.arrays = {array.name: self._argument(array, values[array.name]) for array in contract.arguments}
        self._scalars = {
            name: as_scalar(name, values[name], array.dtype)
            for name, array in contract.arrays.items()
            if array.role is Role.SCALAR
        }
        self.sizes = self._find_sizes()
        self._out = self._given_outputs()

    @property
    def values(self) -> dict[str, Any]:
        """The arguments by name, with the arrays as they were understood."""
        return {**self._values, **self.arrays}

    def _argument(self, declared: Array, value: Any) -> NDArray[Any]:
        name, is_written = declared.name, declared.name in self.contract.written
        if not declared.rank and not is_written and isinstance(value, int | float | np.generic):
            value = np.asarray(as_scalar(name, value, declared.dtype))
        array = as_array(name, value)
        if declared.flat and array.flags.c_contiguous:
            array = array.reshape(-1)
        rank = 1 if declared.flat else declared.rank
        if dtype_of(array) is not declared.dtype:
            raise ArgumentError(f"{name} must have dtype {declared.dtype}, not {array.dtype}")
        if array.ndim != rank:
            dimensions = f"{rank} dimension{'s' * (rank != 1)}"
            raise ArgumentError(f"{name} must have {dimensions}, but its shape is {array.shape}")
        if is_written and not array.flags.writeable:
            raise ArgumentError(f"{name} is read-only, but {self.contract.name} writes to it")
        return array

    def _find_sizes(self) -> dict[str, int]:
        contract = self.contract
        given = {n: int(as_scalar(n, v, INDEX)) for n, v in self._values.items() if n in contract.frame.sizes}
        known = dict(given)
        for name, array in self.arrays.items():
            known.update((dimension(name, axis).name, extent) for axis, extent in enumerate(array.shape))
        solution = _solution(contract, frozenset(given).difference(contract.derived))
        for name in contract.frame.sizes:
            if name not in given and name not in solution and name not in contract.derived:
                raise ArgumentError(f"no argument of {contract.name} fixes the size {name}; pass {name}=...")
        try:
            for name, value in solution.items():
                known[name] = evaluate(value, known)
            self._check_shapes(known, solution)
            self._check_requirements(known)
        except ZeroDivisionError:
            self._check_requirements(known)  # one of them may say why
            raise DivisionByZero(f"integer division by zero{describe(known, given)}") from None
        for name in solution:
            as_scalar(name, known[name], INDEX)
            if given.get(name, known[name]) != known[name]:
                raise ArgumentError(f"{name} is {known[name]} for these arguments, not {given[name]}")
        return {name: known[name] for name in contract.frame.sizes}

    def _check_shapes(self, known: Mapping[str, int], solution: Mapping[str, Expr]) -> None:
        for actual, extent in self.contract.extents.items():
            if evaluate(extent, known) != known[actual.name]:
                from polyopt.codegen.python import expression_text

                wanted = expression_text(extent)
                if extent.variables:
                    origins = {name: value.variables for name, value in solution.items()}
                    wanted += describe(known, extent.variables, origins)
                raise ArgumentError(f"{actual.name} is {known[actual.name]}, but must be {wanted}")

    def _check_requirements(self, known: Mapping[str, int]) -> None:
        for requirement in self.contract.requirements:
            condition = requirement.condition
            try:
                holds = not condition.variables <= known.keys() or evaluate(condition, known)
            except ZeroDivisionError:
                raise DivisionByZero(located("integer division by zero", requirement.location)) from None
            if not holds:
                raise _unmet(requirement, known)

    def _shape(self, output: Array) -> tuple[int, ...]:
        shape = tuple(evaluate(extent, self.sizes) for extent in output.shape)
        if any(extent < 0 for extent in shape):
            sizes = describe(self.sizes, {name for extent in output.shape for name in extent.variables})
            raise ArgumentError(f"{output.name} would have the negative shape {shape}{sizes}")
        return shape

    def _given_outputs(self) -> dict[str, NDArray[Any]]:
        outputs, given = self.contract.returned_outputs, self._values.get("out")
        if given is None or any(parameter.name == "out" for parameter in self.contract.parameters):
            return {}
        given = given if isinstance(given, tuple | list) else (given,)
        if len(given) != len(outputs):
            names = ", ".join(output.name for output in outputs)
            raise ArgumentError(f"out must have one array for each output ({names}), not {len(given)}")
        out = {}
        for output, value in zip(outputs, given, strict=True):
            if value is not None:
                label = f"out (for {output.name})"
                array, shape = as_array(label, value), self._shape(output)
                if dtype_of(array) is not output.dtype:
                    raise ArgumentError(f"{label} must have dtype {output.dtype}, not {array.dtype}")
                if array.shape != shape:
                    raise ArgumentError(f"{label} must have shape {shape}, not {array.shape}")
                if not array.flags.writeable:
                    raise ArgumentError(f"{label} is read-only")
                out[output.name] = value
        return out

    def meets_assumptions(self) -> bool:
        """Whether the sizes and the memory allow optimised code."""
        try:
            holds = all(evaluate(assumption, self.sizes) for assumption in self.contract.assumptions)
        except ZeroDivisionError:
            return False
        return holds and not self._shared()

    def _shared(self) -> set[str]:
        """The arguments whose memory may be reached in two ways, one of them by writing."""
        written = self.contract.written
        shared = {name for name, array in self.arrays.items() if name in written and overlaps_itself(array)}
        for (one, first), (other, second) in combinations(self.arrays.items(), 2):
            if (one in written or other in written) and overlap(first, second):
                shared |= {one, other}
        return shared

    def other_layouts(self) -> Layouts:
        """The arguments whose elements are not adjacent where the program expects, with their own layouts."""
        layouts = []
        for declared in self.contract.arguments:
            array = self.arrays[declared.name]
            if is_addressable(array) and not is_adjacent_along(array, declared.unit_axis):
                layouts.append((declared.name, unit_axis(array)))
        return tuple(layouts)

    def run(self, execute: Callable[[NDArray[np.int64]], None], threads: int) -> Any:
        """Call `execute` with the filled frame, and return what the program returns."""
        awkward = [name for name, array in self.arrays.items() if not is_addressable(array)]
        if awkward and (shared := self._shared().intersection(awkward)):
            raise ArgumentError(
                f"{min(shared)} is unaligned or byte-swapped, so it must be copied, but it also overlaps "
                "an argument and a copy would change the result"
            )
        storage = dict(self.arrays)
        copies = [(name, self.arrays[name]) for name in awkward if name in self.contract.written]
        for name in awkward:
            storage[name] = _allocate(self.contract.arrays[name], self.arrays[name].shape)
            storage[name][...] = self.arrays[name]
        for output in self.contract.outputs:
            given = as_array("out", self._out[output.name]) if output.name in self._out else None
            if given is not None and self._can_fill_directly(output, given, storage):
                storage[output.name] = given
            else:
                storage[output.name] = _allocate(output, self._shape(output))
        try:
            execute(self._frame(storage, threads))
        finally:
            for name, original in copies:
                original[...] = storage[name]
        for name, value in self._out.items():
            if not np.may_share_memory(target := as_array("out", value), storage[name]):
                target[...] = storage[name]
        results = tuple(self._result(name, storage) for name in self.contract.results)
        return results if self.contract.returns_tuple else results[0] if results else None

    def _can_fill_directly(self, output: Array, given: NDArray[Any], storage: Mapping[str, Any]) -> bool:
        others = [*storage.values(), *self.arrays.values()]
        others += [as_array("out", value) for name, value in self._out.items() if name != output.name]
        is_usable = is_addressable(given) and is_adjacent_along(given, output.contiguous_axis)
        return is_usable and not overlaps_itself(given) and not any(overlap(given, other) for other in others)

    def _frame(self, storage: Mapping[str, NDArray[Any]], threads: int) -> NDArray[np.int64]:
        layout = self.contract.frame
        frame = np.zeros(layout.slots, np.int64)
        frame[THREADS_SLOT] = threads
        for name, slot in layout.sizes.items():
            frame[slot] = self.sizes[name]
        for name, value in self._scalars.items():
            frame[layout.arrays[name] :].view(value.dtype)[0] = value
        for name, array in storage.items():
            declared, slot = self.contract.arrays[name], layout.arrays[name]
            strides = [
                s // array.itemsize if n > 1 else 1 for s, n in zip(array.strides, array.shape, strict=True)
            ]
            if declared.flat:
                rows = (evaluate(row_length(declared, axis), self.sizes) for axis in range(declared.rank))
                # A row that is longer than the whole array is never stepped over.
                strides = [strides[0] * max(min(row, array.size), 1) for row in rows]
            frame[slot : slot + 1 + declared.rank] = array.ctypes.data, *strides
        return frame

    def _result(self, name: str, storage: Mapping[str, NDArray[Any]]) -> Any:
        declared = self.contract.arrays[name]
        if declared.role is Role.SCALAR:
            return self._scalars[name]
        if declared.role is Role.ARGUMENT:
            return self._values[name]
        return self._out.get(name, storage[name] if declared.rank else storage[name][()])


def _unmet(requirement: Requirement, known: Mapping[str, int]) -> ArgumentError:
    message = re.sub(
        r"(?<!\{)\{(\w+)\}", lambda field: str(known.get(field[1], field[0])), requirement.message
    )
    if message == requirement.message:
        message += describe(known, requirement.condition.variables)
    message = message.replace("{{", "{").replace("}}", "}")
    error = next((error for words, error in _ERRORS_BY_WORDING.items() if words in message), ArgumentError)
    return error(located(message, requirement.location))


def _allocate(declared: Array, shape: tuple[int, ...]) -> NDArray[Any]:
    """A new array whose elements are adjacent along the declared axis."""
    axis = None if declared.flat else declared.contiguous_axis
    try:
        if not axis or axis == len(shape) - 1:
            return np.empty(shape, declared.dtype.numpy, order="F" if axis == 0 else "C")
        moved = (*shape[:axis], *shape[axis + 1 :], shape[axis])
        return np.moveaxis(np.empty(moved, declared.dtype.numpy), -1, axis)
    except (MemoryError, ValueError):
        raise OutOfMemory(f"not enough memory for {declared.name}, of shape {shape}") from None


def describe(
    known: Mapping[str, int], names: Iterable[str], origins: Mapping[str, Iterable[str]] | None = None
) -> str:
    """A clause for a message, such as ", with n = 3 (from A.shape[0])"."""

    def clause(name: str) -> str:
        origin = ", ".join(sorted((origins or {}).get(name, ())))
        return f"{name} = {known[name]}" + (f" (from {origin})" if origin else "")

    return f", with {', '.join(map(clause, sorted(names)))}" if names else ""
