"""Loops for someone else's file: static functions in a prelude, and calls on the variables in scope there.

The prelude comes before the user's own text, so it sees none of their types, and few of their macros.
"""

from __future__ import annotations

import hashlib
import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import filterfalse

from polyopt.codegen import ir
from polyopt.codegen.backend import EMBEDDED_C
from polyopt.codegen.c.expressions import ExpressionPrinter, Rows
from polyopt.codegen.c.function import is_pointer, local_names
from polyopt.codegen.c.helpers import Helpers
from polyopt.codegen.c.layout import WIDTH, broken, declarator, indented, words
from polyopt.codegen.c.names import Names
from polyopt.codegen.c.statements import BodyWriter
from polyopt.codegen.c.storage import GrowingBuffer
from polyopt.codegen.c.unit import (
    IS_FINITE_ONLY,
    Unit,
    definition,
    function_body,
    thread_queries,
    used_constants,
)
from polyopt.codegen.lower import portable_ir
from polyopt.codegen.passes.complex_parts import real_arrays
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import ONE, Var
from polyopt.model.program import Array, Role, fresh_name
from polyopt.target import Target

# An identifier, or the format of an element, or that format cut after each pointer that is loaded on the way.
Spelling = str | tuple[str, ...]
_COPIED = [dtype for dtype in DType if dtype.kind in "iuf" and not dtype.is_half]
_FIELD = r"\[\{(\d+)\}\]"
# The caller may know an element by another type, as `long` for `long long`.
_BARRIER = ["#ifdef __GNUC__", '__asm__ __volatile__("" ::: "memory");', "#endif"]


_NOT_INLINED = """#ifdef __GNUC__
#define po_not_inlined __attribute__((__noinline__))
#else
#define po_not_inlined
#endif"""
_UNNUMBERED = "\0"
# Numbers, reserved and made-up names, and the keywords that nobody redefines.
_NO_MACRO = re.compile(
    r"[\d_]|po_|POLYOPT_|t\d\d|.*(\d_|_\d)|(defined?|if|else|for|while|goto|return|sizeof)$"
)


class Prelude:
    """`taken` has every word of the user's text. Of two in one translation unit, only the first is used."""

    def __init__(self, taken: Collection[str]) -> None:
        self._taken = taken
        self._unit: Unit | None = None
        self._functions: set[str] = set()
        self._macro, self._number = fresh_name("po_prelude", taken), ""

    @property
    def condition(self) -> str:
        """For the preprocessor: that its functions are defined. `tested` completes it."""
        return f"defined({self._macro}) && {self._macro} == {_UNNUMBERED}"

    def tested(self, caller: str) -> str:
        return caller.replace(f"== {_UNNUMBERED}", f"== {self._number}")

    def unit(self, target: Target) -> Unit:
        if self._unit is None:
            self._unit = Unit(target, is_embedded=True, taken=self._taken)
            self._unit.declarations.append(_NOT_INLINED)
        return self._unit

    def function_name(self, wanted: str) -> str:
        name = fresh_name(f"po_{Names(()).fresh(wanted)}_loops", {*self._functions, *self._taken})
        self._functions.add(name)
        return name

    def text(self, callers: str, macros: Iterable[str]) -> str:
        """What the callers need. Any of the `macros` may be defined on the command line."""
        called = words([callers])
        if self._unit is None or called.isdisjoint(self._functions):
            return ""
        self._unit.remove(self._functions - called)
        code = _without_headers(self._unit.text(callers))
        code = re.sub(r"\bsize_t\b", "__SIZE_TYPE__", code)
        code = re.sub(r"\b(po_|POLYOPT_(?!PLAIN))\w+", self._apart_from_users, code)
        self._number = f"0x{hashlib.sha256(code.encode()).hexdigest()[:7]}"
        compiler = "(defined(__GNUC__) || __STDC_VERSION__ >= 201112L)"
        is_gnu = re.search(r"__builtin_(?!fmaf?\(a, b, c\))", self._unit.plain_text() + callers)
        is_gnu = is_gnu or re.search(r"alloc\(|__typeof__|__real__", self._unit.plain_text() + callers)
        mentioned = words([re.sub(r'(?s:/\*.*?\*/)|(?m:^#(?!define).*)|"[^"\n]*"', "", code)])
        hidden = sorted(name for name in mentioned.intersection(macros) if not name.startswith("_"))
        # Any other name may be a macro that only the compiler is given. The source's loops then run.
        plain = sorted(filterfalse(_NO_MACRO.match, mentioned.difference(hidden)))
        tests = textwrap.wrap(" && ".join(f"!defined({name})" for name in plain), WIDTH - 6)
        lines = [
            "/* The loops that polyopt made. The file's own text follows them. */",
            f"#if !defined({self._macro}) && !defined(__cplusplus) && defined(__STDC_VERSION__)",
            f"#if __STDC_VERSION__ >= 199901L && {'defined(__GNUC__)' if is_gnu else compiler} && \\",
            " \\\n".join(indented(tests)),
            f"#define {self._macro} {self._number}",
            *(f'#pragma push_macro("{name}")\n#undef {name}' for name in hidden),
            f"\n{code}\n",
            *(f'#pragma pop_macro("{name}")' for name in hidden),
            "#endif\n#endif\n/* The end of polyopt's loops. */\n\n",
        ]
        return "\n".join(lines)

    def _apart_from_users(self, name: re.Match[str]) -> str:
        return fresh_name(f"{name[0]}_own", self._taken) if name[0] in self._taken else name[0]


class Embedded:
    """`existing` spells the arguments. Any other is declared by the caller, as `names` has it.

    No new identifier is one of `avoided`. `printer` and `names` are for the place of the call. A file that is
    itself part of a function can have no `prelude`, and gets the plain loops in place.
    """

    def __init__(
        self,
        function: ir.Function,
        existing: Mapping[str, Spelling],
        avoided: Iterable[str],
        prelude: Prelude | None,
        target: Target,
    ) -> None:
        self._source, self._function = function, portable_ir(function, EMBEDDED_C)
        self._existing = existing
        self._prelude, self._target = prelude, target
        self._helpers = prelude.unit(target).helpers if prelude else Helpers(embedded=True, as_macros=True)
        self.condition = prelude.condition if prelude else "defined(__GNUC__) && !defined(__cplusplus)"
        program = self._function.program
        wanted = (name for name in (*program.sizes, *program.arrays) if name not in existing)
        spelled = words(part for each in existing.values() for part in _segments(each))
        self.names = Names(wanted, {*avoided, *spelled})
        self.printer = ExpressionPrinter(function.program.arrays, self.names, self._helpers)
        for name, spelling in existing.items():
            text = "".join(_segments(spelling))
            if "{" in text:
                self.printer.rows[name] = Rows(text, is_contiguous=False)
            else:
                self.names.bind(name, text)
                self.printer.nested |= set() if function.program.arrays[name].flat else {name}

    def statements(self, on_success: str) -> list[str]:
        """The call, then `on_success`. No loop runs if the temporaries cannot be allocated."""
        function = self._function
        names = Names(local_names(function), () if self._prelude else self.names.identifiers)
        printer = ExpressionPrinter(function.arrays, names, self._helpers)
        printer.pointers = {name for name, array in function.program.arrays.items() if is_pointer(array)}
        passed = _Arguments(self._source, function, self._existing, self.names, printer)

        def with_copies(used: list[str], lines: Callable[[list[str]], list[str]]) -> list[str]:
            copies = [passed.copies[each] for each in used if each in passed.copies]
            results = [f"{variable} = {copy};" for _, copy, variable in copies]
            return [
                *(f"{kind} {copy} = {variable};" for kind, copy, variable in copies),
                *lines([*results, on_success]),
            ]

        writer = BodyWriter(function, printer)
        if not self._prelude:
            body = writer.write()
            if any(isinstance(each, GrowingBuffer) for each in writer.buffers):
                return []
            return with_copies(
                [*passed.values], lambda ending: _in_place([*body, *ending], writer, passed, printer)
            )
        unit, name = self._prelude.unit(self._target), self._prelude.function_name(function.program.name)
        quick = unit.vector_version(name, self._source, printer, passed.declarations, {})
        lines = function_body(writer, printer)
        used = [each for each in passed.declarations if each in words([*quick, *lines])]
        head = declarator(f"po_not_inlined static int {name}", (passed.declarations[each] for each in used))
        # A pointer may be null where data keeps the source from using it, and the new loops may not.
        nulls = " || ".join(f"!{each}" for each in used if each in passed.pointers)
        opening = [*_BARRIER, *(broken(f"if ({nulls}) return 1;") if nulls else [])]
        if re.search(r"__builtin_nan|0\.0f? / 0\.0", "\n".join([*lines, unit.vector_functions(name)])):
            opening += [
                f"#if {IS_FINITE_ONLY}",
                "return 1; /* it lets no NaN pass to a function */",
                "#endif",
            ]
        unit.add(name, definition(head, lines, printer, {}, [*opening, *quick]), function.strict_fp)
        call = broken(f"if ({name}({', '.join(passed.values[each] for each in used)}) == 0) {{")
        return with_copies(used, lambda ending: [*call, *indented(ending), "}"])

    def macros(self, lines: list[str]) -> list[str]:
        """The definitions that these lines need, if there is no prelude."""
        if self._prelude:
            return []
        text = "\n".join(lines)
        return [
            *self._helpers.definitions(text),
            *(thread_queries(is_embedded=True) if "po_thread" in text else []),
        ]


def _in_place(
    body: list[str], writer: BodyWriter, passed: _Arguments, printer: ExpressionPrinter
) -> list[str]:
    if buffers := writer.buffers:
        allocated = [f"if ({' && '.join(each.identifier for each in buffers)}) {{", *indented(body), "}"]
        releases = (line for each in buffers for line in each.release(printer))
        body = [
            *map(_without_headers, [*(each.declaration(printer) for each in buffers), *allocated, *releases])
        ]
    used = words(body)
    given = (f"{text} = {passed.values[name]};" for name, text in passed.declarations.items() if name in used)
    threads = used_constants({ir.THREADS.name: "po_threads()"}, printer, body)
    return [*_BARRIER, "{", *indented([*given, *threads, *body]), "}", *_BARRIER]


class _Arguments:
    """For each parameter of the function, its declaration and what the caller passes."""

    def __init__(
        self,
        source: ir.Function,
        lowered: ir.Function,
        existing: Mapping[str, Spelling],
        outside: Names,
        printer: ExpressionPrinter,
    ) -> None:
        self.declarations: dict[str, str] = {}
        self.values: dict[str, str] = {}
        self.pointers: set[str] = set()
        # A variable whose address is taken would slow its other loops: its copy's type and name, and its own.
        self.copies: dict[str, tuple[str, str, str]] = {}
        self._printer, program = printer, lowered.program
        targets = (t for node in ir.nodes(lowered.body) if isinstance(node, ir.Assign) for t in node.targets)
        self._written = program.arrays_written | {getattr(target, "array", "") for target in targets}
        for size in program.sizes:
            self._add(size, f"{printer.helpers.type_name(INDEX)} ", outside[size])
        parts = {
            part.name: f"__{which}__ {''.join(_segments(existing.get(name) or outside[name]))}"
            for name, array in source.program.arrays.items()
            if array.role is Role.SCALAR and array.dtype.is_complex
            for which, part in zip(("real", "imag"), real_arrays(array, source.program), strict=True)
        }
        for name, array in program.arrays.items():
            segments = _segments(parts.get(name) or existing.get(name) or outside[name])
            if array.role is Role.SCALAR:
                self._scalar(array, "".join(segments))
            elif is_pointer(array) and not array.rank and name in self._written and array.dtype in _COPIED:
                copy, spelled = outside.fresh(f"new_{name}"), printer.helpers.type_name(array.dtype)
                self.copies[self._add(name, f"{spelled} *restrict ", f"&{copy}")] = (
                    spelled,
                    copy,
                    "".join(segments),
                )
            elif is_pointer(array) and any("{" in each for each in segments):
                self._rows(array, segments, source.program.arrays[name].dtype.is_complex)
            elif is_pointer(array):
                rank = source.program.arrays[name].rank if name in source.program.arrays else array.rank
                self._block(array, "".join(segments), rank, is_measured=name in existing and not array.flat)

    def _add(self, name: str, type_name: str, value: str) -> str:
        identifier = self._printer.names[name]
        self.declarations[identifier], self.values[identifier] = type_name + identifier, value
        self.pointers |= {identifier} if "*" in type_name and not value.startswith("&") else set()
        return identifier

    def _size(self, name: str, value: str) -> str:
        return self._add(name, f"{self._printer.helpers.type_name(INDEX)} ", value)

    def _element_type(self, array: Array) -> str:
        return "const " * (array.name not in self._written) + self._printer.helpers.type_name(array.dtype)

    def _scalar(self, array: Array, value: str) -> None:
        spelled = self._printer.helpers.type_name(array.dtype)
        if array.dtype.is_half:
            value = f"(union {{ __typeof__({value}) from; {spelled} to; }}){{{value}}}.to"
        self._add(array.name, f"{spelled} ", value)

    def _block(self, array: Array, value: str, rank: int, is_measured: bool) -> None:
        self._add(array.name, f"{self._element_type(array)} *restrict ", f"(void *){'&' * (not rank)}{value}")
        if is_measured and rank > 1 and array.rank == rank:
            spelled = self._printer.helpers.type_name(array.dtype)
            names = [f"${array.name}_stride{axis}" for axis in range(rank - 1)]
            for axis, name in enumerate(names, 1):
                self._size(name, f"sizeof {value}{'[0]' * axis} / (sizeof({spelled}))")
            self._printer.given_strides[array.name] = (*map(Var, names), ONE)

    def _rows(self, array: Array, segments: tuple[str, ...], is_complex: bool) -> None:
        """The function follows pointers as the source does, by strides and offsets in bytes."""
        element, last = self._element_type(array), array.rank - 1
        is_contiguous = array.contiguous_axis == last
        root = re.fullmatch(r"([^{]*)\[\{0\}\]", segments[0])
        if root and segments[1:] == tuple(f"[{{{axis}}}]" for axis in range(1, array.rank)) and is_contiguous:
            name = self._add(array.name, f"{element} {'*const ' * last}*restrict ", f"(void *){root[1]}")
            self._printer.rows[array.name] = Rows(
                name + "".join(f"[{{{n}}}]" for n in range(array.rank)), True
            )
            return

        def at_zero(text: str) -> str:
            return re.sub(_FIELD, "[0]", text)

        address = self._add(array.name, "const char *restrict ", f"(const char *)&{at_zero(segments[0])}")
        before, count = "", len(re.findall(_FIELD, "".join(segments)))
        for number, segment in enumerate(segments):
            if number:
                address = f"*(const char *const *)({address})"
                if member := re.sub(r"^(->|(\[0\])+\.?)", "", at_zero(segment)):
                    whole = at_zero(before + segment).removesuffix(member).removesuffix(".")
                    whole = f"*{whole.removesuffix('->')}" if whole.endswith("->") else whole
                    offset = f"__builtin_offsetof(__typeof__({whole}), {member})"
                    address += f" + {self._size(f'${array.name}_offset{number}', offset)}"
            for found in re.finditer(_FIELD, segment):
                if int(found[1]) == last and is_contiguous:
                    address += f" + ({{{last}}}) * {array.dtype.itemsize}"
                else:
                    stride = f"sizeof {at_zero(before + segment[: found.end()])}"
                    address += (
                        f" + ({{{found[1]}}}) * {self._size(f'${array.name}_stride{found[1]}', stride)}"
                    )
            before += segment
        if is_complex and count == last:  # the two parts have an axis of their own
            address += f" + ({{{last}}}) * {array.dtype.itemsize}"
        self._printer.rows[array.name] = Rows(f"(*({element} *)({address}))", is_contiguous)


def _without_headers(code: str) -> str:
    return re.sub(r"\b(malloc|calloc|realloc|free)\(", r"__builtin_\1(", code)


def _segments(spelling: Spelling) -> tuple[str, ...]:
    return (spelling,) if isinstance(spelling, str) else spelling
