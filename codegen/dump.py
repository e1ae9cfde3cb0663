"""The IR at any stage, as text for people who work on the passes."""

from __future__ import annotations

from collections.abc import Iterator

from polyopt.codegen import ir
from polyopt.model.expr import Cast, Const, Expr, Load, Op, Select, Var, walk
from polyopt.model.tree import LoopKind

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%", "and": "&", "or": "|"}
_INFIX |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def ir_text(function: ir.Function) -> str:
    """The body, and then each inline function that it calls."""
    printer = _Printer()
    lines = [f"def {function.program.name}:", *printer.block(function.body)]
    return "\n".join([*lines, *printer.definitions])


class _Printer:
    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._names: dict[Expr, str] = {}  # of the inline functions, by body

    def block(self, block: ir.Block) -> list[str]:
        return [f"  {line}" for node in block for line in self._statement(node)] or ["  pass"]

    def _statement(self, node: ir.Stmt) -> Iterator[str]:
        match node:
            case ir.Assign(targets, values):
                yield f"{self._list(*targets) or node.statement} = {self._list(*values)}"
            case ir.If(condition, then, otherwise):
                yield from (f"if {self._list(condition)}:", *self.block(then))
                yield from ("else:", *self.block(otherwise)) if otherwise else ()
            case ir.For(variable, start, stop, step, body, kind, width):
                mark = "" if kind is LoopKind.SERIAL else f"  # {kind.name.lower()} {width or ''}".rstrip()
                yield f"for {variable} in range({self._list(start, stop)}, {step}):{mark}"
                yield from self.block(body)
            case ir.While(variable, start, stop, step, body):
                end = "..." if stop is None else self._list(stop)
                yield f"while {variable} in range({self._list(start)}, {end}, {step}):"
                yield from self.block(body)
            case ir.Break():
                yield "break"
            case ir.Let(variable, value, body):
                yield from (f"let {variable} = {self._list(value)}:", *self.block(body))
            case ir.Allocate(array, body):
                yield from (
                    f"allocate {array.name}: {array.dtype}[{self._list(*array.shape)}]",
                    *self.block(body),
                )
            case ir.Resize(end, keeps):
                yield f"{'resize' if keeps else 'renew'} {self._list(end)}"
            case ir.Stop(fault):
                yield f"stop({fault.kind!r})"
            case _:
                name = node.symbol if isinstance(node, ir.Call) else "prefetch"
                yield f"{name}({self._list(*ir.own_expressions(node))})"

    def _list(self, *exprs: Expr) -> str:
        return ", ".join(self._text(expr, "{}") for expr in exprs)

    def _text(self, expr: Expr, brackets: str = "({})") -> str:
        match expr:
            case Const(value):
                return repr(value)
            case Var(name) | ir.Register(name) | Load(name, ()):
                return name
            case Load(array, indices):
                return f"{array}[{self._list(*indices)}]"
            case ir.Lanes(count):
                return f"lanes({count})"
            case Op(name, (left, right)) if name in _INFIX:
                return brackets.format(f"{self._text(left)} {_INFIX[name]} {self._text(right)}")
            case Select() if type(expr) is Select:
                return brackets.format("{1} if {0} else {2}".format(*map(self._text, expr.children)))
            case Op(name):
                head = name
            case ir.Inline():
                head = self._defined(expr)
            case Cast():
                head = str(expr.dtype)
            case ir.Shuffle(_, chosen):
                head = f"shuffle{list(chosen)}"
            case ir.Check(fault=fault):
                head = f"check[{fault.kind}]"
            case _:
                head = type(expr).__name__.lower() + (f"[{expr.name}]" if hasattr(expr, "name") else "")
        return f"{head}({self._list(*expr.children)})"

    def _defined(self, call: ir.Inline) -> str:
        if call.body not in self._names:
            name = self._names[call.body] = f"{call.name}.{len(self._names)}"
            steps, result = ir.with_shared_values_named(call.body, set(walk(call.body)))
            typed = (
                f"{p.name}: {p.dtype}" + f" x {p.count}" * (p.count > 1) for p in ir.parameters(call.args)
            )
            lines = [f"  {self._list(value)} = {self._list(expr)}" for value, expr in steps]
            self.definitions += [f"def {name}({', '.join(typed)}):", *lines, f"  return {self._list(result)}"]
        return self._names[call.body]
