"""Runs AArch64 object code under qemu-user. Each array ends just before a page that cannot be touched."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from polyopt.codegen.c.faults import Status
from polyopt.codegen.c.function import signature
from polyopt.codegen.frame import Frame
from polyopt.codegen.llvm import emit_llvm
from polyopt.runtime.jit.loader import compile_object
from polyopt.target import Target
from polyopt.tools.export import export
from tests.c_runner import Stopped, _sizes, _value
from tests.machine_ir import Compiled

NEON = Target(**vars(Target.named("neon")) | {"triple": "aarch64-unknown-linux-gnu"})
COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
needs_emulator = pytest.mark.skipif(
    os.environ.get("CI") != "true" and not (shutil.which(COMPILER) and shutil.which(EMULATOR)),
    reason="qemu-user or gcc-aarch64-linux-gnu is not installed",
)

# The arguments are the buffers' lengths. Their bytes come on stdin, and go back after the status.
MAIN = """
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
%s
int main(int argc, char **argv) {
    enum { PAGE = 65536 };
    void *p[argc];
    for (int k = 1; k < argc; k++) {
        size_t bytes = atol(argv[k]), room = (bytes + PAGE - 1) / PAGE * PAGE;
        char *start = mmap(0, room + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        p[k - 1] = start + room - bytes;
        if (mprotect(start + room, PAGE, PROT_NONE) || fread(p[k - 1], 1, bytes, stdin) != bytes) return 1;
    }
    %s
    putchar(status);
    for (int k = 1; k < argc; k++) fwrite(p[k - 1], 1, atol(argv[k]), stdout);
    return 0;
}
"""


class Executable:
    """`call` is C that sets `status` from the buffers `p[0]`, `p[1]` and so on."""

    def __init__(self, object_code, declarations, call):
        self.folder = tempfile.TemporaryDirectory()
        Path(self.folder.name, "kernel.o").write_bytes(object_code)
        Path(self.folder.name, "main.c").write_text(MAIN % (declarations, call))
        command = [COMPILER, "-static", "main.c", "kernel.o", "-lm", "-lpthread"]
        subprocess.run(command, cwd=self.folder.name, check=True)

    def __call__(self, buffers):
        """Updates the buffers, and gives the status."""
        command = [EMULATOR, Path(self.folder.name, "a.out"), *(str(buffer.nbytes) for buffer in buffers)]
        given = b"".join(buffer.tobytes() for buffer in buffers)
        output = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True, timeout=120).stdout
        start = 1
        for buffer in buffers:
            buffer[...] = np.frombuffer(output, buffer.dtype, buffer.size, start).reshape(buffer.shape)
            start += buffer.nbytes
        return output[0]


def emulated(schedule, threads=3):
    """The exported schedule, called as its source is. A fault raises `Stopped`."""
    program, exported = schedule.program, export(schedule, "kernel", threads)
    declared = exported.header.split("int kernel(")[1].split(")")[0].split(",")
    operands = (
        f"p[{k}]" if "*" in parameter else f"*({parameter.split()[0]} *)p[{k}]"
        for k, parameter in enumerate(declared)
    )
    run = Executable(exported.object_code, exported.header, f"int status = kernel({', '.join(operands)});")

    def call(*arguments):
        given = dict(zip((each.name for each in program.parameters), arguments, strict=True))
        sizes = _sizes(program, given)
        values = {name: np.array(_value(program, name, given, sizes)) for name in signature(program)}
        if status := run(list(values.values())):
            raise Stopped(Status(status))
        for name in program.arrays_written & given.keys():
            given[name][...] = values[name]
        results = tuple(values[name][()] for name in program.results)
        return results if len(results) > 1 else results[0] if results else None

    return call


class EmulatedIR(Compiled):
    """Machine IR on dense arrays. Calling it gives None, or the fault."""

    def __init__(self, function, target="neon"):
        self.program, self.module = function.program, emit_llvm(function, NEON)
        slots = Frame.of(self.program).arrays.values()
        addresses = "".join(f"((void **)p[0])[{slot}] = p[{k}];" for k, slot in enumerate(slots, 1))
        self.run = Executable(
            compile_object(self.module.text, NEON, standalone=True),
            f"int {self.module.symbol}(void *);",
            f"{addresses} int status = {self.module.symbol}(p[0]);",
        )

    def __call__(self, size, *values):
        status = self.run([self.frame(size, values, threads=1), *values])
        return self.module.faults[status - 1] if status else None
