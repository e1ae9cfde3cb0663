"""The file scope of emitted C: pragmas, helpers, and the two versions of each function.

One version is plain C99 with OpenMP's pragmas. The other is the IR that LLVM gets, in the vector extensions
of gcc and clang, and runs if the compiler and the CPU are fit for it.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.c.expressions import ExpressionPrinter
from polyopt.codegen.c.faults import Status
from polyopt.codegen.c.helpers import Helpers
from polyopt.codegen.c.instruction_sets import InstructionSet
from polyopt.codegen.c.layout import broken, declarator, indented, words
from polyopt.codegen.c.library import Library
from polyopt.codegen.c.statements import BodyWriter
from polyopt.codegen.c.storage import BLOCKS
from polyopt.codegen.c.vector_statements import VectorWriter
from polyopt.codegen.lower import portable_ir
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Op, walk
from polyopt.model.linear import constant_value
from polyopt.model.program import Array
from polyopt.target import Target

_KNOWS_PRECISE = "__clang_major__ >= 12 && (defined(__x86_64__) || defined(__aarch64__))"
_PRECISE = f"""/* Tests for NaN, compensated sums and range reductions need IEEE arithmetic. */
#if defined(__clang__) && {_KNOWS_PRECISE}
#pragma float_control(precise, on, push)
#elif defined(__GNUC__) && !defined(__clang__)
#pragma GCC push_options
#pragma GCC optimize("no-fast-math", "no-math-errno", "no-trapping-math")
#endif"""
_END_PRECISE = f"""#if defined(__clang__) && {_KNOWS_PRECISE}
#pragma float_control(pop)
#elif defined(__GNUC__) && !defined(__clang__)
#pragma GCC pop_options
#endif"""
_NO_CONTRACTION = """/* No fused multiply-add: every operation rounds as it does in the source. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
#else
#pragma STDC FP_CONTRACT OFF
#endif"""
# gcc would not inline them into a function with other options.
_ALWAYS_INLINE = """#ifdef __GNUC__
#define po_helper static inline __attribute__((__always_inline__))
#else
#define po_helper static inline
#endif"""
IS_FINITE_ONLY = "defined(__clang__) && __FINITE_MATH_ONLY__"
_INFINITY = re.compile(r"__builtin_inf(f?)\(\)|(?<=[(-])1\.0(f?) / 0\.0f?|(\(double\)-?)?\bINFINITY\b")
_INFINITIES = f"""/* With -ffinite-math-only, clang lets no infinity pass to or from a function. */
#if {IS_FINITE_ONLY}
#define po_infinity __DBL_MAX__
#define po_infinityf __FLT_MAX__
#elif defined(__GNUC__)
#define po_infinity __builtin_inf()
#define po_infinityf __builtin_inff()
#else
#define po_infinity (1e300 * 1e300)
#define po_infinityf (1e30f * 1e30f)
#endif"""
# Without OpenMP its pragmas are unknown, and clang says so where it does not vectorise an `omp simd`.
_HARMLESS = "pragmas unknown-warning-option unknown-pragmas unused-function pass-failed"
_QUIET = "pedantic psabi unused uninitialized maybe-uninitialized array-bounds"
_QUIET += " unused-variable unused-but-set-variable unused-parameter stringop-overflow shadow"
_QUIET += " self-assign type-limits"
_VECTORS = """#ifdef po_has_vectors
#define po_inline static inline __attribute__((__always_inline__)) po_target
#define po_function static __attribute__((__noinline__, __flatten__)) po_target
#pragma GCC diagnostic push
{quiet}
#if defined(__clang__)
#pragma float_control(push)
#pragma clang fp contract(off)
#else
#pragma GCC push_options
#pragma GCC optimize("fp-contract=off", "no-tree-loop-distribute-patterns")
#endif

{code}

#if defined(__clang__)
#pragma float_control(pop)
#else
#pragma GCC pop_options
#endif
#pragma GCC diagnostic pop
#endif"""


class Unit:
    def __init__(self, target: Target | None, is_embedded: bool, taken: Collection[str] = ()) -> None:
        self.helpers = Helpers(is_embedded, taken)
        self.declarations: list[str] = []
        self._target = target
        self._library = target and Library(InstructionSet.of(target), self.helpers)
        self._plain: dict[str, str] = {}
        self._vector: dict[str, str] = {}
        self._is_strict = False

    def add(self, name: str, text: str, strict_fp: bool) -> None:
        self._plain[name] = text
        self._is_strict |= strict_fp

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self._plain.pop(name, None)
            self._vector.pop(name, None)

    def vector_functions(self, name: str) -> str:
        return self._vector.get(name, "")

    def plain_text(self) -> str:
        """What any compiler is given of the functions and their helpers."""
        functions = "\n".join(self._plain.values())
        return "\n".join([*self.helpers.definitions(functions), functions])

    def vector_version(
        self,
        name: str,
        function: ir.Function,
        plain: ExpressionPrinter,
        parameters: Mapping[str, str],
        derived: Mapping[str, str],
    ) -> list[str]:
        """Adds it, for plain IR, if it gains something. Gives the lines that hand a call over to it."""
        if not (self._target and self._library) or function.program.has_opaque_statements:
            return []
        arrays = {name: _with_strides_of_c(array) for name, array in function.program.arrays.items()}
        function = replace(function, program=replace(function.program, arrays=arrays))
        function = portable_ir(function, self._library.isa.backend(self._target, self.helpers.embedded))
        is_needed = _needs_extensions(function.body)
        return self.add_vectors(name, function, plain, parameters, derived) if is_needed else []

    def add_vectors(
        self,
        name: str,
        function: ir.Function,
        plain: ExpressionPrinter,
        parameters: Mapping[str, str],
        derived: Mapping[str, str],
    ) -> list[str]:
        """The same for legal machine IR."""
        assert self._library
        printer = ExpressionPrinter(function.arrays, plain.names.copy(), self.helpers, is_machine=True)
        printer.pointers, printer.given_strides, printer.rows = (
            plain.pointers,
            plain.given_strides,
            plain.rows,
        )
        sizes = (printer.names[size] for size in (ir.THREADS.name, *derived))
        visible = {**parameters, **{size: f"{self.helpers.type_name(INDEX)} {size}" for size in sizes}}
        writer = VectorWriter(name, function, printer, self._library, visible)
        lines = function_body(writer, printer)
        used = words([*lines, *used_constants(derived, printer, lines)])
        passed = [identifier for identifier in parameters if identifier in used]
        head = declarator(f"po_function int {name}_vectors", (parameters[each] for each in passed))
        self._vector[name] = "\n\n".join([*writer.tasks, definition(head, lines, printer, derived)])
        call = f"if (po_has_vectors()) return {name}_vectors({', '.join(passed)});"
        return ["#ifdef po_has_vectors", *broken(call), "#endif"]

    def text(self, callers: str = "") -> str:
        """`callers` is the code elsewhere that uses helpers."""
        vectors = self._vector_text()
        code = "\n".join([*self._plain.values(), vectors, callers])
        helpers = "\n".join(self.helpers.definitions(code))
        if vectors and helpers:
            helpers = f"{_ALWAYS_INLINE}\n{helpers.replace('static inline ', 'po_helper ')}"
        statuses = ", ".join(
            f"{each.identifier} = {each.value}" for each in Status if each.identifier in code
        )
        quiet = [f'#pragma GCC diagnostic ignored "-W{name}"' for name in _HARMLESS.split()]
        is_precise = vectors or self._is_strict or re.search(r"\b(float|double)\b", code)
        parts = [
            "\n".join(thread_queries(self.helpers.embedded)) if "po_thread" in code else "",
            *self.declarations,
            "\n".join(["#ifdef __GNUC__", "#pragma GCC diagnostic push", *quiet, "#endif"]),
            _PRECISE if is_precise else "",
            _NO_CONTRACTION if self._is_strict else "",
            f"enum {{ {statuses} }};" if statuses else "",
            BLOCKS if "po_block" in code else "",
            helpers,
            vectors,
            *self._plain.values(),
            _END_PRECISE if is_precise else "",
            "#ifdef __GNUC__\n#pragma GCC diagnostic pop\n#endif",
        ]
        text, count = _INFINITY.subn(_named_infinity, "\n\n".join(part.strip() for part in parts if part))
        return f"{_INFINITIES}\n\n{text}" if count else text

    def _vector_text(self) -> str:
        if not (self._library and self._vector):
            return ""
        functions = "\n\n".join(self._vector.values())
        helpers = self._library.definitions(functions)
        spaced = "\n".join(f"\n{text}\n" if "\n" in text else text for text in helpers).replace(
            "\n\n\n", "\n\n"
        )
        in_clang = re.sub(r"#(el)?if !defined\(__clang__\).*?#e", "", spaced, flags=re.DOTALL)
        in_clang = re.sub(r"(#if defined\(__clang__\)[^#]*)#else[^#]*", r"\1", in_clang)
        isa = self._library.isa
        quiet = "\n".join(f'#pragma GCC diagnostic ignored "-W{name}"' for name in _QUIET.split())
        return "\n".join(
            [
                f"/* The loops in {isa.name}. Define POLYOPT_PLAIN to leave them out. */",
                *isa.opening(
                    sorted(set(re.findall(r"__builtin_ia32_\w+", in_clang))),
                    bool(re.search("po_(vpdp|[su]dot)", spaced)),
                    bool(re.search("po_shuffle_bytes|po_lookup_u8", spaced)),
                ),
                "",
                _VECTORS.format(quiet=quiet, code=f"{spaced.strip()}\n\n{functions}".strip()),
            ]
        )


def _named_infinity(found: re.Match[str]) -> str:
    is_single = found[1] or found[2] or found[0] == "INFINITY"
    return f"{'-' * ('-' in found[0])}po_infinity{'f' * bool(is_single)}"


def _needs_extensions(block: ir.Block) -> bool:
    """Or else the plain version is as quick."""
    own = ir.Register | ir.Inline | ir.Blend | ir.Table
    has_own_values = any(
        node.lanes > 1
        or isinstance(node, own)
        or (isinstance(node, Op) and node.name in ir.MACHINE_OPERATORS)
        for node in walk(*ir.expressions(block))
    )
    return has_own_values or any(
        ir.is_parallel(node)
        or isinstance(node, ir.Call | ir.Prefetch)
        or (isinstance(node, ir.If) and node.hint is not ir.Hint.NONE)
        for node in ir.nodes(block)
    )


def _with_strides_of_c(array: Array) -> Array:
    """A schedule may know the strides of the NumPy array that it was made for."""
    dense = [constant_value(extent) or 0 for extent in array.shape[1:]]
    for axis in reversed(range(len(dense) - 1)):
        dense[axis] *= dense[axis + 1]
    is_right = all(step in (0, own) for step, own in zip(array.strides, [*dense, 1], strict=False))
    return array if is_right or array.offset is not None else replace(array, strides=())


def thread_queries(is_embedded: bool) -> list[str]:
    """Defines `po_threads()` and `po_thread()`."""
    own = "extern int omp_get_max_threads(void), omp_get_thread_num(void);"
    declaration = own if is_embedded else "#include <omp.h>"
    openmp = "#define po_threads() omp_get_max_threads()", "#define po_thread() omp_get_thread_num()"
    serial = "#define po_threads() 1", "#define po_thread() 0"
    return ["#ifdef _OPENMP", declaration, *openmp, "#else", *serial, "#endif"]


def used_constants(values: Mapping[str, str], printer: ExpressionPrinter, code: Iterable[str]) -> list[str]:
    """Declares the integers that the code mentions. A value may mention earlier ones."""
    used, spelled = words(code), printer.helpers.type_name(INDEX)
    lines: list[str] = []
    for name, value in reversed([*values.items()]):
        if printer.names[name] in used:
            lines.insert(0, f"const {spelled} {printer.names[name]} = {value};")
            used |= words([value])
    return lines


def definition(
    head: str,
    lines: list[str],
    printer: ExpressionPrinter,
    derived: Mapping[str, str],
    opening: Iterable[str] = (),
) -> str:
    """`opening` comes before the first call of OpenMP's, which may take a millisecond."""
    constants = used_constants({ir.THREADS.name: "po_threads()", **derived}, printer, lines)
    return "\n".join([head, "{", *indented([*opening, *constants, *lines]), "}"])


def function_body(writer: BodyWriter, printer: ExpressionPrinter) -> list[str]:
    """The statements, between the allocation and the release of their temporaries. It returns a status."""
    statements, buffers = writer.write(), writer.buffers
    if not (buffers or writer.faults):
        return [*statements, "return 0;"]
    status, done = printer.names["$status"], printer.names["$done"]
    lines = [f"int {status} = 0;", *(line for each in buffers for line in broken(each.declaration(printer)))]
    if buffers:
        missing = " || ".join(f"!{buffer.identifier}" for buffer in buffers)
        failed = [f"{status} = {Status.OUT_OF_MEMORY.identifier};", f"goto {done};"]
        lines += [*broken(f"if ({missing}) {{"), *indented(failed), "}"]
    releases = (line for buffer in buffers for line in buffer.release(printer))
    return [*lines, "", *statements, "", f"{done}:", *releases, f"return {status};"]
