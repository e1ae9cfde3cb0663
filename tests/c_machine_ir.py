"""Hand-built machine IR through the vector version of C, with the interface of `machine_ir.Compiled`."""

import ctypes
import os

from polyopt.codegen.c.expressions import ExpressionPrinter
from polyopt.codegen.c.faults import Status
from polyopt.codegen.c.function import is_pointer, local_names
from polyopt.codegen.c.instruction_sets import InstructionSet
from polyopt.codegen.c.names import Names
from polyopt.codegen.c.unit import Unit
from polyopt.codegen.frame import Fault
from polyopt.codegen.lower import legal_ir
from polyopt.model.expr import ONE, Var
from polyopt.target import Target
from tests.c_runner import STRICT_FLAGS, load_c

FLAGS = os.environ.get("POLYOPT_TEST_CFLAGS", "-O1").split()
KINDS = {
    Status.BAD_SUBSCRIPT: "subscript",
    Status.DIVISION_BY_ZERO: "division",
    Status.NEGATIVE_POWER: "power",
}


def c_text(function, target):
    """`int entry(n, ...)` takes each array and then its strides but the last, and each scalar's address."""
    function = legal_ir(function, InstructionSet.of(target).backend(target, is_embedded=False))
    unit = Unit(target, is_embedded=False)
    printer = ExpressionPrinter(function.arrays, Names(local_names(function)), unit.helpers)
    printer.pointers, parameters = set(function.program.arrays), {"n": "int64_t n"}
    for name, array in function.program.arrays.items():
        restrict = "restrict " * (is_pointer(array) and not function.may_overlap)
        parameters[name] = f"{unit.helpers.type_name(array.dtype)} *{restrict}{name}"
        strides = [f"{name}_stride{axis}" for axis in range(array.rank)]
        parameters |= {printer.names[stride]: f"int64_t {stride}" for stride in strides}
        known = (ONE if axis == array.contiguous_axis else Var(each) for axis, each in enumerate(strides))
        printer.given_strides[name] = tuple(known)
    lines = unit.add_vectors("po_test", function, printer, parameters, {})
    unit.add(
        "entry",
        "\n".join([f"int entry({', '.join(parameters.values())})", "{", *lines, "return -1;", "}"]),
        False,
    )
    return f"#include <stdbool.h>\n#include <stdint.h>\n#include <stdlib.h>\n{unit.text()}\n"


class CompiledC:
    def __init__(self, function, target="host"):
        self.program = function.program
        self._library = load_c(c_text(function, Target.named(target)), (*STRICT_FLAGS, "-fopenmp", *FLAGS))

    def __call__(self, size, *values, threads=1):
        arguments, kept = [ctypes.c_int64(size)], []
        for array, value in zip(self.program.arrays.values(), values, strict=True):
            kept.append(value if is_pointer(array) else array.dtype.numpy.type(value)[None].copy())
            strides = (stride // kept[-1].itemsize for stride in kept[-1].strides[: array.rank])
            arguments += [ctypes.c_void_p(kept[-1].ctypes.data), *map(ctypes.c_int64, strides)]
        status = self._library.entry(*arguments)
        return (Fault(KINDS.get(Status(status), "memory")), 0, 0) if status else None
