"""Arguments to try a program on."""

from __future__ import annotations

import ctypes
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from polyopt.errors import ArgumentError
from polyopt.model.analysis.dynamic_values import dynamic_axes, dynamic_variables
from polyopt.model.convention import Convention, Place, items_of
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import Cast, Checked, Expr, Load, Op, Var, walk
from polyopt.model.linear import evaluate
from polyopt.model.program import Array, Program, Role
from polyopt.model.random_states import RandomApi
from polyopt.model.signature import (
    ArgumentType,
    ConstantType,
    GeneratorType,
    RecordType,
    StructType,
    TupleType,
)
from polyopt.runtime.call.adapter import map_leaves, part_at
from polyopt.runtime.call.sizes import shape_at
from polyopt.runtime.call.structs import member
from polyopt.tools.instances import is_fixed

Values = dict[str, Any]  # the source's arguments by name


@dataclass(frozen=True)
class Distribution:
    """A kind of data. Programs differ in what they can take: logarithms, pivots, divisors, subscripts."""

    name: str
    floats: tuple[float, float]
    integers: tuple[int, int]
    dominant: bool = False  # whether the diagonal of a matrix outweighs the rest of its row
    shrunk: bool = False  # whether the rows of an array sum to about one
    ascending: bool = (
        False  # whether each row is sorted, as tables to search and the starts of sparse rows are
    )


DISTRIBUTIONS = (
    Distribution("random data", (-1, 1), (-100, 256)),
    Distribution("positive data", (0.5, 1.5), (1, 10)),
    Distribution("diagonally dominant data", (0.5, 1.5), (1, 4), dominant=True),
    Distribution("small data", (0.1, 0.9), (0, 2), shrunk=True),
    Distribution("sorted data", (0, 1), (1, 100), ascending=True),
)


def sample(program: Program, sizes: Mapping[str, int], distribution: Distribution, seed: int) -> Values:
    rng = np.random.default_rng(seed)
    limits = _subscript_limits(program, sizes)
    values: Values = {}
    for parameter in program.parameters:
        array = program.arrays.get(parameter.name)
        if array is None:
            values[parameter.name] = sizes.get(parameter.name, 1)
        elif array.role is not Role.SCALAR:
            values[array.name] = _laid_out(
                array, _random(array, sizes, distribution, rng, limits.get(array.name))
            )
        else:
            value = _random(array, sizes, distribution, rng, limits.get(array.name))[()]
            value = value if parameter.default is None else array.dtype.numpy.type(parameter.default)
            values[array.name] = value.item() if _is_python_number(program, array) else value
    if (convention := program.convention) is None:
        return values
    types = convention.signature.types
    return {name: _built(convention, values, Place(name), kind) for name, kind in types.items()}


def _built(convention: Convention, leaves: Values, place: Place, kind: ArgumentType) -> Any:
    """An argument of the source, from the Program's."""
    if isinstance(kind, ConstantType):
        return kind.value
    if isinstance(kind, GeneratorType):
        makers: dict[RandomApi, Any] = {
            RandomApi.LEGACY: np.random.RandomState,
            RandomApi.PYTHON: random.Random,
        }
        return makers.get(kind.api, np.random.default_rng)(0)
    if isinstance(kind, TupleType):
        return tuple.__new__(
            kind.kind if kind.fields else tuple,
            [_built(convention, leaves, *item) for item in items_of(place, kind)],
        )
    places = ((convention.places[name], value) for name, value in leaves.items())
    if isinstance(kind, StructType):
        return _struct({at: value for at, value in places if at.name == place.name})
    found = {at.fields: value for at, value in places if Place(at.name, at.items, (), at.captured) == place}
    if not isinstance(kind, RecordType):
        return found[()]
    records = np.zeros(next((value.shape[: kind.ndim] for value in found.values()), ()), kind.dtype)
    for path, value in found.items():
        part_at(records, path)[...] = value
    return records


def _struct(leaves: Mapping[Place, Any], depth: int = 0) -> Any:
    """Dictionaries of dictionaries, but for an array of structs that must be laid out as in C."""
    if not leaves:
        return {}
    first, example = next(iter(leaves.items()))
    if depth == len(first.members):
        return example
    if first.layout is not None and depth == first.singles:
        inner = part_at(np.zeros((), first.layout), first.members[depth:]).ndim
        records = np.zeros(example.shape[: example.ndim - inner], first.layout)
        for at, value in leaves.items():
            part_at(records, at.members[depth:])[...] = value
        return records
    names = dict.fromkeys(at.members[depth] for at in leaves)
    return {
        n: _struct({at: x for at, x in leaves.items() if at.members[depth] == n}, depth + 1) for n in names
    }


def as_dictionaries(convention: Convention, name: str, argument: Any) -> Any:
    """The members in use of a caller's struct, which may be any object, in a form that can be copied."""

    def plain(whole: Any, paths: list[tuple[str, ...]]) -> Any:
        if isinstance(whole, np.ndarray | np.void) or paths == [()]:
            return whole
        firsts = dict.fromkeys(path[0] for path in paths)
        return {n: plain(member(whole, n, name), [p[1:] for p in paths if p[0] == n]) for n in firsts}

    return plain(
        argument, list(dict.fromkeys(at.members for at in convention.places.values() if at.name == name))
    )


def call_form(program: Program, values: Values) -> tuple[list[Any], Values]:
    """The arguments as a call takes them: by position, and by keyword."""
    positional = [parameter.name for parameter in program.parameters if not parameter.keyword_only]
    if program.convention is not None:
        positional = list(program.convention.signature.types)[: program.convention.signature.positional]
    keywords = {name: value for name, value in values.items() if name not in positional}
    return [values[name] for name in positional], keywords


def _random(
    array: Array,
    sizes: Mapping[str, int],
    distribution: Distribution,
    rng: np.random.Generator,
    limit: int | None,
) -> NDArray[Any]:
    shape, dtype = shape_at(array, sizes), array.dtype
    try:
        if dtype.is_inexact:
            low, high = (0, limit) if limit else distribution.floats
            data = np.asarray(rng.uniform(low, high, shape))
            data = np.asarray(data + 1j * rng.uniform(low, high, shape)) if dtype.is_complex else data
        else:
            is_wide = distribution is DISTRIBUTIONS[0] or distribution.ascending
            low, high = (0, limit) if limit and is_wide else distribution.integers
            low, high = (0, 2) if dtype is BOOL else (max(low, int(dtype.lowest)), high)
            data = np.asarray(rng.integers(low, min(high, int(dtype.highest) + 1), shape))
    except (MemoryError, ValueError):
        raise ArgumentError(f"not enough memory for {array.name}, of shape {shape}") from None
    if dtype.is_inexact and distribution.dominant and len(shape) > 1:
        data += 2 * max(shape[-2:]) * np.eye(shape[-2], shape[-1])
    if dtype.is_inexact and distribution.shrunk and shape:
        data /= max(shape[-1], 1)
    return (np.sort(data) if distribution.ascending and shape else data).astype(dtype.numpy)


def _laid_out(array: Array, data: NDArray[Any]) -> NDArray[Any]:
    axis = array.contiguous_axis
    if array.flat or axis is None:
        return data.reshape(-1) if array.flat else data
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(data, axis, -1)), -1, axis)


def _subscript_limits(program: Program, sizes: Mapping[str, int]) -> dict[str, int]:
    """For each array of integers from which subscripts come, the shortest axis that they index."""
    sources: dict[str, set[str]] = defaultdict(set)  # of each temporary, and each variable that data decides
    subscripts: list[tuple[Expr, Expr]] = []  # with their extents
    for statement in program.statements:
        dynamic, control = dynamic_variables(program, statement), statement.control
        named = [control.variable] if control else [target.array for target in statement.targets]
        for name in named:
            if name not in program.arrays or program.arrays[name].role is Role.TEMPORARY:
                sources[name].update(
                    *(_integers_in(value) for value in statement.values if value.dtype.is_integer)
                )
        for name in dynamic - {loop.name for loop in program.paths[statement.name] if loop.header}:
            sources[name].update(dynamic)
        for node in walk(*statement.expressions):
            if isinstance(node, Checked):
                subscripts.append((node.index, node.extent))
            elif isinstance(node, Load) and not program.arrays[node.array].expanded:
                shape = program.arrays[node.array].shape
                subscripts += ((node.indices[n], shape[n]) for n in dynamic_axes(program, node, dynamic))
    limits: dict[str, int] = {}
    for index, extent in dict.fromkeys(subscripts):
        if is_fixed(extent, program):
            length, found, seen = max(evaluate(extent, sizes), 1), _integers_in(index), set()
            while found:
                seen.add(name := found.pop())
                limits[name] = min(limits.get(name, length), length)
                found |= sources[name] - seen
    return limits


def _integers_in(expr: Expr) -> set[str]:
    """The variables and arrays whose values it has. A subscript only chooses among an array's."""
    found, seen, stack = set(), set(), [expr]
    while stack:
        node = stack.pop()
        if isinstance(node, Load):
            found |= {node.array} if node.dtype.is_integer else set()
        elif isinstance(node, Var):
            found.add(node.name)
        elif node not in seen:
            seen.add(node)
            stack += node.children
    return found


def _is_python_number(program: Program, scalar: Array) -> bool:
    """A Python number takes on the type of the data that it meets; a NumPy scalar widens the data."""
    if scalar.dtype not in (BOOL, INDEX, DType.FLOAT64, DType.COMPLEX128):
        return False
    nodes = walk(*(expr for statement in program.statements for expr in statement.expressions))
    partners = (
        arg for node in nodes if isinstance(node, Op) and scalar.at() in node.args for arg in node.args
    )
    widened = (arg.value.dtype for arg in partners if isinstance(arg, Cast))
    return not any(dtype.is_inexact == scalar.dtype.is_inexact for dtype in widened)


def copied(values: Values) -> Values:
    """A copy in which the arrays keep their strides, and overlap as they did."""
    found: list[Any] = []
    map_leaves(found.append, tuple(values.values()))
    copies: dict[int, Any] = {}
    arrays = {
        id(each): np.asarray(each) for each in found if isinstance(each, np.ndarray | np.void) and each.size
    }
    for start, stop, keys in _regions(arrays):
        memory = np.empty(stop - start + 64, np.uint8)
        shift = (start - memory.ctypes.data) % 64
        ctypes.memmove(memory.ctypes.data + shift, start, stop - start)
        for key in keys:
            old = arrays[key]
            new = np.ndarray(old.shape, old.dtype, memory, shift + old.ctypes.data - start, old.strides)
            new.flags.writeable = old.flags.writeable
            copies[key] = new.view(np.recarray) if old.dtype.names else new  # so that `p.x` works in Python
    return {
        name: map_leaves(lambda each: copies.get(id(each), each), value) for name, value in values.items()
    }


def _regions(arrays: Mapping[int, NDArray[Any]]) -> Iterator[tuple[int, int, list[int]]]:
    """Disjoint stretches of memory, each with the arrays that lie in it."""
    regions: list[tuple[int, int, list[int]]] = []
    for (start, stop), name in sorted((byte_bounds(array), name) for name, array in arrays.items()):
        if regions and start < regions[-1][1]:
            first, last, names = regions.pop()
            regions.append((first, max(last, stop), [*names, name]))
        else:
            regions.append((start, stop, [name]))
    return iter(regions)


def perturbed(values: Values, amount: float, rng: np.random.Generator) -> Values:
    """A copy with each float moved at random, by up to `amount` of its value."""
    return {name: map_leaves(partial(_moved, amount, rng), value) for name, value in copied(values).items()}


def is_inexact(dtype: np.dtype[Any]) -> bool:
    """NumPy's `kind` does not say so for bfloat16."""
    return dtype.kind in "fc" or DType.find(dtype) is DType.BFLOAT16


def _moved(amount: float, rng: np.random.Generator, value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.size:
        value.flags.writeable = True
        for name in value.dtype.names or ():
            _moved(amount, rng, np.asarray(value)[name])
        if is_inexact(value.dtype):
            value[...] = value * rng.uniform(1 - amount, 1 + amount, value.shape)
    elif isinstance(value, float | complex) or (isinstance(value, np.generic) and is_inexact(value.dtype)):
        convert: Callable[[Any], Any] = type(value)
        return convert(np.multiply(value, rng.uniform(1 - amount, 1 + amount)))
    return value
