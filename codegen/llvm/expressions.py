"""Evaluates expressions, under the mask of the vector conditions around them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import NamedTuple

from polyopt.codegen import ir
from polyopt.codegen.lanes import as_ramp, distance, is_index_arithmetic, is_lazy, scaled_ramp, scoped
from polyopt.codegen.llvm.builder import SIGNED, Value, constant, constants
from polyopt.codegen.llvm.casts import convert
from polyopt.codegen.llvm.compression import compressed, lanes_on
from polyopt.codegen.llvm.floats import float_operator, picked
from polyopt.codegen.llvm.gathers import Gather
from polyopt.codegen.llvm.integers import integer_operator, truncate, truncate_natively
from polyopt.codegen.llvm.memory import Access
from polyopt.codegen.llvm.routine import Routine, stored_dtype, stride_type, strides
from polyopt.model.analysis.ranges import LARGEST_OPTIMISED_SIZE
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import COMPARISONS, ZERO, Cast, Const, Expr, Load, Op, Select, Var
from polyopt.model.linear import Linear, constant_value, interval, linear


class Mask(NamedTuple):
    on: Value
    has_a_lane: bool  # whether some lane is known to be on


class Evaluator:
    def __init__(self, routine: Routine) -> None:
        self.routine = routine
        self.code = routine.code
        self.mask: Mask | None = None
        self._values: dict[Expr, Value] = {}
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
        return self.code.binary("and", self.mask.on, condition) if self.mask else condition

    @contextmanager
    def certainly_evaluating(self, roots: Iterable[Expr]) -> Iterator[None]:
        """The elements that `roots` always access exist, so other accesses of them need no guard."""
        with scoped(self._certain):
            for node in ir.always_evaluated(roots):
                if isinstance(node, Load) and all(map(is_index_arithmetic, node.indices)):
                    self._certain.setdefault(node, self.mask)
            yield

    def value(self, expr: Expr) -> Value:
        value = self._values.get(expr)
        if value is None:
            value = self._values[expr] = self._evaluate(expr)
        return value

    def _evaluate(self, expr: Expr) -> Value:
        match expr:
            case Op():
                return self._operator(expr)
            case Load():
                return self._load(expr)
            case ir.Register():
                return self.routine.read(expr)
            case Const(number):
                return constant(number, expr.dtype)
            case Var(name):
                return self.routine.variable(name)
            case ir.Lanes(count):
                return constants(range(count), INDEX)
            case ir.LanesOn(condition):
                return lanes_on(self.code, self.value(condition))
            case ir.Compressed(values, chosen_lanes):
                return compressed(self.routine, self.value(values), self.value(chosen_lanes))
            case ir.FirstLane(condition):
                mask = self.value(condition)
                bits = self.code.pure(f"bitcast {mask} to i{mask.lanes}")
                if mask.lanes == 64:
                    return Value(self.code.pure(f"call i64 @llvm.cttz.i64(i64 {bits}, i1 false)"), INDEX)
                word = Value(self.code.pure(f"zext i{mask.lanes} {bits} to i64"), INDEX)
                word = self.code.binary("or", word, 1 << mask.lanes)
                return Value(self.code.pure(f"call i64 @llvm.cttz.i64({word}, i1 true)"), INDEX)
            case Cast():
                return self._cast(expr)
            case Select():
                return self._select(expr)
            case ir.Check():
                self._check(expr)
                return self.code.splat(self.value(expr.value), expr.lanes)
            case ir.Inline(_, args, body):
                bound: dict[Expr, Value] = dict(zip(ir.parameters(args), map(self.value, args), strict=True))
                outer, self._values = self._values, bound
                result = self.code.splat(self.value(body), expr.lanes)
                self._values = outer
                return result
            case ir.Opaque(value):
                return self.value(value)
            case ir.Table(index, entries):
                pointer = self.code.offset(self.code.table(entries), self.value(index), "i64")
                return Value(self.code.pure(f"load i64, ptr {pointer}"), INDEX)
            case ir.Pick(index, choices):
                return picked(self.code, self.value(index), choices)
            case ir.Bounded(value):
                return convert(self.code, self.value(value), INDEX)
            case ir.Pairs(Load() as element):
                return self._gather(element, count=2)
            case ir.Window(Load(array) as first, offsets, registers):
                start = self.access(first).pointer
                return Gather(
                    self.routine, self.routine.arrays[array], start, self.value(offsets)
                ).from_window(registers)
            case ir.BitCast(value, dtype):
                return self.code.convert("bitcast", self.value(value), dtype)
            case ir.Address(array, indices):
                pointer = self.access(self.routine.arrays[array].at(*indices)).pointer
                return Value(self.code.pure(f"ptrtoint ptr {pointer} to i64"), INDEX, 1)
            case ir.Realigned(Load() as element, shift) if self.routine.module.target.has("avx512f"):
                return self.access(element).load_by_lines(self.value(shift))
            case ir.Realigned(element):
                return self.value(element)
            case ir.Slide(vectors, (first, *_)) if self.routine.module.target.has("avx512f"):
                low, high = (self.code.splat(self.value(vector), expr.lanes) for vector in vectors)
                text = f"valign{'d' if low.dtype.itemsize == 4 else 'q'} $${first}, $1, $2, $0"
                return low._replace(
                    text=self.code.pure(f'call {low.type} asm "{text}", "=v,v,v"({low}, {high})')
                )
            case ir.Shuffle(vectors, chosen):
                return self.code.shuffle([self.value(vector) for vector in vectors], chosen)
        raise AssertionError(f"{expr} is not machine IR")

    def _operator(self, expr: Op) -> Value:
        last = expr.args[-1]
        if expr.lanes > 1 and expr.name in COMPARISONS and last.dtype is INDEX:
            narrow = self._compare_ramps(expr)
            if narrow:
                return narrow
        match expr:
            case Op("muladd", (Op("neg", (x,)), y, z)) if x.lanes < y.lanes:
                # LLVM folds a negation into the multiply-add, but not across a broadcast.
                return self.value(expr.with_children((x, -y, z)))
        args = list(map(self.value, expr.args))
        if last.dtype.is_float:
            return float_operator(self.code, expr.name, args)
        return integer_operator(self.code, expr.name, args, last.value if isinstance(last, Const) else None)

    def _compare_ramps(self, expr: Op) -> Value | None:
        """a + s*Lanes < b + t*Lanes is (s - t)*Lanes < b - a, which fits narrow lanes once it is clamped."""
        left, right = map(as_ramp, expr.args)
        if left is None or right is None or expr.lanes <= self.routine.module.target.lanes(INDEX.itemsize):
            return None
        code, step = self.code, left.step - right.step
        reach = abs(step) * expr.lanes + 1
        ends = self.value(right.first), self.value(left.first)
        is_small = self._is_small(left.first) and self._is_small(right.first)
        gap = code.binary("sub", *ends) if is_small else code.intrinsic("ssub.sat", *ends)
        gap = code.intrinsic("smin", code.intrinsic("smax", gap, -reach), reach)
        room = self.routine.module.target.vector_bytes // expr.lanes
        dtype = SIGNED[next((size for size in (1, 2) if room <= size and reach < 1 << (8 * size - 1)), 4)]
        ramp = constants([step * lane for lane in range(expr.lanes)], dtype)
        return integer_operator(code, expr.name, [ramp, convert(code, gap, dtype)])

    def _is_small(self, index: Expr) -> bool:
        """Extents and loop variables are far from the ends of an int64. An argument or data may not be."""
        program = self.routine.module.function.program
        extents = {extent for array in program.arrays.values() for extent in array.shape}
        any_size = {*program.sizes, *program.derived, *self.routine.module.from_data}
        small = (n for n in index.variables if Var(n) in extents or n not in any_size)
        low, high = interval(
            index, {Var(n): (-LARGEST_OPTIMISED_SIZE, LARGEST_OPTIMISED_SIZE) for n in small}
        )
        return is_index_arithmetic(index) and max(-low, high) < 2**61

    def _cast(self, expr: Cast) -> Value:
        """A ramp becomes floats by way of 32-bit lanes if it fits them: few machines convert 64-bit ones."""
        code, source = self.code, expr.value
        if isinstance(source, Load) and (spread := self._spread(source, expr.dtype)):
            return convert(code, spread, expr.dtype)
        value = self.value(source)
        if expr.wraps:
            is_word = expr.conversion_type is DType.INT32 and source.dtype in (DType.FLOAT32, DType.FLOAT64)
            whole = truncate_natively(code, value, self.routine.module.target) if is_word else None
            return convert(code, whole or truncate(code, value, expr.conversion_type, expr.dtype), expr.dtype)
        ramp = as_ramp(source) if expr.lanes > 1 and source.dtype is INDEX and expr.dtype.is_float else None
        if ramp is None:
            if source.dtype is INDEX and expr.dtype.is_float and self.routine.module.target.has("avx512dq"):
                return code.convert("sitofp", value, expr.dtype)
            return convert(code, value, expr.dtype)
        first = self.value(ramp.first)
        steps = constants([ramp.step * lane for lane in range(expr.lanes)], DType.INT32)
        result = code.either(
            code.compare("uge", code.binary("add", first, 2**30), 2**31),
            lambda: convert(code, value, expr.dtype),
            lambda: convert(code, code.binary("add", convert(code, first, DType.INT32), steps), expr.dtype),
            is_rare=True,
        )
        assert result
        return result

    def _select(self, expr: Select) -> Value:
        code = self.code
        condition = self.value(expr.condition)
        if isinstance(expr, ir.Unlikely):
            return self._unlikely(expr, condition)
        if is_rare := isinstance(expr, ir.Fallback):
            condition = self._in_any_lane(expr.condition)
        elif isinstance(expr, ir.Blend) or not is_lazy(expr, self._values, self._certain):
            is_erratic = isinstance(expr, ir.Blend) and expr.lanes == 1 and not expr.dtype.is_float
            return code.select(condition, self.value(expr.then), self.value(expr.otherwise), is_erratic)

        def side(chosen: Expr) -> Value:
            with scoped(self._values):
                return code.splat(self.value(chosen), expr.lanes)

        if condition.lanes == 1:
            result = code.either(condition, lambda: side(expr.then), lambda: side(expr.otherwise), is_rare)
            assert result
            return result
        with self.masked(self.within_mask(condition), has_a_lane=False):
            then = side(expr.then)
        with self.masked(self.within_mask(code.negation(condition)), has_a_lane=False):
            return code.select(condition, then, side(expr.otherwise))

    def _unlikely(self, expr: ir.Unlikely, condition: Value) -> Value:
        code, usual = self.code, self.code.splat(self.value(expr.otherwise), expr.lanes)
        is_needed = self._in_any_lane(expr.condition)

        def rare() -> Value:
            then = code.splat(self.value(expr.then), expr.lanes)
            return then if condition.lanes == 1 else code.select(condition, then, usual)

        with scoped(self._values):
            result = code.either(is_needed, rare, lambda: usual, is_rare=True)
        assert result
        return result

    def _in_any_lane(self, condition: Expr) -> Value:
        """Of those that are on. The masks of several registers are cheaper to merge than to join."""
        code, on = self.code, self.value(condition)
        if self.mask and self.mask.on.lanes == on.lanes:
            on = self.within_mask(on)
        with code.masks_in_pieces(self.register_lanes(condition)):
            return code.any(on)

    def register_lanes(self, condition: Expr) -> int:
        """How many of the values that it compares fill a register."""
        while condition.dtype is DType.BOOL and condition.children and not isinstance(condition, Load):
            condition = condition.otherwise if isinstance(condition, ir.Fallback) else condition.children[0]
        return self.routine.module.target.lanes(condition.dtype.itemsize)

    def _check(self, check: ir.Check) -> None:
        code, is_wrong = self.code, self.value(check.fails)
        mask = self._lanes_on(self.mask, is_wrong.lanes)
        wrong = code.binary("and", is_wrong, mask) if mask else is_wrong

        def report() -> tuple[Value, Value, Value]:
            with scoped(self._values):
                details = [code.first_where(wrong, self.value(part)) for part in check.details]
            index, extent = [convert(code, part, INDEX) for part in details] or [constant(0, INDEX)] * 2
            return self.routine.module.status(check.fault), index, extent

        self.routine.stop_if(code.any(wrong), report)

    def _lanes_on(self, mask: Mask | None, lanes: int) -> Value | None:
        """The mask for an operation of this width. A scalar one happens if any lane is on."""
        if mask is None or (lanes == 1 and mask.has_a_lane):
            return None
        assert lanes in (1, mask.on.lanes), f"{lanes} lanes under a mask of {mask.on.lanes}"
        return self.code.any(mask.on) if lanes == 1 else mask.on

    # Memory

    def access(self, element: Load, lanes: int = 0) -> Access:
        """Evaluates the subscripts. The address's constant part comes last, to fold into instructions."""
        code, array = self.code, self.routine.arrays[element.array]
        pointer, kind = self.routine.first_element(array), stride_type(array)
        displacement = 0
        step: Expr = ZERO
        scattered: list[Value] = []
        for index, stride in zip(element.indices, strides(array), strict=True):
            form = linear(index)
            uniform = Linear({atom: c for atom, c in form.terms.items() if atom.lanes == 1}, form.constant)
            if isinstance(stride, Const):
                displacement += form.constant * stride.value
                uniform = Linear(uniform.terms)
            if uniform.terms or uniform.constant:
                pointer = code.offset(
                    pointer, code.binary("mul nsw", self._sum(uniform), self.value(stride)), kind
                )
            for atom, coefficient in form.terms.items():
                if atom.lanes > 1 and isinstance(atom, ir.Lanes):
                    step += stride * coefficient
                elif atom.lanes > 1 and (scaled := scaled_ramp(atom)):
                    ramp, factor = scaled[0], scaled[1] * stride * coefficient
                    pointer = code.offset(pointer, self.value(ramp.first * factor), kind)
                    step += factor * ramp.step
                elif atom.lanes > 1:
                    scattered.append(self.value(atom * (stride * coefficient)))
        pointer = code.offset(pointer, displacement, kind)
        lanes = lanes or element.lanes
        if scattered:
            offsets = self.value(ir.Lanes(lanes) * step)
            for part in scattered:
                offsets = code.binary("add", offsets, part)
            return Access(self.routine, array, pointer, offsets, lanes)
        known = 1 if lanes == 1 else constant_value(step)
        return Access(self.routine, array, pointer, self.value(step) if known is None else known, lanes)

    def _sum(self, form: Linear) -> Value:
        """Part of a subscript, which cannot overflow."""
        total = None
        for atom, coefficient in form.terms.items():
            term = self.value(atom)
            term = term if coefficient == 1 else self.code.binary("mul nsw", term, coefficient)
            total = term if total is None else self.code.binary("add nsw", total, term)
        if total is None:
            return constant(form.constant, INDEX)
        return self.code.binary("add nsw", total, form.constant) if form.constant else total

    def _gather(self, element: Load, count: int = 1) -> Value:
        """For a load that `is_bounded`. If some lane is on, those that are off can take the subscripts 0."""
        code, array = self.code, self.routine.arrays[element.array]
        mask = self._lanes_on(self.mask, element.lanes)
        uniform, parts, reaches = [], [], []
        for index, stride in zip(element.indices, strides(array), strict=True):
            form = linear(index)
            for atom in form.terms:
                if isinstance(atom, ir.Bounded) and atom.lanes > 1:
                    value, scale = self.value(atom.value), stride * form.terms[atom]
                    value = code.select(mask, value, 0) if mask else value
                    parts.append((value, scale))
                    reaches.append((atom.extent - 1) * scale if (constant_value(scale) or 0) > 0 else None)
                    form = form.without(atom)
                elif atom.lanes == 1:
                    self.value(atom)  # so that its tests come in order
            uniform.append(form.expr())
        offsets = parts[0][0]
        if parts[1:] or constant_value(parts[0][1]) != 1:
            scaled = (code.binary("mul", convert(code, x, INDEX), self.value(scale)) for x, scale in parts)
            offsets = reduce(partial(code.binary, "add"), scaled)
        span = sum(filter(None, reaches), ZERO) if all(reaches) else None
        reach, most = (self.value(span), interval(span, {})[1]) if span else (None, math.inf)
        pointer = self.access(element.with_children(tuple(uniform))).pointer
        load = partial(Gather(self.routine, array, pointer, offsets, reach, most).load, count)
        any_lane = self._lanes_on(self.mask, 1)
        zeros = constant(0, stored_dtype(array.dtype), count * element.lanes)
        result = code.either(any_lane, load, lambda: zeros) if any_lane else load()
        assert result
        return convert(code, result, array.dtype)

    def _load(self, element: Load) -> Value:
        if ir.is_bounded(element):
            return self._gather(element)
        access = self.access(element)
        mask = (
            self._lanes_on(self._certain.get(element, self.mask), access.lanes) if element.indices else None
        )
        return access.load(mask, self._margins(element, access) if access.is_shuffled else (0, 0))

    def _spread(self, element: Load, dtype: DType) -> Value | None:
        """A channel of bytes that is about to be widened, in wider lanes already."""
        if element.lanes == 1 or element.dtype.itemsize > 1 or self._certain.get(element, self.mask):
            return None
        if not all(map(is_index_arithmetic, element.indices)):
            return None
        access = self.access(element)
        return access.load_spread(dtype, self._margins(element, access)) if access.can_spread(dtype) else None

    def _margins(self, element: Load, access: Access) -> tuple[int, int]:
        """How far below and above a strided load its neighbours read. They can then all share wide loads."""
        assert isinstance(access.step, int)
        others = (other for other, mask in self._certain.items() if not mask)
        distances = [0, *filter(None, (distance(element, other, access.array) for other in others))]
        if self._certain.get(element, self.mask):
            return 0, 0
        below = -min(distances) % abs(access.step)
        return below, min(max(distances), abs(access.step) - 1 - below)

    def store_all(self, stores: Sequence[tuple[Load, Access, Value]]) -> None:
        """Vectors that fill each other's gaps are stored together."""
        first, access, _ = stores[0]
        if (
            stores[1:]
            and isinstance(access.step, int)
            and access.can_store_fields(len(stores), self.mask and self.mask.on)
        ):
            places = [distance(first, element, access.array) for element, _, _ in stores]
            fields = {
                n: x
                for n, (_, _, x) in zip(places, stores, strict=True)
                if n is not None and 0 <= n < abs(access.step)
            }
            if len(fields) == len(stores):
                access.store_fields(fields, self._lanes_on(self.mask, access.lanes))
                return
        for store in stores:
            self.store(*store)

    def store(self, element: Load, access: Access, value: Value) -> None:
        mask = self._lanes_on(self.mask, access.lanes)
        is_whole = self._certain.get(element, self.mask) is None and access.step in (1, -1)
        streams = self.routine.variables.get(ir.STREAMS.name)
        if streams and not mask and access.step == 1 and access.lanes * element.dtype.itemsize >= 16:
            access.stream(value, self.code.compare("ne", streams, 0))
        elif mask and is_whole and not self.routine.module.target.has("avx512f"):
            # Masked stores are slow. This iteration accesses every lane, so no other thread writes one.
            access.store(self.code.select(mask, value, access.load()))
        else:
            access.store(value, mask)

    def write(self, register: ir.Register, value: Value, is_masked: bool) -> None:
        mask = self._lanes_on(self.mask, register.count) if is_masked else None
        value = self.code.splat(value, register.count)
        if mask:
            value = self.code.select(mask, value, self.routine.read(register))
        self.code.do(f"store {value}, ptr {self.routine.register(register)}")
