"""Evaluates the expressions of machine IR, under the mask of the vector conditions around them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from polyopt.codegen import ir
from polyopt.codegen.c.code import Code
from polyopt.codegen.c.expressions import ExpressionPrinter, Verbatim
from polyopt.codegen.c.faults import Status, status_of
from polyopt.codegen.c.instruction_sets import SIGNED
from polyopt.codegen.c.library import Library
from polyopt.codegen.c.names import Names
from polyopt.codegen.c.vector_memory import Access
from polyopt.codegen.c.vector_operators import vector_operator
from polyopt.codegen.c.vectors import Value, Vectors
from polyopt.codegen.lanes import as_ramp, distance, is_index_arithmetic, is_lazy, scaled_ramp, scoped
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    COMPARISONS,
    ONE,
    ZERO,
    Cast,
    Const,
    Expr,
    Load,
    Op,
    Select,
    const,
    op,
    rewrite,
    walk,
)
from polyopt.model.linear import Linear, constant_value, linear, simplify
from polyopt.model.program import Role

_LARGEST_PLAIN = 64  # nodes; a larger tree may repeat its parts


class Mask(NamedTuple):
    on: Value
    has_a_lane: bool  # whether some lane is known to be on


class Evaluator:
    """`registers` gives the variables of a vector register, and `stop` ends the function with a fault."""

    def __init__(
        self,
        vectors: Vectors,
        library: Library,
        registers: Callable[[ir.Register], Value] | None = None,
        stop: Callable[[Status], None] | None = None,
        may_overlap: bool = False,
    ) -> None:
        self.vectors = vectors
        self.mask: Mask | None = None
        self.streams = ""  # the value of `ir.STREAMS`, where it has one
        self._code, self._printer, self._library = vectors.code, vectors.printer, library
        self._registers, self._stop, self._may_overlap = registers, stop, may_overlap
        self._values: dict[Expr, Value] = {}
        self._is_inside_call = False  # where the registers are parameters, which have no variables
        # The elements that are accessed whatever happens, and under which mask.
        self._certain: dict[Load, Mask | None] = {}

    def forget_values(self) -> None:
        """To be called when memory, a register or the flow of control changes."""
        self._values.clear()

    @contextmanager
    def masked(self, on: Value, has_a_lane: bool) -> Iterator[None]:
        outer, self.mask = self.mask, Mask(on, has_a_lane)
        yield
        self.mask = outer

    def within_mask(self, condition: Value) -> Value:
        return self.vectors.binary("and", condition, self.mask.on) if self.mask else condition

    @contextmanager
    def certainly_evaluating(self, roots: Iterable[Expr]) -> Iterator[None]:
        """The elements that `roots` always access exist, so other accesses of them need no guard."""
        with scoped(self._certain):
            for node in ir.always_evaluated(roots):
                if isinstance(node, Load) and all(map(is_index_arithmetic, node.indices)):
                    self._certain.setdefault(node, self.mask)
            yield

    def is_plain(self, expr: Expr) -> bool:
        """Whether it can be printed as it is."""
        if is_index_arithmetic(expr):
            return _is_scalar(expr)
        if expr.size > _LARGEST_PLAIN or self._is_inside_call or not _is_scalar(expr):
            return False
        is_guarded = self.mask and not self.mask.has_a_lane
        return not (is_guarded and any(isinstance(node, Load) and node.indices for node in walk(expr)))

    def value(self, expr: Expr) -> Value:
        value = self._values.get(expr)
        if value is None:
            value = self.vectors.scalar(expr) if self.is_plain(expr) else self._evaluate(expr)
            self._values[expr] = value
        return value

    def _evaluate(self, expr: Expr) -> Value:
        vectors = self.vectors
        match expr:
            case Load():
                return self._load(expr)
            case ir.Register():
                assert self._registers
                variables = self._registers(expr)
                return vectors.made(variables, variables.parts)
            case ir.Lanes(count):
                return vectors.constants(range(count), INDEX)
            case ir.LanesOn(condition):
                return self._count("po_lanes_on", condition)
            case ir.FirstLane(condition):
                return self._count("po_first_lane", condition, str(condition.lanes))
            case ir.Compressed(values, chosen):
                return self._compressed(*map(self._wide(expr.lanes), (values, chosen)))
            case Select():
                return self._select(expr)
            case ir.Check():
                self._check(expr)
                return vectors.splat(self.value(expr.value), expr.lanes)
            case ir.Inline():
                return self._inline(expr)
            case ir.Opaque(value):
                return self.value(value)
            case ir.Bounded(value):
                return vectors.convert(self.value(value), INDEX)
            case ir.Pairs(Load() as element):
                return self._pairs(element)
            case ir.Realigned(Load() as element, shift) if (
                vectors.isa.register_bytes == 64 and self._is_linear(element)
            ):
                return self.access(element).load_by_lines(self.value(shift))
            case ir.Realigned(element):
                return self.value(element)
            case ir.Slide(sources, (first, *_)) if vectors.isa.has_avx512:
                low, high = (vectors.splat(self.value(each), expr.lanes) for each in sources)
                return vectors.made(
                    low, [f"po_slide{first}_{vectors.kind(low)}({low.parts[0]}, {high.parts[0]})"]
                )
            case ir.Shuffle(sources, chosen):
                return vectors.shuffle([*map(self.value, sources)], chosen)
        if expr.lanes > 1:
            return self._vector(expr, self.value)
        if _needs_lanes(expr):
            return vectors.lane(self._vector(expr, self._wide(2)), 0)
        return vectors.scalar(expr.with_children(tuple(self.value(child).expr for child in expr.children)))

    def _wide(self, lanes: int) -> Callable[[Expr], Value]:
        return lambda expr: self.vectors.splat(self.value(expr), lanes)

    def _vector(self, expr: Expr, value: Callable[[Expr], Value]) -> Value:
        vectors = self.vectors
        match expr:
            case Op("eq" | "ne" as name, args) if args[0].dtype is not BOOL and all(
                truths := [*map(_truth, args)]
            ):
                return self.value(op(name, *filter(None, truths)))
            case Cast(source, dtype) if dtype is BOOL and (truth := _truth(source)):
                return value(truth)
            case Op(name, (_, last)) if name in COMPARISONS and last.dtype is INDEX:
                if narrow := self._compare_ramps(expr):
                    return narrow
            case Op("muladd", (Op("neg", (x,)), y, z)) if x.lanes < y.lanes:
                # A compiler folds a negation into the multiply-add, but not across a broadcast.
                return self.value(expr.with_children((x, -y, z)))
            case Cast(source, dtype, wraps=True):
                return vectors.truncate(value(source), expr.conversion_type, dtype)
            case Cast(Load() as source, dtype) if words := self._from_words(source, dtype):
                return vectors.convert(words, dtype)
            case Cast(source, dtype):
                return self._ramp_as(source, dtype) or vectors.convert(value(source), dtype)
            case ir.BitCast(source, dtype):
                return vectors.bit_cast(value(source), dtype)
            case ir.Pick(index, entries):
                (table,) = vectors.constants(entries, expr.dtype).parts
                return vectors.by_pieces(
                    [value(index)],
                    expr.dtype,
                    len(entries),
                    lambda at: f"po_pick_f32x16({table}, {at[0].parts[0]})",
                )
        assert isinstance(expr, Op), f"{expr} is not machine IR"
        return vector_operator(vectors, expr.name, [*map(value, expr.args)])

    def _compare_ramps(self, expr: Op) -> Value | None:
        """a + s*Lanes < b + t*Lanes is (s - t)*Lanes < b - a, which fits narrow lanes once it is clamped."""
        left, right = map(as_ramp, expr.args)
        vectors, room = self.vectors, self.vectors.isa.register_bytes // expr.lanes
        if left is None or right is None or room >= INDEX.itemsize:
            return None
        step = left.step - right.step
        reach = abs(step) * expr.lanes + 1
        dtype = SIGNED[next((size for size in (1, 2) if room <= size and reach < 1 << (8 * size - 1)), 4)]
        ends = ", ".join(self.value(each.first).parts[0] for each in (right, left))
        gap = vectors.made(Value((), dtype), [f"po_gap({ends}, {reach})"])
        return vectors.compare(
            expr.name, vectors.constants([step * n for n in range(expr.lanes)], dtype), gap
        )

    def _ramp_as(self, source: Expr, dtype: DType) -> Value | None:
        """A ramp is made in narrow lanes. It becomes floats by way of those if it fits them."""
        vectors = self.vectors
        found = as_ramp(source) if source.lanes > 1 and source.dtype is INDEX and dtype is not BOOL else None
        if found is None or (dtype is DType.FLOAT64 and vectors.isa.has_avx512):
            return None
        first, narrow = self.value(found.first), dtype if dtype.is_integer else DType.INT32

        def made() -> Value:
            steps = vectors.constants([found.step * lane for lane in range(source.lanes)], narrow)
            return vectors.convert(vectors.binary("add", vectors.convert(first, narrow), steps), dtype)

        if dtype.is_integer:
            return made()
        is_far = vectors.scalar(op("ge", Cast(first.expr, DType.UINT64) + 2**30, const(2**31, DType.UINT64)))
        like = vectors.blank(dtype, source.lanes)
        return self._either(
            is_far, like, lambda: vectors.convert(self.value(source), dtype), made, is_rare=True
        )

    def _count(self, helper: str, condition: Expr, *more: str) -> Value:
        operands = ", ".join([self.vectors.bits(self.value(condition)), *more])
        return self.vectors.made(Value((), INDEX), [f"{helper}({operands})"])

    def _compressed(self, values: Value, mask: Value) -> Value:
        vectors = self.vectors
        if values.dtype is BOOL or values.dtype.is_half or values.dtype.itemsize < 4:
            words = values if values.dtype is BOOL else vectors.unsigned(values)
            packed = vectors.convert(
                self._compressed(vectors.convert(words, DType.UINT32), mask), words.dtype
            )
            return packed if values.dtype is BOOL else vectors.bit_cast(packed, values.dtype)
        kind, mask = vectors.kind(values), vectors.exact(mask, values.dtype.itemsize)
        if vectors.isa.has_avx512 and len(values.parts) == 1:
            return vectors.each(values, "po_compress_{K}({1}, {0})", mask, values)
        # Every lane or register is stored, and the next overwrites what is off.
        size = len(values.parts) * kind.lanes
        memory = self._code.variable(self._printer.helpers.type_name(values.dtype), f"[{size}] = {{0}}")
        place = self._code.variable("int", " = 0")
        if vectors.isa.has_avx512:
            for part, on in zip(values.parts, mask.parts, strict=True):
                self._code.line(f"po_store_{kind}(&{memory}[{place}], po_compress_{kind}({part}, {on}));")
                self._code.line(f"{place} += po_lanes_on({on});")
        else:
            for lane in range(values.lanes):
                self._code.line(f"{memory}[{place}] = {vectors.lane(values, lane).parts[0]};")
                self._code.line(f"{place} += {vectors.lane(mask, lane).parts[0]};")
        return vectors.made(values, [f"po_load_{kind}(&{memory}[{n}])" for n in range(0, size, kind.lanes)])

    # Calls

    def _inline(self, call: ir.Inline) -> Value:
        """It becomes a function of one register, unless its body needs the mask."""
        vectors, args = self.vectors, [*map(self.value, call.args)]
        parameters = ir.parameters(call.args)
        has_masks = any(each.dtype is BOOL and each.lanes > 1 for each in (call, *call.args))
        if has_masks or call.body.lanes != call.lanes or not _is_pure(call.body):
            outer = self._values, self._is_inside_call
            self._values, self._is_inside_call = dict(zip(parameters, args, strict=True)), True
            result = vectors.splat(self.value(call.body), call.lanes)
            self._values, self._is_inside_call = outer
            return result
        if call.lanes == 1:
            name = self._function(call.name, parameters, call.body)
            return vectors.made(Value((), call.dtype), [f"{name}({', '.join(x.parts[0] for x in args)})"])
        width = min(vectors.isa.kind(x.dtype, x.lanes).lanes for x in (call, *call.args) if x.lanes > 1)
        name = self._function(
            call.name, [_with_lanes(x, width) for x in parameters], _with_lanes(call.body, width)
        )
        return vectors.by_pieces(
            args, call.dtype, width, lambda pieces: f"{name}({', '.join(x.parts[0] for x in pieces)})"
        )

    def _function(self, name: str, parameters: Sequence[Expr], body: Expr) -> str:
        def written() -> tuple[str, str, list[str]]:
            names = Names(())
            printer = ExpressionPrinter({}, names, self._printer.helpers, is_machine=True)
            vectors = Vectors(Code(names), printer, self.vectors.isa)
            inner = Evaluator(vectors, self._library)
            inner._is_inside_call = True
            declared = []
            for letter, each in zip("abcd", parameters, strict=False):
                inner._values[each] = Value((letter,), each.dtype, each.lanes)
                declared.append(f"{vectors.type_name(inner._values[each])} {letter}")
            result = inner.value(body)
            vectors.code.line(f"return {result.parts[0]};")
            return vectors.type_name(result), ", ".join(declared), vectors.code.lines()

        first = max(parameters, key=lambda each: each.lanes)
        return self._library.formula(name, first, (*parameters, body), written)

    # Choices

    def _select(self, expr: Select) -> Value:
        vectors, condition = self.vectors, self.value(expr.condition)
        like = vectors.blank(expr.dtype, expr.lanes, condition.size or 4)

        def side(chosen: Expr) -> Value:
            with scoped(self._values):
                return self.value(chosen)

        if isinstance(expr, ir.Unlikely):
            usual = self.value(expr.otherwise)

            def rare() -> Value:
                return (
                    side(expr.then)
                    if condition.lanes == 1
                    else vectors.select(condition, side(expr.then), usual)
                )

            return self._either(self._in_any_lane(condition), like, rare, lambda: usual, is_rare=True)
        if is_rare := isinstance(expr, ir.Fallback):
            condition = self._in_any_lane(condition)
        elif isinstance(expr, ir.Blend) or not is_lazy(expr, self._values, self._certain):
            then, otherwise = self.value(expr.then), self.value(expr.otherwise)
            if isinstance(expr, ir.Blend) and expr.lanes == 1 and expr.dtype.is_integer:
                helper = self._printer.helpers.operator("blend", expr.dtype)
                return vectors.each(like, f"{helper}({{}}, {{}}, {{}})", condition, then, otherwise)
            if expr.lanes == 1:
                return vectors.scalar(Select(condition.expr, then.expr, otherwise.expr))
            return vectors.select(condition, then, otherwise)
        if condition.lanes == 1:
            return self._either(
                condition, like, lambda: side(expr.then), lambda: side(expr.otherwise), is_rare
            )
        with self.masked(self.within_mask(condition), has_a_lane=False):
            then = side(expr.then)
        with self.masked(self.within_mask(vectors.negation(condition)), has_a_lane=False):
            return vectors.select(condition, then, side(expr.otherwise))

    def _either(
        self,
        condition: Value,
        like: Value,
        then: Callable[[], Value],
        otherwise: Callable[[], Value],
        is_rare: bool,
    ) -> Value:
        vectors, code = self.vectors, self._code
        result = replace(like, parts=tuple(code.variable(vectors.type_name(like)) for _ in like.parts))
        test = f"__builtin_expect({condition.parts[0]}, 0)" if is_rare else condition.parts[0]
        for head, write in (f"if ({test})", then), ("else", otherwise):
            with code.braces(head), scoped(self._values):
                self.assign(result, write())
        return result

    def assign(self, variables: Value, value: Value) -> None:
        for name, part in zip(variables.parts, self.vectors.alike(variables, value)[1].parts, strict=True):
            self._code.line(f"{name} = {part};", writes=name)

    def _in_any_lane(self, condition: Value) -> Value:
        """Of those that are on."""
        is_masked = self.mask and self.mask.on.lanes == condition.lanes
        return self.vectors.any(self.within_mask(condition) if is_masked else condition)

    def _check(self, check: ir.Check) -> None:
        assert self._stop
        vectors, is_wrong = self.vectors, self.value(check.fails)
        mask = self._lanes_on(self.mask, is_wrong.lanes)
        wrong = vectors.any(vectors.binary("and", is_wrong, mask) if mask else is_wrong)
        with self._code.braces(f"if (__builtin_expect({wrong.parts[0]}, 0))"):
            self._stop(status_of(check.fault.kind))

    def _lanes_on(self, mask: Mask | None, lanes: int) -> Value | None:
        """The mask for an operation of this width. A scalar one happens if any lane is on."""
        if mask is None or (lanes == 1 and mask.has_a_lane):
            return None
        assert lanes in (1, mask.on.lanes), f"{lanes} lanes under a mask of {mask.on.lanes}"
        return self.vectors.any(mask.on) if lanes == 1 else mask.on

    # Memory

    def element(self, element: Load) -> Load:
        """A scalar, with what its subscripts depend on evaluated."""
        return element.with_children(tuple(map(self.index, element.indices)))

    def index(self, index: Expr) -> Expr:
        if is_index_arithmetic(index) and _is_scalar(index):
            return index
        form = linear(index)
        return sum((self._atom(atom) * c for atom, c in form.terms.items()), start=ZERO) + form.constant

    def _atom(self, atom: Expr) -> Expr:
        return atom if is_index_arithmetic(atom) and _is_scalar(atom) else self.value(atom).expr

    def access(self, element: Load, lanes: int = 0, after: int = 0) -> Access:
        """Evaluates the subscripts of a vector, or of the one that lies so many elements `after` it."""
        vectors, lanes = self.vectors, lanes or element.lanes
        step: Expr = ZERO
        firsts: list[Expr] = []
        scattered: list[tuple[Expr, Expr]] = []
        for index, stride in zip(element.indices, self._printer.strides(element.array), strict=True):
            form = linear(index)
            first = Linear(
                {atom: c for atom, c in form.terms.items() if atom.lanes == 1}, form.constant
            ).expr()
            for atom, coefficient in form.terms.items():
                if isinstance(atom, ir.Lanes):
                    step += stride * coefficient
                elif atom.lanes > 1 and (scaled := scaled_ramp(atom)):
                    first += scaled[0].first * scaled[1] * coefficient
                    step += scaled[1] * stride * (coefficient * scaled[0].step)
                elif atom.lanes > 1:
                    scattered.append((atom, stride * coefficient))
            firsts.append(self.index(first))
        start = self._printer.moved(element.with_children(tuple(firsts)), const(after))
        has_rows = element.array in self._printer.rows
        is_reached = self._lanes_on(self._certain.get(element, self.mask), 1) if has_rows else None
        access = Access(vectors, start, lanes, is_reached=is_reached, may_overlap=self._may_overlap)
        known = constant_value(step)
        if not scattered:
            return replace(access, step=self.index(simplify(step)) if known is None else known)
        if known == 0 and len(scattered) == 1 and scattered[0][1] == ONE:
            narrow = _without_widening(scattered[0][0])
            source = self.access(narrow) if isinstance(narrow, Load) and self._is_linear(narrow) else None
            listed = source.first if source and source.step == 1 and not source.offsets else None
            entries = self._entries(element, scattered[0][0])
            return replace(access, offsets=self.value(narrow), listed=listed, entries=entries)
        terms = [self.value(atom * scale) for atom, scale in scattered]
        return replace(
            access, offsets=vectors.total([*terms, *[self.value(ir.Lanes(lanes) * step)] * (known != 0)])
        )

    def _entries(self, element: Load, subscript: Expr) -> int:
        """How many elements it may pick from, if they all exist. A pointer of C's may have fewer."""
        array = self._printer.arrays[element.array]
        is_whole = array.role is Role.TEMPORARY or (
            array.rank > 1 and not array.flat and not array.has_row_pointers
        )
        if not isinstance(subscript, ir.Bounded) or (self._printer.helpers.embedded and not is_whole):
            return 0
        return constant_value(subscript.extent) or 0

    def _margins(self, element: Load, access: Access) -> tuple[int, int]:
        """How far below and above a strided load its neighbours read. They can then all share wide loads."""
        if not isinstance(access.step, int) or abs(access.step) < 2 or self._certain.get(element, self.mask):
            return 0, 0
        array, others = (
            self._printer.arrays[element.array],
            (x for x, mask in self._certain.items() if not mask),
        )
        distances = [0, *filter(None, (distance(element, other, array) for other in others))]
        below = -min(distances) % abs(access.step)
        return below, min(max(distances), abs(access.step) - 1 - below)

    def _from_words(self, element: Load, dtype: DType) -> Value | None:
        is_narrow = element.lanes > 1 and element.dtype.itemsize < 4 and self._is_linear(element)
        if (
            not is_narrow
            or self._certain.get(element, self.mask)
            or not all(map(is_index_arithmetic, element.indices))
        ):
            return None
        access = self.access(element)
        return access.load_from_words(dtype, self._margins(element, access))

    def _is_linear(self, element: Load) -> bool:
        """Whether its lanes lie in one block of memory, a whole number of elements apart."""
        rows = self._printer.rows.get(element.array)
        return not rows or (rows.is_contiguous and all(index.lanes == 1 for index in element.indices[:-1]))

    def _lane_by_lane(self, element: Load, lanes: int) -> list[Load]:
        def lane(index: Expr, number: int) -> Expr:
            if found := as_ramp(index):
                return self.index(simplify(found.first + found.step * number))
            return self.vectors.lane(self.value(index), number).expr

        return [element.with_children(tuple(lane(x, n) for x in element.indices)) for n in range(lanes)]

    def _load(self, element: Load) -> Value:
        vectors = self.vectors
        if element.lanes > 1 and self._is_linear(element):
            access = self.access(element)
            on = self._lanes_on(self._certain.get(element, self.mask), element.lanes)
            return access.load(on, self._margins(element, access))
        elements = (
            self._lane_by_lane(element, element.lanes) if element.lanes > 1 else [self.element(element)]
        )
        mask = (
            self._lanes_on(self._certain.get(element, self.mask), element.lanes) if element.indices else None
        )
        scalars = [
            vectors.scalar(self._guarded(each, mask and vectors.lane(mask, n)))
            for n, each in enumerate(elements)
        ]
        return vectors.vector(scalars) if element.lanes > 1 else scalars[0]

    def _pairs(self, element: Load) -> Value:
        mask = self._lanes_on(self.mask, element.lanes)
        if not self._is_linear(element):
            both = [self._load(self._printer.moved(element, const(n))) for n in (0, 1)]
        elif pairs := self.access(element).load_pairs(mask):
            return pairs
        else:
            both = [self.access(element, after=n).load(mask) for n in (0, 1)]
        return self.vectors.shuffle(both, range(2 * element.lanes))

    def _guarded(self, element: Load, on: Value | None) -> Expr:
        if not on:
            return element
        if self._is_erratic(element):
            return Verbatim(f"({self._either_place(element, on)})", element.dtype)
        return Select(on.expr, element, const(0, element.dtype))

    def _is_erratic(self, element: Load) -> bool:
        return bool(self.mask and self.mask.on.lanes == 1 and element.array not in self._printer.rows)

    def _either_place(self, element: Load, on: Value) -> str:
        """The element, or else a spare one, with no branch."""
        spelled = self._printer.helpers.type_name(element.dtype)
        return f"*({spelled} *)po_either({on.parts[0]}, &{self._printer.element(element)}, &({spelled}){{0}})"

    def stores(self, targets: Sequence[tuple[Load, Value]]) -> Callable[[], None]:
        """Evaluates the subscripts, and gives a function that stores the values."""
        places: list[Access | list[Load]] = []
        for target, value in targets:
            lanes = max(target.lanes, value.lanes)
            if lanes == 1:
                places.append([self.element(target)])
            else:
                places.append(
                    self.access(target, lanes)
                    if self._is_linear(target)
                    else self._lane_by_lane(target, lanes)
                )

        def store() -> None:
            if not self._stored_together(targets, places):
                for (target, value), place in zip(targets, places, strict=True):
                    self._store(target, place, value)

        return store

    def _stored_together(
        self, targets: Sequence[tuple[Load, Value]], places: list[Access | list[Load]]
    ) -> bool:
        """Vectors that fill each other's gaps are."""
        if len(places) < 2 or not isinstance(access := places[0], Access) or not isinstance(access.step, int):
            return False
        first, array = targets[0][0], self._printer.arrays[targets[0][0].array]
        fields = {distance(first, target, array): value for target, value in targets}
        known = {n: value for n, value in fields.items() if n is not None and 0 <= n < abs(access.step)}
        if len(known) < len(targets) or not access.can_store_fields(len(known), self.mask and self.mask.on):
            return False
        access.store_fields(known, self._lanes_on(self.mask, access.lanes))
        return True

    def is_whole_temporary(self, target: Expr) -> bool:
        """Whether it is a temporary's vector that is accessed in every lane, whatever the masks."""
        if not isinstance(target, Load) or target.lanes == 1 or self._certain.get(target, True) is not None:
            return False
        return self._printer.arrays[target.array].role is Role.TEMPORARY

    def _store(self, element: Load, place: Access | list[Load], value: Value) -> None:
        vectors = self.vectors
        if isinstance(place, Access):
            mask = self._lanes_on(self.mask, place.lanes)
            is_whole = self._certain.get(element, self.mask) is None and place.step in (1, -1)
            # Masked stores are slow. This iteration accesses every lane, so no other thread writes one.
            # A load that soon follows one waits for it, as that of a temporary may.
            is_slow = not vectors.isa.has_avx512 or self.is_whole_temporary(element)
            if mask and is_whole and is_slow and not place.offsets:
                value, mask = vectors.select(mask, value, place.load()), None
            if self.streams and not (mask or place.offsets) and place.step == 1:
                place.stream(value, self.streams)
            else:
                place.store(value, mask)
            return
        mask = self._lanes_on(self.mask, len(place))
        for number, each in enumerate(place):
            target, on = self._printer.element(each), mask and vectors.lane(mask, number)
            if on:
                is_erratic = each.indices and self._is_erratic(each)
                target = self._either_place(each, on) if is_erratic else f"if ({on.parts[0]}) {target}"
            self._code.line(f"{target} = {vectors.lane(value, number).parts[0]};")

    def write(self, register: ir.Register, value: Value, is_masked: bool) -> Callable[[], None]:
        assert self._registers
        variables = self._registers(register)
        if mask := self._lanes_on(self.mask, register.count) if is_masked else None:
            value = self.vectors.select(mask, value, self.value(register))
        return lambda: self.assign(variables, value)


def _needs_lanes(node: Expr) -> bool:
    """Whether only vectors have the instruction."""
    if isinstance(node, Cast):
        return node.dtype.is_half or node.value.dtype.is_half
    return isinstance(node, ir.Pick) or (isinstance(node, Op) and node.name == "scale")


@lru_cache(maxsize=1 << 14)
def _is_scalar(expr: Expr) -> bool:
    """Whether it is one expression of C, with no vector in it."""
    if expr.lanes > 1 or isinstance(expr, ir.Check | ir.Inline | ir.Blend | ir.Shuffle) or _needs_lanes(expr):
        return False
    return not isinstance(expr, ir.LanesOn | ir.FirstLane) and all(map(_is_scalar, expr.children))


@lru_cache(maxsize=1 << 10)
def _is_pure(body: Expr) -> bool:
    """Whether each lane of a call depends on that lane of its operands alone, and it cannot stop."""
    others = ir.Check | Load | ir.Lanes | ir.Shuffle | ir.LanesOn | ir.FirstLane
    return not any(
        isinstance(node, others) or (isinstance(node, ir.Inline) and not _is_pure(node.body))
        for node in walk(body)
    )


@lru_cache(maxsize=1 << 10)
def _with_lanes(body: Expr, lanes: int) -> Expr:
    def rule(node: Expr) -> Expr:
        if isinstance(node, ir.Inline):
            return replace(node, body=_with_lanes(node.body, lanes))
        return replace(node, count=lanes) if isinstance(node, ir.Register) and node.count > 1 else node

    return rewrite(body, rule)


def _truth(number: Expr) -> Expr | None:
    """The condition that an integer stands for, if it is 0 or 1."""
    match number:
        case Const(0 | 1 as bit) if number.dtype.is_integer:
            return const(bit, BOOL)
        case Cast(value) if number.dtype.is_integer:
            return value if value.dtype is BOOL else _truth(value)
        case Op("and" | "or" | "xor" as name, args) if all(truths := [*map(_truth, args)]):
            return op(name, *filter(None, truths))
    return None


def _holds(wide: DType, narrow: DType) -> bool:
    return wide.lowest <= narrow.lowest and narrow.highest <= wide.highest


def _without_widening(subscript: Expr) -> Expr:
    match subscript:
        case ir.Opaque(value) | ir.Bounded(value):
            return _without_widening(value)
        case Cast(value, dtype) if value.dtype.is_integer and (dtype is INDEX or _holds(dtype, value.dtype)):
            return _without_widening(value)
    return subscript
