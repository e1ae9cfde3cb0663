"""Evaluates the expressions of machine IR, under the mask of the vector conditions around them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from polyopt.codegen import ir
from polyopt.codegen.c.code import Code
from polyopt.codegen.c.expressions import ExpressionPrinter
from polyopt.codegen.c.faults import Status, status_of
from polyopt.codegen.c.instruction_sets import SIGNED
from polyopt.codegen.c.library import Library
from polyopt.codegen.c.masked_accesses import MaskedAccesses, is_scalar, needs_lanes
from polyopt.codegen.c.names import Names
from polyopt.codegen.c.vector_operators import vector_operator
from polyopt.codegen.c.vectors import Value, Vectors
from polyopt.codegen.lanes import as_ramp, is_index_arithmetic, is_lazy, scoped
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    COMPARISONS,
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

_LARGEST_PLAIN = 64  # nodes; a larger tree may repeat its parts


class Evaluator(MaskedAccesses):
    """`registers` gives the variables of a vector register, and `stop` ends the function with a fault."""

    def __init__(
        self,
        vectors: Vectors,
        library: Library,
        registers: Callable[[ir.Register], Value] | None = None,
        stop: Callable[[Status], None] | None = None,
        may_overlap: bool = False,
    ) -> None:
        super().__init__(vectors, may_overlap)
        self._library, self._registers, self._stop = library, registers, stop
        self._values: dict[Expr, Value] = {}
        self._is_inside_call = False  # where the registers are parameters, which have no variables

    def forget_values(self) -> None:
        """To be called when memory, a register or the flow of control changes."""
        self._values.clear()

    def is_plain(self, expr: Expr) -> bool:
        """Whether it can be printed as it is."""
        if is_index_arithmetic(expr):
            return is_scalar(expr)
        if expr.size > _LARGEST_PLAIN or self._is_inside_call or not is_scalar(expr):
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
        if needs_lanes(expr):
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

    def write(self, register: ir.Register, value: Value, is_masked: bool) -> Callable[[], None]:
        assert self._registers
        variables = self._registers(register)
        if mask := self._lanes_on(self.mask, register.count) if is_masked else None:
            value = self.vectors.select(mask, value, self.value(register))
        return lambda: self.assign(variables, value)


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
