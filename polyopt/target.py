"""The machine that code is tuned and generated for."""

from __future__ import annotations

import functools
import platform
from dataclasses import dataclass, replace
from pathlib import Path

from polyopt.errors import Error

KIB = 1024


@dataclass(frozen=True, kw_only=True)
class Target:
    """A machine: its instruction set, vector registers and caches.

    `Target()` and `Target.host()` are this machine, and `Target(l2_bytes=2**20)` is this machine with one
    figure changed. `Target.named("avx2")` is a typical machine with that instruction set.
    """

    triple: str = ""
    cpu: str = ""
    features: str = ""
    vector_bytes: int = 0
    vector_registers: int = 0
    l1_bytes: int = 0
    l2_bytes: int = 0
    l3_bytes: int = 0

    def __post_init__(self) -> None:
        for field, value in list(vars(self).items()):
            if not value:
                object.__setattr__(self, field, _host_fields()[field])
            elif not isinstance(value, str) and (not isinstance(value, int) or value < 0):
                raise Error(f"Target: {field} must be a positive integer, not {value!r}")
        if self.vector_bytes not in (8, 16, 32, 64, 128):
            raise Error(f"Target: vector_bytes must be 8, 16, 32, 64 or 128, not {self.vector_bytes}")

    @staticmethod
    def host() -> Target:
        """The machine that this process runs on."""
        return Target()

    @staticmethod
    def named(name: str) -> Target:
        """One of "sse2", "avx2", "avx512", "neon" and "host".

        "avx2_vnni", "avx512_vnni" and "neon_dot" also have the instructions for dot products of bytes.
        """
        if name == "host":
            return Target()
        if name not in _INSTRUCTION_SETS:
            raise Error(f"unknown target {name!r}; the targets are host, {', '.join(_INSTRUCTION_SETS)}")
        architecture, cpu, features, vector_bytes, registers = _INSTRUCTION_SETS[name]
        host = Target()
        is_native = architecture == platform.machine().replace("arm64", "aarch64")
        return replace(
            host,
            triple=host.triple if is_native else f"{architecture}-unknown-linux-gnu",
            cpu=cpu,
            features=features,
            vector_bytes=vector_bytes,
            vector_registers=registers,
            l1_bytes=_TYPICAL_CACHES[1],
            l2_bytes=_TYPICAL_CACHES[2],
            l3_bytes=_TYPICAL_CACHES[3],
        )

    def has(self, feature: str) -> bool:
        """Whether the instruction set has a feature, by LLVM's name for it."""
        return f"+{feature}" in self.features.split(",")

    def lanes(self, itemsize: int) -> int:
        """How many elements of this many bytes fill a vector register."""
        return max(self.vector_bytes // itemsize, 1)

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in vars(self).items() if name != "features")
        return f"Target({', '.join(shown)})"


_INSTRUCTION_SETS = {
    "sse2": ("x86_64", "x86-64", "+sse2", 16, 16),
    "avx2": ("x86_64", "x86-64-v3", "+avx,+avx2,+fma,+f16c", 32, 16),
    "avx512": ("x86_64", "x86-64-v4", "+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl", 64, 32),
    "avx2_vnni": ("x86_64", "x86-64-v3", "+avx,+avx2,+fma,+avxvnni", 32, 16),
    "avx512_vnni": (
        "x86_64",
        "x86-64-v4",
        "+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512vnni",
        64,
        32,
    ),
    "neon_dot": ("aarch64", "generic", "+neon,+dotprod", 16, 32),
    "neon": ("aarch64", "generic", "+neon", 16, 32),
}
_TYPICAL_CACHES = {1: 32 * KIB, 2: 512 * KIB, 3: 16 * KIB * KIB}


@functools.cache
def _host_fields() -> dict[str, str | int]:
    import llvmlite.binding as llvm

    triple = llvm.get_process_triple()
    is_x86 = triple.startswith("x86_64")
    features = llvm.get_host_cpu_features()
    vector_bytes = 64 if features.get("avx512f") else 32 if features.get("avx") else 16
    caches = _TYPICAL_CACHES | _host_caches()
    return {
        "triple": triple,
        "cpu": llvm.get_host_cpu_name(),
        "features": features.flatten() or ("+sse2" if is_x86 else "+neon"),
        "vector_bytes": vector_bytes,
        "vector_registers": 16 if is_x86 and vector_bytes < 64 else 32,
        **{f"l{level}_bytes": caches[level] for level in _TYPICAL_CACHES},
    }


def _host_caches() -> dict[int, int]:
    """Data cache bytes by level, where Linux reports them."""
    sizes = {}
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            level, kind, size = ((cache / name).read_text().strip() for name in ("level", "type", "size"))
            if kind != "Instruction" and size.endswith("K") and int(size[:-1]):
                sizes[int(level)] = int(size[:-1]) * KIB
        except (OSError, ValueError):
            continue
    return sizes
