import ctypes
import gc
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import polyopt as po
from polyopt.runtime.jit.loader import assembly, can_run, compile_object, load_object

ANSWER = "define i32 @answer() { ret i32 42 }"
FOREIGN = "neon" if can_run(po.Target.named("sse2")) else "sse2"
needs_proc = pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs /proc")


def call(library):
    return ctypes.CFUNCTYPE(ctypes.c_int32)(library.address("answer"))()


@pytest.mark.parametrize("optimise", [False, True])
def test_modules_are_linked_compiled_and_loaded(optimise):
    caller = "declare i32 @other()\ndefine i32 @answer() { %x = call i32 @other()\n ret i32 %x }"
    code = compile_object([caller, ANSWER.replace("answer", "other")], po.Target(), optimise)
    assert call(load_object(code, ["answer"])) == 42


def test_a_truncated_object_is_an_error():
    with pytest.raises(po.Error, match="object code cannot be loaded"):
        load_object(compile_object(ANSWER, po.Target())[:100], ["answer"])


@needs_proc
def test_code_lives_as_long_as_its_library_and_no_longer():
    def executable_bytes():
        gc.collect()
        rows = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
        spans = (row[0].split("-") for row in rows if "x" in row[1])
        return sum(int(end, 16) - int(start, 16) for start, end in spans)

    code = compile_object(ANSWER, po.Target())
    kept = load_object(code, ["answer"])
    before = executable_bytes()
    for _ in range(300):
        assert call(load_object(code, ["answer"])) == 42
    assert executable_bytes() <= before + 16 * 4096
    assert call(kept) == 42


def test_can_run():
    host = po.Target()
    assert can_run(host) and can_run(po.Target(l1_bytes=1024))
    assert not can_run(po.Target.named(FOREIGN))
    assert not can_run(replace(host, features=host.features + ",+xop,+amx-tile"))


@pytest.mark.parametrize(
    ("field", "value"), [("cpu", "pentium9"), ("features", "+warp"), ("triple", "z80-unknown-linux")]
)
def test_an_unknown_machine_is_an_error(field, value):
    with pytest.raises(po.Error, match=f"LLVM has no target.*{value.lstrip('+')}"):
        assembly(ANSWER, po.Target(**{field: value}))


def test_a_known_cpu_is_accepted():
    assert "$42" in assembly(ANSWER, replace(po.Target.named("avx2"), cpu="skylake"))


def test_an_instruction_that_the_machine_lacks_is_an_error():
    text = """define <8 x float> @f(<8 x float> %x) {
      %y = call <8 x float> @llvm.x86.avx.rcp.ps.256(<8 x float> %x)
      ret <8 x float> %y
    }"""
    assert "vrcpps" in assembly(text, po.Target.named("avx2"))
    with pytest.raises(po.ScheduleError, match="LLVM body cannot be compiled for x86-64"):
        assembly(text, po.Target.named("sse2"))


def test_our_own_instructions_need_no_trial_in_another_process(monkeypatch):
    def lookup(table, places, out):
        for i in range(len(out)):
            out[i] = np.exp(table[places[i]])

    program = po.kernel(lookup).program(np.ones(3), np.zeros(3, np.int64), np.ones(3))
    schedule = po.auto(program, target=po.Target.named("avx512"))
    assert "@llvm.x86." in schedule.emit("llvm")
    monkeypatch.setattr("polyopt.runtime.jit.loader.compile_error", pytest.fail)
    assert "zmm" in schedule.emit("asm")
