"""Makes long loops ask now and then whether to stop.

    i32 polyopt_poll(ptr earliest, i64 begin)

A function starts with `FUEL`, in a register, and its open-ended loops burn a unit for each operation. When
none is left it polls, and stops unless the answer is 0. `earliest` is null, or where a parallel loop keeps
the first iteration of the earliest task that has stopped: a task that `begin`s later is `CANCELLED`.

No innermost loop pays for each iteration, but for a `while`. It is charged once it ends, or runs in strips.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from polyopt.codegen import ir
from polyopt.codegen.frame import CANCELLED
from polyopt.codegen.llvm.builder import Builder, Operand, Value, constant
from polyopt.codegen.llvm.costs import Costs, Loop, walks_memory
from polyopt.model.dtypes import INDEX, DType

POLL_SYMBOL = "polyopt_poll"
FUEL = 2**21  # from a tenth of a millisecond in vectors, to some tens if every load misses the caches
_LONG_ITERATION = 2**10  # operations, beside which a test of the fuel is nothing
_LIGHT_ELEMENT = 40  # operations; a row of lighter ones is not worth cutting into strips

# The call saves no registers, and touches no memory that LLVM would keep in them.
POLL_HEADER = "preserve_allcc i32 @{symbol}(ptr %earliest, i64 %begin) cold noinline nounwind"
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
    return Value(code.let(f"call preserve_allcc i32 @{symbol}(ptr {earliest}, {begin})"), DType.INT32)


class Meter:
    """The fuel of one function. If it is not `is_on`, its loops are plain."""

    def __init__(self, code: Builder, costs: Costs, ask: Callable[[], None], is_on: bool) -> None:
        self.is_on = is_on
        self._code = code
        self._costs = costs
        self._ask = ask  # writes a poll
        self._depth = 0  # of open-ended loops

    @cached_property
    def _fuel(self) -> str:
        return self._code.variable(constant(FUEL, INDEX))

    @cached_property
    def _refills(self) -> str:
        return self._code.variable(constant(0, INDEX))

    def counts(self, node: ir.Stmt) -> bool:
        return self.is_on and self._costs.is_open_ended(node)

    def burnt(self) -> Value:
        """About how many operations the function has done."""
        given = self._code.binary("mul", self._code.binary("add", self._read(self._refills), 1), FUEL)
        return self._code.binary("sub", given, self._read(self._fuel))

    def burn(self, amount: Operand) -> None:
        if self.is_on:
            self._write(self._fuel, self._code.binary("sub", self._read(self._fuel), amount))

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
        self, node: Loop, start: Value, stop: Value | None, step: int, after: str = ""
    ) -> Iterator[Value]:
        """`Builder.loop`, with the body of `node`."""
        code = self._code
        if not self.counts(node):
            with code.loop(start, stop, step, after) as index:
                yield index
            return
        cost, is_row = self._costs.iteration(node), self._depth > 0
        # A loop over the threads' shares of a reduction has no rows inside, but runs of a whole loop.
        levels = not (node.stop and ir.THREADS.name in node.stop.variables)
        self._depth += levels
        if stop is None or cost >= _LONG_ITERATION or self._costs.has_open_ended(node.body):
            with code.loop(start, stop, step, after) as index:
                yield index
                self.burn(cost)
                self.poll_if(code.compare("slt", self._read(self._fuel), 0))
        else:
            is_whole = is_row and cost <= _LIGHT_ELEMENT * abs(node.step) and walks_memory(node)
            loop = (
                code.loop(start, stop, step, after)
                if is_whole
                else self._strips(start, stop, step, cost, after)
            )
            with code.when(code.compare("slt" if step > 0 else "sgt", start, stop)):
                last = code.variable(constant(0, INDEX)) if after else None
                if last:
                    self._write(last, start)
                with loop as index:
                    if last:
                        self._write(last, index)
                    yield index
                end = self._read(last) if last else stop
                span = code.binary("sub", *((end, start) if step > 0 else (start, end)))
                shift = round(math.log2(cost / abs(step)))
                self.burn(code.binary("shl" if shift > 0 else "lshr", span, min(abs(shift), 63)))
        self._depth -= levels

    @contextmanager
    def _strips(self, start: Value, stop: Value, step: int, cost: int, after: str) -> Iterator[Value]:
        """A loop that has iterations, with a poll after each `FUEL` operations."""
        code, next_start = self._code, self._code.variable(constant(0, INDEX))
        head, more, after = code.fresh("strip"), code.fresh("more"), after or code.fresh("done")
        length = max(min(FUEL // cost, 2**62 // abs(step)), 1) * step
        self._write(next_start, start)
        code.jump(head)
        with code.side(head):
            # The bound changes nothing, but keeps what LLVM knows of the variable's sign.
            first = code.intrinsic("smax" if step > 0 else "smin", self._read(next_start), start)
            left = code.binary("sub", *((stop, first) if step > 0 else (first, stop)))
            has_more = code.compare("ugt", left, abs(length))
            limit = code.select(has_more, code.binary("add", first, length), stop)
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
