"""The CPUs' dot-product instructions, which `schedule.tensorize.dot_instructions` describes and names."""

from __future__ import annotations

from collections.abc import Callable

from polyopt.codegen import ir
from polyopt.codegen.c.expressions import Verbatim
from polyopt.codegen.c.vector_memory import Access
from polyopt.codegen.c.vectors import Value, Vectors
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import Expr, Load
from polyopt.model.linear import constant_value, simplify

SUM = DType.INT32


def write_dot(vectors: Vectors, call: ir.Call, distance: Callable[[Load, Load], Expr]) -> None:
    """`c[j] += a[j, k] * b[j, k]`, by the instruction if the operands are dense."""
    mnemonic, count, *_ = call.symbol.split("_")
    lanes, terms, isa = int(count), 2 if mnemonic in ("vpdpwssd", "pmaddwd") else 4, vectors.isa
    firsts, broadcasts = [first for first, *_ in call.operands], len(call.operands[1]) == 3
    distances = [constant_value(distance(first, x)) for first, *others in call.operands for x in others]
    is_dense = distances == [1, *[terms] * broadcasts, 1, 1] and not any(
        first.array in vectors.printer.rows and first.indices[:-1] != other.indices[:-1]
        for first, *others in call.operands
        for other in others
    )
    is_there = isa.is_x86 != mnemonic.endswith("dot") and (isa.has_avx2 or not mnemonic.startswith("vp"))
    if not (is_dense and is_there and lanes * SUM.itemsize <= isa.register_bytes):
        _in_loops(vectors, call, lanes, terms)
        return
    sums = Access(vectors, firsts[2], lanes)

    def words(first: Load, broadcasts: bool) -> Value:
        items = Access(vectors, first, terms if broadcasts else lanes * terms).load()
        items = vectors.convert(items, DType.INT16) if terms == 2 else items
        kind = vectors.kind(items).of(SUM)
        value = vectors.made(vectors.blank(SUM, kind.lanes), [f"(po_{kind}){items.parts[0]}"])
        return vectors.splat(vectors.lane(value, 0), lanes) if broadcasts else value

    factors = [words(firsts[0], broadcasts), words(firsts[1], False)]
    if mnemonic == "vpdpbusd" and firsts[0].dtype.is_signed:  # it takes the unsigned one first
        factors.reverse()
    sums.store(vectors.call(mnemonic, sums.load(), *factors))


def _in_loops(vectors: Vectors, call: ir.Call, lanes: int, terms: int) -> None:
    printer = vectors.printer
    j, k = (Verbatim(printer.names[name], INDEX) for name in ("$lane", "$term"))
    places = [(k,), (j, k), (j,)] if len(call.operands[1]) == 3 else [(j * terms + k,)] * 2 + [(j,)]

    def element(operand: tuple[Load, ...], place: tuple[Expr, ...]) -> str:
        first, *neighbours = operand
        indices = first.indices
        for other, count in zip(neighbours, place, strict=True):
            axes = zip(indices, first.indices, other.indices, strict=True)
            indices = tuple(simplify(index + simplify(far - near) * count) for index, near, far in axes)
        return printer.element(first.with_children(indices))

    a, b, c = map(element, call.operands, places)
    with vectors.code.braces(f"for (int {j.text} = 0; {j.text} < {lanes}; {j.text}++)"):
        total = f"{c} = (int)((unsigned){c} + (unsigned)({a} * {b}));"
        vectors.code.line(f"for (int {k.text} = 0; {k.text} < {terms}; {k.text}++) {total}")
