"""The vector registers that emitted C is written for, and how it finds out whether it has them."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from polyopt.codegen.backend import Backend, Checks, llvm_backend
from polyopt.model.dtypes import DType
from polyopt.target import Target

LEAST_BYTES = 16
SIGNED = {dtype.itemsize: dtype for dtype in DType if dtype.is_signed}  # by bytes
UNSIGNED = {dtype.itemsize: dtype for dtype in DType if dtype.kind == "u"}
_AVX2 = ("avx2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")


class Kind(NamedTuple):
    """The type of one register."""

    dtype: DType
    lanes: int

    def __str__(self) -> str:
        return f"{self.dtype.kind}{self.dtype.bits}x{self.lanes}"

    @property
    def bits(self) -> int:
        return self.dtype.bits * self.lanes

    def of(self, dtype: DType) -> Kind:
        """The same register, with other elements."""
        return Kind(dtype, self.bits // dtype.bits)


@dataclass(frozen=True)
class InstructionSet:
    name: str
    register_bytes: int
    features: tuple[str, ...] = ()  # those of x86-64 that not every such machine has
    permutes_bytes: bool = False  # across whole registers

    @staticmethod
    def of(target: Target) -> InstructionSet:
        if not target.triple.startswith("x86_64"):
            return InstructionSet("NEON", LEAST_BYTES)
        for name, most, features in ("AVX-512", 64, _AVX512), ("AVX2", 32, _AVX2):
            if all(map(target.has, features)):
                return InstructionSet(
                    name, min(max(target.vector_bytes, LEAST_BYTES), most), features, target.has("avx512vbmi")
                )
        return InstructionSet("SSE2", LEAST_BYTES)

    @property
    def is_x86(self) -> bool:
        return self.name != "NEON"

    @property
    def has_avx2(self) -> bool:
        return "avx2" in self.features

    @property
    def has_avx512(self) -> bool:
        """A mask is then an integer with a bit for each lane. Otherwise it is a vector of 0 and -1."""
        return "avx512f" in self.features

    def kind(self, dtype: DType, lanes: int) -> Kind:
        """The registers that hold a vector. The last may have lanes to spare. A half is its bits."""
        size = dtype.itemsize
        width = max(1 << (lanes - 1).bit_length(), LEAST_BYTES // size)
        stored = UNSIGNED[size] if dtype.is_half or dtype is DType.BOOL else dtype
        return Kind(stored, min(width, self.register_bytes // size))

    def mask_type(self, kind: Kind) -> str:
        return (
            f"po_mask{max(kind.lanes, 8)}"
            if self.has_avx512
            else f"po_{kind.of(SIGNED[kind.dtype.itemsize])}"
        )

    def backend(self, target: Target, is_embedded: bool) -> Backend:
        """Windows read elements that the source does not, and C's pointers have no known end."""
        return replace(
            llvm_backend(target),
            language="c",
            checks=Checks.NONE if is_embedded else Checks.EXPRESSIONS,
            is_embedded=is_embedded,
            has_fma=self.name != "SSE2",
            has_slow_division=self.has_avx2,
            has_scale=self.has_avx512,
            has_pick=self.register_bytes == 64,
            window_registers=0,
            converts_int64=self.has_avx512,
            converts_float16=self.has_avx2,
            streamed_bytes=target.l3_bytes // 4 if self.register_bytes == 64 else 0,
        )

    def opening(self, builtins: list[str], has_dots: bool, permutes_bytes: bool) -> list[str]:
        """Begins the part of a file that needs these registers, and defines its two macros.

        A compiler that was not told of them makes that part all the same, and the CPU is asked.
        """
        machine = "defined(__x86_64__)" if self.is_x86 else "defined(__AARCH64EL__)"
        machine += " && defined(__ARM_FEATURE_DOTPROD)" * (has_dots and not self.is_x86)
        machine += " && defined(__AVXVNNI__)" * (has_dots and self.is_x86 and not self.has_avx512)
        needed = [*self.features, *["avx512vnni"] * (has_dots and self.has_avx512)]
        needed += ["avx512vbmi"] * (permutes_bytes and self.permutes_bytes)
        lines = [
            f"#if {machine} && defined(__GNUC__) && !defined(POLYOPT_PLAIN)",
            "#if __GNUC__ >= 10 || (defined(__clang__) && __clang_major__ >= 12)",
        ]
        # Later releases of clang drop a builtin now and then.
        known = _all_of(f"__has_builtin({name})" for name in builtins)
        lines += (
            [f"#if !defined(__clang__) || __clang_major__ <= 19 || (\\\n    {known})"] if builtins else []
        )
        features = [*needed, "f16c"] if self.features else []
        if features:
            asked = _all_of(f'__builtin_cpu_supports("{name}")' for name in needed)
            given = _all_of(f"defined(__{name.upper()}__)" for name in features)
            lines += [f"#if {given}", "#define po_target", "#define po_has_vectors() 1"]
            lines += ["#elif defined(__linux__) && defined(__SSE2__)"]
            lines += [f'#define po_target __attribute__((__target__("{",".join(features)}")))']
            lines += [f"#define po_has_vectors() ({asked})", "#endif"]
        else:
            lines += ["#define po_target", "#define po_has_vectors() 1"]
        return [*lines, *["#endif"] * (2 + bool(builtins))]


def _all_of(tests: Iterable[str]) -> str:
    return " \\\n    ".join(textwrap.wrap(" && ".join(tests), 80, break_long_words=False))
