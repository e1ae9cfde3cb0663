"""LLVM's description of a `Target`, and whether this process can run its code."""

from __future__ import annotations

import functools
import subprocess
import sys
from typing import Any

import llvmlite.binding as llvm

from polyopt.errors import Error
from polyopt.target import Target

_NAMED = ("host", "sse2", "avx2", "avx2_vnni", "avx512", "avx512_vnni", "neon", "neon_dot")
_TRIAL = """
import sys, llvmlite.binding as llvm
llvm.initialize_all_targets(), llvm.initialize_all_asmprinters(), llvm.initialize_native_asmparser()
triple, cpu, features = sys.argv[1:]
machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, reloc="pic")
machine.emit_object(llvm.parse_assembly(sys.stdin.read()))
"""


def can_run(target: Target) -> bool:
    """Whether the host has the target's architecture, system and every one of its features."""
    host = Target.host()
    return _platform(target.triple) == _platform(host.triple) and all(
        host.has(feature[1:]) for feature in target.features.split(",") if feature.startswith("+")
    )


def target_machine(target: Target, optimise: bool) -> Any:
    features = target.features
    if can_run(target):  # so the CPU's name must not bring in what the host lacks
        lacking = [feature for feature in Target.host().features.split(",") if feature.startswith("-")]
        features = ",".join([*lacking, features])
    _check_known(target.triple, target.cpu, target.features)
    return _machine(target.triple, target.cpu, features, optimise)


def compile_error(text: str, triple: str, cpu: str, features: str) -> str | None:
    """LLVM's error in compiling `text`, if any. It runs in a child process, since LLVM may abort."""
    command = [sys.executable, "-c", _TRIAL, triple, cpu, features]
    trial = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", errors="replace")
    lines = trial.stderr.strip().splitlines()
    if trial.returncode == 1 and lines:  # a Python exception
        return lines[-1].removeprefix("RuntimeError: ")
    return lines[0].split(" (ignoring")[0] if lines else "it crashed" if trial.returncode else None


def _platform(triple: str) -> tuple[str, str]:
    parts = llvm.get_triple_parts(triple)
    return parts.Arch, parts.OS


@functools.cache
def _check_known(triple: str, cpu: str, features: str) -> None:
    if all((triple, cpu, features) != (t.triple, t.cpu, t.features) for t in map(Target.named, _NAMED)):
        error = compile_error("define double @f(double %x) { ret double %x }", triple, cpu, features)
        if error:
            raise Error(f"LLVM has no target with triple {triple!r}, cpu {cpu!r} and these features: {error}")


@functools.cache
def _machine(triple: str, cpu: str, features: str, optimise: bool) -> Any:
    if _platform(triple) == _platform(llvm.get_process_triple()):
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        llvm.initialize_native_asmparser()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=2 if optimise else 0, reloc="pic", codemodel="small"
    )
