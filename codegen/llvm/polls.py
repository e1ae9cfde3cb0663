"""Makes long loops ask now and then whether to stop.

    i32 polyopt_poll(ptr earliest, i64 begin)

A function starts with `FUEL`, in a register, and its open-ended loops burn a unit for each operation. When
none is left it polls, and stops unless the answer is 0. `earliest` is null, or where a parallel loop keeps
the first iteration of the earliest task that has stopped: a task that `begin`s later is `CANCELLED`.

A short iteration pays nothing, but in a `while`: its loop runs in strips, or is charged once it ends.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from polyopt.codegen import ir
from polyopt.codegen.frame import CANCELLED
from polyopt.codegen.llvm.builder import Builder, Operand, Value, constant
from polyopt.codegen.llvm.costs import Costs, Loop
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import Expr

POLL_SYMBOL = "polyopt_poll"
FUEL = 2**21  # from a tenth of a millisecond in vectors, to some tens if every load misses the caches
_LONG_ITERATION = 2**10  # operations, beside which a test of the fuel is nothing

Bounds = tuple[Value, Value | None, int]  # start, stop and step

# The caller saves only vector registers, whose upper halves LLVM clears even under `preserve_allcc`.
# A poll touches no memory that LLVM would keep in registers.
POLL_HEADER = "preserve_mostcc i32 @{symbol}(ptr %earliest, i64 %begin) cold noinline nounwind"
_EFFECTS = "willreturn memory(inaccessiblemem: readwrite)"
# The start of a poll, which goes on at `%going`.
CANCELLATION = f"""
  %is_serial = icmp eq ptr %earliest, null
  br i1 %is_serial, label %going, label %look
look:
  %first = load atomic i64, ptr %earliest monotonic, align 8
  %is_needless = icmp slt i64 %first, %begin
  br i1 %is_needless, label %cancel, label %going
cancel:
  ret i32 {CANCELLED}
going:"""


def call_poll(code: Builder, symbol: str, earliest: str, begin: Value) -> Value:
    """Any `symbol` but the runtime's is defined here, and only cancels."""
    header = f"{POLL_HEADER.format(symbol=symbol)} {_EFFECTS}"
    own = f"define internal {header} {{{CANCELLATION}\n  ret i32 0\n}}"
    code.definitions[symbol] = f"declare {header}" if symbol == POLL_SYMBOL else own
    return Value(code.let(f"call preserve_mostcc i32 @{symbol}(ptr {earliest}, {begin})"), DType.INT32)


class Meter:
    """The fuel of one function. If it is not `is_on`, its loops are plain."""

    def __init__(self, code: Builder, costs: Costs, ask: Callable[[], None], is_on: bool) -> None:
        self.is_on = is_on
        self._code = code
        self._costs = costs
        self._ask = ask  # writes a poll
        self._depth = 0  # of open-ended loops
        self._prepaid: set[int] = set()  # the loops that one round them pays for, by id

    @cached_property
    def _fuel(self) -> str:
        return self._code.variable(constant(FUEL, INDEX))

    @cached_property
    def _refills(self) -> str:
        return self._code.variable(constant(0, INDEX))

    def counts(self, node: ir.Stmt) -> bool:
        return self.is_on and id(node) not in self._prepaid and self._costs.is_open_ended(node)

    def burnt(self) -> Value:
        """About how many operations the function has done."""
        given = self._code.binary("mul", self._code.binary("add", self._read(self._refills), 1), FUEL)
        return self._code.binary("sub", given, self._read(self._fuel))

    def burn(self, amount: Operand, tests: bool = False) -> None:
        if self.is_on:
            self._write(self._fuel, self._code.binary("sub", self._read(self._fuel), amount))
        if tests or self._prepaid:  # a strip takes account only of the loops that it has paid for
            self.poll_if(self._code.compare("slt", self._read(self._fuel), 0))

    def poll_if(self, condition: Value) -> None:
        code = self._code
        due, after = code.fresh("poll"), code.fresh("polled")
        code.branch(condition, due, after, is_rare=True)
        with code.side(due):
            self._poll()
            code.jump(after)
        code.begin(after)

    @contextmanager
    def loop(
        self, node: Loop, bounds: Bounds, value: Callable[[Expr], Value], after: str = ""
    ) -> Iterator[Value]:
        """`Builder.loop`, with the body of `node`. `value` evaluates the bounds of the loops inside."""
        code, costs, (start, stop, step) = self._code, self._costs, bounds
        if not self.counts(node):
            with code.loop(*bounds, after) as index:
                yield index
            return
        cost, is_row = costs.iteration(node), self._depth > 0
        # A loop over the threads' shares of a reduction has no rows inside, but runs of a whole loop.
        levels = not (node.stop and ir.THREADS.name in node.stop.variables)
        self._depth += levels
        rows = list(costs.fixed_rows(node.body, set(ir.variables_bound((node,))))) if levels else []
        is_tile = is_row and costs.is_register_tile(node)  # the loop round it polls
        if (
            is_tile
            or stop is None
            or cost >= _LONG_ITERATION
            or (not rows and costs.has_open_ended(node.body))
        ):
            with code.loop(*bounds, after) as index:
                yield index
                self.burn(cost, tests=not is_tile)
        else:
            each = constant(cost, INDEX)
            for row in rows:
                span = code.intrinsic("smax", self._span(value(row.start), value(row.stop), row.step), 0)
                each = code.binary("add", each, self._work(span, costs.iteration(row), row.step))
            loop = code.loop(*bounds, after)
            if rows or not (is_row and costs.is_light_row(node)):
                loop = self._strips(start, stop, step, each, after)
            self._prepaid.update(map(id, rows))
            with code.when(code.compare("slt" if step > 0 else "sgt", start, stop)):
                last = code.variable(constant(0, INDEX)) if after else None
                with loop as index:
                    if last:
                        self._write(last, index)
                    yield index
                self._prepaid.difference_update(map(id, rows))
                span = self._span(start, self._read(last) if last else stop, step)
                self.burn(
                    code.binary("mul", self._work(span, 1, step), each)
                    if rows
                    else self._work(span, cost, step)
                )
        self._depth -= levels

    def _span(self, start: Value, stop: Value, step: int) -> Value:
        return self._code.binary("sub", *((stop, start) if step > 0 else (start, stop)))

    def _work(self, span: Value, cost: int, step: int) -> Value:
        """Roughly `span / step * cost`."""
        shift = round(math.log2(cost / abs(step)))
        return self._code.binary("shl" if shift > 0 else "lshr", span, min(abs(shift), 63))

    @contextmanager
    def _strips(self, start: Value, stop: Value, step: int, cost: Value, after: str) -> Iterator[Value]:
        """A loop that has iterations, with a poll after about each `FUEL` operations."""
        code, next_start = self._code, self._code.variable(constant(0, INDEX))
        head, more, after = code.fresh("strip"), code.fresh("more"), after or code.fresh("done")
        spare_bits = Value(code.pure(f"call i64 @llvm.ctlz.i64({cost}, i1 false)"), INDEX)
        count = code.binary("shl", 1, code.intrinsic("usub.sat", spare_bits, 64 - FUEL.bit_length()))
        length = code.binary("mul", code.intrinsic("umin", count, max(2**62 // abs(step), 1)), abs(step))
        self._write(next_start, start)
        code.jump(head)
        with code.side(head):
            # The bound changes nothing, but keeps what LLVM knows of the variable's sign.
            first = code.intrinsic("smax" if step > 0 else "smin", self._read(next_start), start)
            has_more = code.compare("ugt", self._span(first, stop, step), length)
            limit = code.select(has_more, code.binary("add" if step > 0 else "sub", first, length), stop)
            with code.loop(first, limit, step) as index:
                yield index
            code.branch(has_more, more, after, is_rare=True)
            code.begin(more)
            self._write(next_start, limit)
            self._poll()
            code.jump(head)
        code.begin(after)

    def _poll(self) -> None:
        self._ask()
        self._write(self._fuel, constant(FUEL, INDEX))
        self._write(self._refills, self._code.binary("add", self._read(self._refills), 1))

    def _read(self, address: str) -> Value:
        return Value(self._code.let(f"load i64, ptr {address}"), INDEX)

    def _write(self, address: str, value: Value) -> None:
        self._code.do(f"store {value}, ptr {address}")
