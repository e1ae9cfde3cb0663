"""C statements to go inside someone else's function, on the variables that are in scope there."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from polyopt.codegen import ir
from polyopt.codegen.backend import EMBEDDED_C
from polyopt.codegen.c.expressions import ExpressionPrinter
from polyopt.codegen.c.function import local_names, thread_queries
from polyopt.codegen.c.helpers import Helpers
from polyopt.codegen.c.layout import indented
from polyopt.codegen.c.names import Names
from polyopt.codegen.c.statements import BodyWriter
from polyopt.codegen.lower import portable_ir

THREAD_QUERIES = thread_queries("extern int omp_get_max_threads(void), omp_get_thread_num(void);")


class Embedded:
    """`existing` gives the identifiers of the arguments. No new identifier is one of `avoided`."""

    def __init__(self, function: ir.Function, existing: Mapping[str, str], avoided: Iterable[str]) -> None:
        self._function = function = portable_ir(function, EMBEDDED_C)
        wanted = (name for name in local_names(function) if name not in existing)
        self.names = Names(wanted, {*avoided, *existing.values()})
        for name, identifier in existing.items():
            self.names.bind(name, identifier)
        self.printer = ExpressionPrinter(function.arrays, self.names, Helpers(embedded=True))
        self.printer.nested = {name for name in existing if not function.arrays[name].flat}

    def statements(self, on_success: str) -> list[str]:
        """The loops, then `on_success`. Neither runs if the temporaries cannot be allocated."""
        writer = BodyWriter(self._function, self.printer)
        lines = [*writer.lines, on_success]
        if not writer.buffers:
            return lines
        return [
            *(buffer.declaration(self.printer, "__builtin_malloc") for buffer in writer.buffers),
            f"if ({' && '.join(buffer.identifier for buffer in writer.buffers)}) {{",
            *indented(lines),
            "}",
            *(f"__builtin_free({buffer.identifier});" for buffer in writer.buffers),
        ]
