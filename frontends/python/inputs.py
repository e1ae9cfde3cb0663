"""Declares what a function is given, and the tables that it captures, as the Program's arrays and numbers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.numpy.promotion import element_type
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.generators import Generator
from polyopt.frontends.python.emit.hash_tables import Table
from polyopt.frontends.python.emit.integers import within
from polyopt.frontends.python.emit.lists import List, is_empty_list
from polyopt.frontends.python.emit.records import (
    Records,
    is_numeric,
    is_union,
    native_type,
    numeric_fields,
    read_field,
)
from polyopt.frontends.python.fingerprints import Captured, fingerprint
from polyopt.frontends.python.source.numba_names import without_numba
from polyopt.frontends.python.values.named_tuples import NamedItems, stand_in
from polyopt.frontends.python.values.optionals import Maybe
from polyopt.frontends.python.values.tensors import Tensor, Value, describe, is_number, whole
from polyopt.model.convention import (
    ENTROPY,
    Assembled,
    Collected,
    Convention,
    Form,
    Literal,
    Packed,
    Place,
    Seeding,
    Signature,
    Unless,
    items_of,
    parts,
)
from polyopt.model.dtypes import DType
from polyopt.model.expr import Expr, cast, const
from polyopt.model.program import Array, Parameter, Program, Role
from polyopt.model.random_states import RandomApi, random_api
from polyopt.model.signature import (
    ArgumentType,
    ArrayType,
    ConstantType,
    GeneratorType,
    RecordType,
    ScalarType,
    TupleType,
)

_ONLY_OWN = "pass it as an argument, or name it in the kernel itself"


class Inputs:
    """`extent` declares the size of an argument's axis."""

    def __init__(
        self,
        out: Emitter,
        extent: Callable[[str, int], Expr],
        types: Mapping[str, ArgumentType],
        captured: Sequence[Captured],
    ) -> None:
        self._out, self._extent, self._types, self._captured = out, extent, types, captured
        self.places: dict[str, Place] = {}
        self.leaf_types: dict[str, ArgumentType] = {}
        self._tables: dict[int, Value] = {}
        self._given: dict[Tensor, Place] = {}  # the positions of each structured array from outside
        self._optional: set[str] = set()  # the parameters that the Program has only if it uses them
        self._generators: dict[Place, Generator] = {}
        self._seeds: set[str] = set()
        out.generator = self._shared_generator

    def argument(self, name: str) -> Value:
        return self._declared(name, Place(name), self._types[name])

    def _fresh(self, wanted: str) -> str:
        name = self._out.builder.fresh(wanted)
        self._out.builder.reserve(name)
        return name

    def _declared(self, name: str, place: Place, kind: ArgumentType) -> Value:
        builder = self._out.builder
        if isinstance(kind, ConstantType):
            if fingerprint(kind.value) != kind.fingerprint:
                raise SourceError(f"what {name} captures changed while it was being compiled")
            return without_numba(kind.value)
        if isinstance(kind, GeneratorType):
            return self._generator(name, place, kind.api)
        if isinstance(kind, TupleType):
            labels = zip(kind.fields or range(len(kind.items)), items_of(place, kind), strict=True)
            items = (self._declared(self._fresh(f"{name}_{label}"), *item) for label, item in labels)
            return stand_in(kind.kind)(items)
        if isinstance(kind, RecordType):
            shape = tuple(self._extent(name, n) for n in range(kind.ndim))
            return self._records(name, place, kind.dtype, shape)
        self.places[name], self.leaf_types[name] = place, kind
        if isinstance(kind, ArrayType):
            known = dict(kind.extents)
            shape = tuple(const(known[n]) if n in known else self._extent(name, n) for n in range(kind.ndim))
            return whole(builder.declare(Array(name, kind.dtype, shape, Role.ARGUMENT, kind.unit_axis)))
        assert isinstance(kind, ScalarType)
        if kind.dtype.is_integer:
            size = builder.size(name)
            if kind.dtype is DType.INT32:
                builder.learn(within(size, kind.dtype))
            return Tensor(cast(size, kind.dtype), frozenset({kind}))
        return Tensor(builder.declare(Array(name, kind.dtype, (), Role.SCALAR)).at(), frozenset({kind}))

    def _records(self, name: str, place: Place, dtype: np.dtype[Any], shape: tuple[Expr, ...]) -> Records:
        builder, arrays = self._out.builder, {}
        for path, field, offset in numeric_fields(dtype):
            element = native_type(field)
            is_packed = bool((offset | dtype.itemsize) % element.itemsize) and field.base.kind != "c"
            array = Array(
                self._fresh("_".join((name, *path))),
                element,
                (*shape, *map(const, field.shape)),
                Role.ARGUMENT,
                unit_axis=-1 if field.shape and not is_packed else None,
                record="" if is_union(dtype) else name,
                is_packed=is_packed and field.base.isnative,
            )
            arrays[path] = whole(builder.declare(array))
            self.places[array.name] = replace(place, fields=path)
            self._optional.add(array.name)
        if not arrays:
            raise SourceError(f"{name} has no field that holds numbers")
        positions = whole(builder.declare(Array(name, DType.UINT8, shape, Role.TEMPORARY)))
        self._given[positions] = place
        return Records(dtype, positions, arrays)

    def declare_tables(self) -> None:
        """All are declared at the start, so that the Program and its fallback name them alike."""
        for number, (wanted, table) in enumerate(self._captured):
            if isinstance(table, np.ndarray | np.void) and any(numeric_fields(table.dtype)):
                place, shape = Place(wanted, captured=number), tuple(map(const, table.shape))
                self._tables[id(table)] = self._records(self._fresh(wanted), place, table.dtype, shape)
            elif isinstance(table, np.ndarray) and is_numeric(table.dtype):
                name, shape = self._fresh(wanted), tuple(map(const, table.shape))
                axis = next((n for n in (-1, 0) if table.strides[n] == table.itemsize), None)
                array = Array(name, native_type(table.dtype), shape, Role.ARGUMENT, axis)
                self._tables[id(table)] = whole(self._out.builder.declare(array))
                self.places[name] = Place(wanted, captured=number)
                self._optional.add(name)

    def table(self, array: np.ndarray[Any, Any]) -> Value:
        if id(array) not in self._tables:
            element_type(array.dtype)
            raise SourceError(f"a call cannot find this array from outside the kernel: {_ONLY_OWN}")
        return self._tables[id(array)]

    def _generator(self, name: str, place: Place, api: RandomApi) -> Generator:
        def declare() -> str:
            self.places[seed := self._fresh(f"{name}_seed")] = place
            self._seeds.add(seed)
            return seed

        return self._generators.setdefault(place, Generator(self._out, api, place, declare))

    def _shared_generator(self, api: RandomApi | None) -> Generator:
        """With None, the operating system's."""
        module = api.value[0] if api else ENTROPY
        name = module.partition(".")[0]
        return self._generator(name, Place(name, generator=module), api or RandomApi.GENERATOR)

    def captured_generator(self, value: object) -> Generator:
        api = random_api(value)
        if api is None or not any(each is value for _, each in self._captured):
            raise SourceError(f"a call cannot find this generator of random numbers: {_ONLY_OWN}")
        place = self._place_of(value)
        return self._generator(place.name, place, api)

    def prepare_generators(self) -> None:
        """Those that an earlier pass saw seeded."""
        self._shared_generator(RandomApi.LEGACY)
        self._shared_generator(RandomApi.PYTHON)
        for _, value in self._captured:
            if random_api(value):
                self.captured_generator(value)
        for place, generator in self._generators.items():
            if place in self._out.facts.seeded:
                generator.prepare_to_be_seeded()

    def with_seeds(self, form: Form, leaves: list[Value]) -> Form:
        """A seed that the kernel sets outlasts the call."""
        for place, generator in self._generators.items():
            if generator.last_seed:
                leaves.append(generator.last_seed.read())
                form = Seeding(form, place, len(leaves) - 1)
        return form

    def form(self, value: Value, leaves: list[Value]) -> Form:
        """How to make a returned value from numbers and arrays, which are added to `leaves`."""
        if isinstance(value, Tensor | List) or is_number(value) or is_empty_list(value):
            leaves.append(value)
            return len(leaves) - 1
        if value is None or type(value) is str:
            return Literal(value)
        if isinstance(value, Table) and not value.is_view:
            first = len(leaves)
            leaves += [value.steady()] if value.is_set else [value.steady(), value.view("values").steady()]
            return Collected(first, None if value.is_set else first + 1)
        if isinstance(value, Maybe):
            leaves.append(value.is_none)
            return Unless(len(leaves) - 1, self.form(value.content, leaves))
        if isinstance(value, tuple):
            like = self._place_of(value.kind) if isinstance(value, NamedItems) else None
            return Packed(tuple(self.form(item, leaves) for item in value), like)
        if isinstance(value, Records):
            if value.positions in self._given and not value.path:
                return self._given[value.positions]
            fields = tuple((path, len(leaves) + n) for n, (path, _) in enumerate(value.leaves()))
            leaves += (read_field(view) for _, view in value.leaves())
            is_view = any(value.positions.reads & given.reads for given in self._given)
            return Assembled(value.dtype, value.positions.rank, fields, is_view)
        return self._place_of(value)

    def _place_of(self, value: object) -> Place:
        for number, (name, each) in enumerate(self._captured):
            if each is value:
                return Place(name, captured=number)
        for place, kind in parts(self._types):
            if value is (kind.kind if isinstance(kind, TupleType) else getattr(kind, "value", None)):
                return place
        if isinstance(value, type) and issubclass(value, tuple):
            raise SourceError(f"a call cannot find the class {value.__name__}: {_ONLY_OWN}")
        raise SourceError(f"a kernel returns numbers, arrays and tuples of them, not {describe(value)}")

    def finished(self, program: Program, signature: inspect.Signature, result: Form | None) -> Program:
        """The program with its parameters, and with a convention unless those are the function's."""
        for name in program.arrays_written.intersection(self.places):
            if self.places[name].captured is not None:
                raise SourceError(
                    f"{self.places[name].name} is from outside the kernel, and cannot be assigned to: "
                    "pass it as an argument, or make a local copy",
                    next(each.location for each in program.statements if name in each.arrays_written),
                )
        used = {access.array for each in program.statements for access in each.accesses}
        used |= {*program.results, *(each.array for some in program.alternatives.values() for each in some)}
        unused = self._optional - used
        for place in (place for place in self._given.values() if place.captured is None):
            fields = [name for name, at in self.places.items() if replace(at, fields=()) == place]
            if unused.issuperset(fields):  # one of them must give the shape
                unused.remove(fields[0])
        own = [each for each in signature.parameters.values() if each.name in self._types]
        defaults = {each.name: each.default for each in own if each.default is not each.empty}
        keywords = {each.name for each in own if each.kind is each.KEYWORD_ONLY}
        convention = None
        if result is not None or self.places != {name: Place(name) for name in self._types}:
            types = {each.name: self._types[each.name] for each in own}
            captured = [each for _, each in self._captured]
            convention = Convention(
                Signature(types, len(own) - len(keywords), defaults, captured), self.places, result
            )
        return replace(
            program,
            parameters=tuple(
                Parameter(name, name in keywords, defaults.get(name), name in self._seeds)
                for name in self.places
                if name not in unused
            ),
            arrays={name: array for name, array in program.arrays.items() if name not in unused},
            convention=convention,
        )
