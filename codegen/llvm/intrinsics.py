"""Links the LLVM bodies that users give for their intrinsics into a kernel's module."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from polyopt.codegen.ir import Call
from polyopt.errors import ScheduleError

FITS_TARGET = "; every instruction was chosen for the target\n"  # ends a module that has no user's code


def with_intrinsics(text: str, calls: Iterable[Call]) -> str:
    by_symbol: dict[str, Call] = {}
    for call in calls:
        if by_symbol.setdefault(call.symbol, call).llvm != call.llvm:
            raise ScheduleError(f"two different intrinsics have the symbol {call.symbol}; rename one")
    with_bodies = [call for call in by_symbol.values() if call.llvm is not None]
    if not with_bodies:
        return f"{text}{FITS_TARGET}"
    import llvmlite.binding as llvm

    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        for call in with_bodies:
            try:
                with llvm.parse_assembly(call.llvm, context) as body:
                    body.verify()
                    _check_signature(body, call)
                    _link(module, body)
            except RuntimeError as error:
                raise ScheduleError(f"the LLVM body of {call.symbol} is not valid: {error}".strip()) from None
        is_own = all(call.is_instruction for call in with_bodies)
        return f"{module}{FITS_TARGET if is_own else ''}"


def _check_signature(body: Any, call: Call) -> None:
    kinds = [kind for operand in call.operands for kind in ["ptr", *["i64"] * (len(operand) - 1)]]
    defined = {function.name: function for function in body.functions if not function.is_declaration}
    function = defined.get(call.symbol)
    if function is None or str(function.global_value_type) != f"void ({', '.join(kinds)})":
        found = (
            f"it is {function.global_value_type}"
            if function
            else f"it defines {', '.join(defined) or 'nothing'}"
        )
        raise ScheduleError(
            f"the LLVM body must define void @{call.symbol}({', '.join(kinds)}), with a pointer and then the "
            f"strides of each operand; {found}"
        )
    function.linkage = "external"
    if not any(b"noinline" in attribute for attribute in function.attributes):
        function.add_function_attribute("alwaysinline")


def _link(module: Any, body: Any) -> None:
    """Afterwards the body's names are private, so that two kernels that use it can be in one program."""
    public = [f.name for f in body.functions if not f.is_declaration and f.linkage.name == "external"]
    module.link_in(body, preserve=True)
    for name in public:
        module.get_function(name).linkage = "internal"
