"""A nest as text, in each of the forms that the back ends write."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from polyopt.errors import ScheduleError
from polyopt.model.polyhedra.affine import user_text
from polyopt.model.tree import to_isl
from polyopt.schedule.bodies import nests
from polyopt.schedule.nest import Nest

if TYPE_CHECKING:
    from polyopt.codegen.ir import Function

FORMS = ("loops", "c", "llvm", "asm", "isl")


def emit(nest: Nest, form: str, lowered: Callable[[], Function]) -> str:
    """Each back end is imported when it is first asked for, which keeps `import polyopt` quick."""
    if form not in FORMS:
        raise ScheduleError(f"cannot emit {form!r}; the forms are {', '.join(FORMS)}", FORMS)
    if form == "isl":
        return "".join(
            (f'# within="{route[-1]}"\n' if route else "") + _tree_text(each) for route, each in nests(nest)
        )
    from polyopt.codegen.lower import machine_ir

    function = lowered()
    if form == "loops":
        from polyopt.codegen.python import emit_python, with_comments

        if function.program is nest.program:  # or else a simpler schedule stands in
            function = with_comments(function, [each for _, each in nests(nest)])
        return emit_python(function)
    if form == "c":
        from polyopt.codegen.c import emit_c

        return emit_c(function, nest.target)
    from polyopt.codegen.llvm import emit_llvm
    from polyopt.runtime.jit.loader import assembly

    text = emit_llvm(machine_ir(function, nest.target), nest.target).text
    return text if form == "llvm" else assembly(text, nest.target)


def _tree_text(nest: Nest) -> str:
    return user_text(to_isl(nest.order, nest.program.domains).get_root())
