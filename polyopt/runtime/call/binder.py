"""The general path into a kernel: binds any call in Python, tests its conditions and fills the frame.

A violated condition on memory has a remedy here, unless the array is read-only. A misaligned argument is
copied, one without its unit stride gets code for its own layout, and overlapping ones run in source order. An
array given as `out` is filled from a new one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from polyopt.codegen.frame import THREADS_SLOT
from polyopt.errors import ArgumentError
from polyopt.model.analysis.conditions import (
    Aligned,
    Disjoint,
    MemoryCondition,
    NoSelfOverlap,
    UnitStride,
    Writable,
    row_length,
    stride_of,
)
from polyopt.model.convention import Convention
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Expr, Load
from polyopt.model.linear import evaluate
from polyopt.model.program import Array, Parameter, Role
from polyopt.runtime.call import arguments
from polyopt.runtime.call.adapter import check_structure
from polyopt.runtime.call.arguments import as_array, as_scalar, dtype_of
from polyopt.runtime.call.contract import Contract
from polyopt.runtime.call.faults import OutOfMemory
from polyopt.runtime.call.seeds import draw_seed
from polyopt.runtime.call.sizes import find_sizes, shape_at
from polyopt.runtime.call.torch_tensors import record_write

Layouts = tuple[tuple[str, int | None], ...]  # arguments by name, each with a `unit_axis`


def bind_names(
    contract: Contract, args: Sequence[Any], keywords: Mapping[str, Any], convention: Convention | None = None
) -> dict[str, Any]:
    """The arguments by name, as Python would bind them. Any size may be a keyword, and so may `out`."""
    if convention is None:
        return _bound(contract, args, keywords)
    own = convention.signature
    parameters = (Parameter(name, n >= own.positional) for n, name in enumerate(own.types))
    defaults = {name: own.defaults[name] for name in list(own.types)[len(args) :] if name in own.defaults}
    called = replace(contract, parameters=tuple(parameters))
    values = _bound(called, args, {**defaults, **keywords})
    if missing := own.types.keys() - values.keys():
        raise ArgumentError(f"{_signature(called)} is missing {min(missing)}")
    check_structure(convention, contract.name, values)
    return values


def _bound(contract: Contract, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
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


class Call:
    """One call, with its types, shapes and requirements checked. Nothing is written until `run`."""

    def __init__(self, contract: Contract, values: Mapping[str, Any]) -> None:
        self.contract = contract
        self._values = values
        self.arrays = {a.name: self._argument(a, values[a.name]) for a in contract.conditions.arguments}
        self._scalars = {
            name: as_scalar(name, values[name], array.dtype)
            for name, array in contract.arrays.items()
            if array.role is Role.SCALAR and name not in contract.seeds
        }
        layouts = tuple((array.shape, array.strides) for array in self.arrays.values())
        self.sizes, self._sizes_fit = find_sizes(contract, self._given_sizes(), layouts)
        self._out = self._given_outputs()
        self._memory = self.arrays | {name: as_array("out", value) for name, value in self._out.items()}
        self._violated = list(filterfalse(self._holds, contract.conditions.on_memory))
        self._scattered = self._scattered_fields()

    @property
    def values(self) -> dict[str, Any]:
        """The arguments by name, with the arrays as they were understood."""
        return {**self._values, **self.arrays}

    def _argument(self, declared: Array, value: Any) -> NDArray[Any]:
        name, is_written = declared.name, declared.name in self.contract.written
        if not declared.rank and not is_written and isinstance(value, int | float | complex | np.generic):
            value = np.asarray(as_scalar(name, value, declared.dtype))
        array = as_array(name, value)
        if declared.flat and array.ndim > 1 and array.flags.c_contiguous:
            array = array.reshape(-1)
        rank = 1 if declared.flat else declared.rank
        if dtype_of(array) is not declared.dtype:
            raise ArgumentError(f"{name} must have dtype {declared.dtype}, not {array.dtype}")
        if array.ndim != rank:
            dimensions = f"{rank} dimension{'s' * (rank != 1)}"
            raise ArgumentError(f"{name} must have {dimensions}, but its shape is {array.shape}")
        return array

    def _given_sizes(self) -> tuple[tuple[str, int], ...]:
        names = (name for name in self._values if name in self.contract.frame.sizes)
        return tuple((name, int(as_scalar(name, self._values[name], INDEX))) for name in names)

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
                array, shape = as_array(label, value), shape_at(output, self.sizes)
                if dtype_of(array) is not output.dtype:
                    raise ArgumentError(f"{label} must have dtype {output.dtype}, not {array.dtype}")
                if array.shape != shape:
                    raise ArgumentError(f"{label} must have shape {shape}, not {array.shape}")
                out[output.name] = value
        return out

    def _holds(self, condition: MemoryCondition) -> bool:
        """It holds of an output that the call allocates. Raises if there is no remedy."""
        name = condition.arrays[0]
        if (array := self._memory.get(name)) is None:
            return True
        match condition:
            case Aligned():
                return arguments.is_addressable(array)
            case UnitStride():
                return arguments.is_adjacent_along(array, condition.axis)
            case Disjoint():
                other = self._memory.get(condition.arrays[1])
                return other is None or not arguments.overlap(array, other)
            case NoSelfOverlap():
                return not arguments.overlaps_itself(array)
            case Writable():
                if array.flags.writeable:
                    return True
                if name in self._out:
                    raise ArgumentError(f"out (for {name}) is read-only")
                raise ArgumentError(f"{name} is read-only, but {self.contract.name} writes to it")

    def _scattered_fields(self) -> list[str]:
        """The members of the arrays of structs that are not laid out as in C."""
        fields = [each for each in self.contract.conditions.arguments if each.offset is not None]
        starts: dict[str, set[int | None]] = {each.record: set() for each in fields}
        for declared in fields:
            array = self.arrays[declared.name]
            steps = zip(array.strides[::-1], array.shape[::-1], declared.known_strides[::-1], strict=False)
            is_even = all(n < 2 or not known or step == known * array.itemsize for step, n, known in steps)
            is_placed = is_even and arguments.is_addressable(array)
            starts[declared.record].add(array.ctypes.data - (declared.offset or 0) if is_placed else None)
        return [each.name for each in fields if len(starts[each.record]) > 1 or None in starts[each.record]]

    def _violating(self, *kinds: type[MemoryCondition]) -> list[str]:
        """The arguments that violate a condition of these kinds, other than by overlapping an output."""
        if not self._violated:
            return []
        violated = (each.arrays for each in self._violated if isinstance(each, kinds))
        return [name for names in violated if self._out.keys().isdisjoint(names) for name in names]

    def meets_assumptions(self) -> bool:
        """Whether the sizes and the memory allow optimised code."""
        return self._sizes_fit and not self._violating(NoSelfOverlap, Disjoint)

    def copied_arguments(self) -> list[str]:
        """Those that a kernel cannot address in place."""
        return self._violating(Aligned)

    def other_layouts(self) -> Layouts:
        """The arguments whose elements are not adjacent where the program expects, with their own layouts."""
        copied = self.copied_arguments()
        strided = (name for name in self._violating(UnitStride) if name not in copied)
        found = {name: arguments.unit_axis(self.arrays[name]) for name in strided}
        return tuple((found | dict.fromkeys(self._scattered)).items())

    def facts(self) -> dict[str, int] | None:
        """The sizes and strides that decide the class of the call. None if some memory needs a remedy."""
        if self._violated or self._scattered:
            return None
        found = dict(self.sizes)
        for name, array in self._memory.items():
            found.update(
                (stride_of(name, axis).name, step)
                for axis, step in enumerate(_strides(self.contract.arrays[name], array))
            )
        for output in (output for output in self.contract.outputs if output.name not in self._memory):
            step, shape = 1, shape_at(output, self.sizes)
            for axis in output.inner_axes:
                found[stride_of(output.name, axis).name] = step if shape[axis] > 1 else 1
                step *= shape[axis]
        return found

    def run(self, execute: Callable[[NDArray[np.int64]], Sequence[Any]], threads: int) -> Any:
        """What the program returns. `execute` takes the filled frame, and gives each of `contract.made`."""
        copied = self.copied_arguments()
        if copied and (shared := set(self._violating(NoSelfOverlap, Disjoint)).intersection(copied)):
            raise ArgumentError(
                f"{min(shared)} is unaligned or byte-swapped, so it must be copied, but it also overlaps "
                "an argument and a copy would change the result"
            )
        for name in self._memory.keys() & self.contract.written | self._out.keys():
            record_write(self._memory[name])
        storage = dict(self._memory)
        for name in copied:
            storage[name] = _allocate(self.contract.arrays[name], self.arrays[name].shape)
            storage[name][...] = self.arrays[name]
        unusable = {name for each in self._violated for name in each.arrays}
        for output in self.contract.outputs:
            if output.name not in self._out or output.name in unusable:
                storage[output.name] = _allocate(output, shape_at(output, self.sizes))
        try:
            made = execute(self._frame(storage, threads))
            storage.update(zip(self.contract.made, made, strict=True))
        finally:
            for name in self.contract.written.intersection(copied):
                self.arrays[name][...] = storage[name]
        for name in unusable.intersection(self._out):
            self._memory[name][...] = storage[name]
        results = tuple(self._result(name, storage) for name in self.contract.results)
        return results if self.contract.returns_tuple else results[0] if results else None

    def _frame(self, storage: Mapping[str, NDArray[Any]], threads: int) -> NDArray[np.int64]:
        layout = self.contract.frame
        words = [0] * layout.slots
        words[THREADS_SLOT] = threads
        for name, slot in layout.sizes.items():
            words[slot] = self.sizes[name]
        for name, array in storage.items():
            declared, slot = self.contract.arrays[name], layout.arrays[name]
            strides = _strides(declared, array)
            if declared.flat:
                rows = (evaluate(row_length(declared, axis), self.sizes) for axis in range(declared.rank))
                # A row that is longer than the whole array is never stepped over.
                strides = [strides[0] * max(min(row, array.size), 1) for row in rows]
            strides = [2 * stride for stride in strides] if declared.dtype.is_complex else strides
            words[slot : slot + 1 + declared.rank] = array.ctypes.data, *strides
        for name in self.contract.seeds:
            words[layout.arrays[name]] = draw_seed(self._values[name])
        frame = np.array(words, np.int64)
        for name, value in self._scalars.items():
            parts = (value.real, value.imag) if value.dtype.kind == "c" else (value,)
            for slot, part in enumerate(parts, layout.arrays[name]):
                frame[slot:].view(part.dtype)[0] = part
        return frame

    def _result(self, name: str, storage: Mapping[str, NDArray[Any]]) -> Any:
        def known(expr: Expr) -> int:
            return int(storage[expr.array]) if isinstance(expr, Load) else evaluate(expr, self.sizes)

        alternatives = () if name in self._out else self.contract.alternatives.get(name, ())
        chosen = next((each for each in alternatives if known(each.when)), None)
        if chosen is None:
            return self._object(name, storage)
        if chosen.is_read_only:
            storage[name].flags.writeable = False
        if chosen.start is None:
            return self._object(chosen.array, storage)
        base = self.arrays.get(chosen.array, storage[chosen.array])
        key: Any = (*(slice(known(index), None) for index in chosen.start), ...)
        strides = [sum(map(operator.mul, map(known, steps), base.strides)) for steps in chosen.steps]
        return as_strided(base[key], storage[name].shape, strides)

    def _object(self, name: str, storage: Mapping[str, NDArray[Any]]) -> Any:
        declared = self.contract.arrays[name]
        if declared.role is Role.SCALAR:
            return self._scalars[name]
        if declared.role is Role.ARGUMENT:
            return self._values[name]
        return self._out.get(name, storage[name] if declared.rank else storage[name][()])


def _strides(declared: Array, array: NDArray[Any]) -> list[int]:
    unit = 1 if declared.is_packed else array.itemsize
    return [s // unit if n > 1 else 1 for s, n in zip(array.strides, array.shape, strict=True)]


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
