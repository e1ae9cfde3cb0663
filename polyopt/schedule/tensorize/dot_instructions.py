"""The CPUs' dot-product instructions, as intrinsics that every script can name.

Each adds two or four products of narrow integers to every int32 lane of a register, exactly but for wrapping:

    for j in range(lanes):
        for k in range(terms):
            c[j] += int32(a[terms * j + k]) * int32(b[terms * j + k])

In the form that broadcasts, the product is `int32(a[k]) * int32(b[j, k])`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

from polyopt.model.dtypes import DType
from polyopt.model.expr import ZERO, Expr, Var, all_of, cast, const, op
from polyopt.model.polyhedra.affine import Scope
from polyopt.model.program import Array, Parameter, Program, Role
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop
from polyopt.target import Target

I8, U8, I16, I32 = DType.INT8, DType.UINT8, DType.INT16, DType.INT32


@dataclass(frozen=True)
class Instruction:
    mnemonic: str
    lanes: int
    operands: tuple[DType, DType]
    features: tuple[str, ...]  # any one of them has it
    function: str  # LLVM's

    @property
    def terms(self) -> int:
        return I32.itemsize // self.operands[0].itemsize

    def runs_on(self, target: Target) -> bool:
        return any(map(target.has, self.features))


# The quickest come first.
_INSTRUCTIONS = (
    Instruction("vpdpbusd", 16, (U8, I8), ("avx512vnni",), "x86.avx512.vpdpbusd.512"),
    Instruction("vpdpwssd", 16, (I16, I16), ("avx512vnni",), "x86.avx512.vpdpwssd.512"),
    Instruction("pmaddwd", 16, (I16, I16), ("avx512bw",), "x86.avx512.pmaddw.d.512"),
    Instruction("vpdpbusd", 8, (U8, I8), ("avxvnni", "avx512vnni"), "x86.avx512.vpdpbusd.256"),
    Instruction("vpdpwssd", 8, (I16, I16), ("avxvnni", "avx512vnni"), "x86.avx512.vpdpwssd.256"),
    Instruction("pmaddwd", 8, (I16, I16), ("avx2",), "x86.avx2.pmadd.wd"),
    Instruction("pmaddwd", 4, (I16, I16), ("sse2", "avx"), "x86.sse2.pmadd.wd"),
    Instruction("sdot", 4, (I8, I8), ("dotprod",), "aarch64.neon.sdot.v4i32.v16i8"),
    Instruction("udot", 4, (U8, U8), ("dotprod",), "aarch64.neon.udot.v4i32.v16i8"),
)


@dataclass(frozen=True)
class Dot:
    """An instruction on arrays of two types. Bytes are widened as they are loaded, if it takes 16 bits."""

    instruction: Instruction
    dtypes: tuple[DType, DType]
    broadcasts: bool

    @property
    def lanes(self) -> int:
        return self.instruction.lanes

    @property
    def terms(self) -> int:
        return self.instruction.terms

    @property
    def name(self) -> str:
        types = (f"{dtype.kind}{dtype.bits}" for dtype in self.dtypes)
        return "_".join(
            [self.instruction.mnemonic, str(self.lanes), *types, *["broadcast"] * self.broadcasts]
        )

    @property
    def program(self) -> Program:
        j, k, lanes, terms = Var("j"), Var("k"), const(self.lanes), const(self.terms)
        shapes: tuple[tuple[Expr, ...], ...] = ((terms,), (lanes, terms))
        places: tuple[tuple[Expr, ...], ...] = ((k,), (j, k))
        if not self.broadcasts:
            shapes, places = ((lanes * terms,),) * 2, ((j * terms + k,),) * 2
        a, b = (Array(*each, Role.ARGUMENT) for each in zip("ab", self.dtypes, shapes, strict=True))
        c = Array("c", I32, (lanes,), Role.ARGUMENT)
        bounds = op("ge", j, ZERO), op("lt", j, lanes), op("ge", k, ZERO), op("lt", k, terms)
        value = c.at(j) + cast(a.at(*places[0]), I32) * cast(b.at(*places[1]), I32)
        update = Statement(
            "S0", ("j", "k"), Scope("S0", ("j", "k")).where(all_of(*bounds)), (c.at(j),), (value,)
        )
        inner = Loop("k", {"S0": update.scope.value(k)}, Leaf("S0"))
        order = Loop("j", {"S0": update.scope.value(j)}, inner)
        arrays = {array.name: array for array in (a, b, c)}
        return Program(self.name, tuple(map(Parameter, arrays)), arrays, (), (update,), order)


def _forms(instruction: Instruction) -> Iterator[Dot]:
    exact = dict.fromkeys((instruction.operands, (instruction.operands[1], instruction.operands[0])))
    yield from (Dot(instruction, dtypes, broadcasts=True) for dtypes in exact)
    widened = product((I8, U8, I16), (I8, U8, I16)) if instruction.terms == 2 else exact
    yield from (Dot(instruction, dtypes, broadcasts=False) for dtypes in widened)


@cache
def every_dot() -> dict[str, Dot]:
    return {dot.name: dot for instruction in _INSTRUCTIONS for dot in _forms(instruction)}


def dots_of(target: Target, broadcasts: bool) -> list[Dot]:
    """Those of the widest instructions that the target has and that fit its registers, the quickest first."""
    found = [
        dot
        for dot in every_dot().values()
        if dot.broadcasts == broadcasts
        and dot.instruction.runs_on(target)
        and dot.lanes <= target.lanes(I32.itemsize)
    ]
    return [dot for dot in found if dot.lanes == found[0].lanes]
