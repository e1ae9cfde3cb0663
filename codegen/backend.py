"""What a back end can do and needs. The passes ask this record, and never which back end it is."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace

from polyopt.target import Target

TABLE_REGISTERS = 16


class Checks(enum.Enum):
    """The form in which a back end takes the tests for faults."""

    EXPRESSIONS = enum.auto()  # `Check` nodes
    STATEMENTS = enum.auto()  # `Stop` under an `If`
    NONE = enum.auto()


@dataclass(frozen=True, kw_only=True)
class Backend:
    language: str  # which body of a user's intrinsic it can call
    checks: Checks
    is_embedded: bool = False  # in a file of the user's, so that it can include no header
    vector_bytes: int = 0  # 0 leaves unrolling, vectors and registers to the compiler of its output
    has_fma: bool = False  # whether "muladd" is cheap
    may_contract: bool = False  # whether that compiler fuses a product and a sum of its own accord
    has_slow_division: bool = False  # whether a vector's takes as long as a dozen multiply-adds
    has_scale: bool = False  # whether it translates "scale", on a power of two of lanes
    has_pick: bool = False  # whether it translates `Pick`
    window_registers: int = 0  # the most that a `Window` may span
    table_bytes: int = 0  # of the largest table that it looks up in registers
    converts_int64: bool = False  # whether vectors of them become floats, and multiply, as vectors
    converts_float16: bool = False  # whether it has instructions to and from float32
    streamed_bytes: int = 0  # an output this large is stored past the caches; with 0, none is
    has_prefetch: bool = False
    has_overflow_flags: bool = False  # whether it translates "add_overflows" and the like, on scalars
    inlines_math: bool = False  # whether it prefers our elementary functions to libm's


def most_interleaved(lanes: int) -> int:
    """Up to this step, shuffles of registers with so many lanes beat a load or a store for each lane."""
    return min(max(lanes + 1, 4), 16)


def _window_registers(target: Target) -> int:
    """AVX-512 permutes two registers at once. AVX2 permutes one, so more than two are slower than loads."""
    if target.vector_bytes == 64:
        return 8 * target.has("avx512f")
    return 2 * (target.vector_bytes == 32 and target.has("avx2"))


def llvm_backend(target: Target) -> Backend:
    return Backend(
        language="llvm",
        checks=Checks.EXPRESSIONS,
        vector_bytes=target.vector_bytes,
        has_fma=target.has("fma") or not target.triple.startswith("x86_64"),
        has_slow_division=target.has("fma"),
        has_scale=target.has("avx512vl"),
        has_pick=target.has("avx512f") and target.has("fma"),
        window_registers=_window_registers(target),
        table_bytes=TABLE_REGISTERS * 64 if target.has("avx512bw") else 0,
        converts_int64=target.has("avx512dq"),
        converts_float16=any(map(target.has, ("f16c", "avx512f", "neon"))),
        streamed_bytes=target.l3_bytes // 4 if target.has("avx512bw") else 0,
        has_prefetch=True,
        has_overflow_flags=True,
        inlines_math=True,
    )


C = Backend(language="c", checks=Checks.STATEMENTS, has_fma=True, may_contract=True)
# The C that it replaces has no meaning where a fault occurs.
EMBEDDED_C = replace(C, checks=Checks.NONE, is_embedded=True)
