"""C's types, and helpers for the operators that C lacks or leaves undefined."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from polyopt.model.dtypes import DType
from polyopt.model.expr import Cast

_BUILT_IN_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}

# In a body, {T} is the operands' type and {U} an unsigned type that holds it and is not promoted to int.
_ANY = {
    "min": "b < a ? b : a",
    "max": "b > a ? b : a",
}
_INTEGER = {
    "add": "({T})(({U})a + ({U})b)",
    "sub": "({T})(({U})a - ({U})b)",
    "mul": "({T})(({U})a * ({U})b)",
    "neg": "({T})-({U})a",
    "abs": "({T})(a < 0 ? -({U})a : ({U})a)",
    "shl": "({T})(({U})b < {bits} ? ({U})a << (b & {top}) : 0)",
    "shr": "({T})(({U})b < {bits} ? ({T})a >> (b & {top}) : a < 0 ? -1 : 0)",
    "truncdiv": "({T})(b == -1 ? -({U})a : ({U})(a / b))",
    "truncmod": "({T})(b == -1 ? 0 : a % b)",
    "floordiv": "({T})(b == -1 ? -({U})a : ({U})(a / b - (a % b != 0 && (a < 0) != (b < 0))))",
    "mod": "({T})(b == -1 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0))",
    "floor_div": "a / b - (a % b < 0)",  # these two are for b > 0
    "floor_mod": "a % b + (a % b < 0 ? b : 0)",
    "nonzero": "a ? a : 1",
    "blend": "({T})(c ^ ((b ^ c) & -({T})a))",
    "popcount": "({T})__builtin_popcountll({zero_extended})",
    "significant_bits": "({T})(a ? 64 - __builtin_clzll({zero_extended}) : 0)",
    **{f"{name}_overflows": f"__builtin_{name}_overflow(a, b, &a)" for name in ("add", "sub", "mul")},
    "pow": """{U} result = 1;
    for ({U} square = ({U})a; b > 0; b /= 2, square *= square)
        if (b % 2) result *= square;
    return ({T})result;""",
}
_FLOAT = {
    "muladd": "a * b + c",
    "minimum": "a <= b || a != a ? a : b",
    "maximum": "a >= b || a != a ? a : b",
    "fmin": "b < a || a != a ? b : a",
    "fmax": "b > a || a != a ? b : a",
}
_HAS_FMA = "defined(__GNUC__) && (defined(__FP_FAST_FMA) || defined(__FMA__) || defined(__ARM_FEATURE_FMA))"
_INDEX_ONLY = frozenset({"min", "max", "wrap", "floor_div", "floor_mod"})


@dataclass(frozen=True)
class _Helper:
    result: str
    parameters: tuple[tuple[str, str], ...]  # names, which are single letters, and types
    body: str  # an expression, or statements on lines of their own

    def as_function(self, name: str) -> str:
        head = f"static inline {self.result} {name}({', '.join(f'{t} {p}' for p, t in self.parameters)})"
        return (
            f"{head}\n{{\n    {self.body}\n}}" if "\n" in self.body else f"{head} {{ return {self.body}; }}"
        )

    def as_macro(self, name: str) -> str:
        assert "\n" not in self.body, f"C source has no operator that needs {name}"
        body = re.sub(r"\b([a-d])\b", r"(\1)", self.body)
        return f"#define {name}({', '.join(p for p, _ in self.parameters)}) (({self.result})({body}))"


class Helpers:
    """Collects the helpers that are used.

    Code that is `embedded` in someone else's file can include no header, so it gets built-in types. Code
    that can define no function gets helpers `as_macros`.
    """

    def __init__(self, embedded: bool, taken: Collection[str] = (), as_macros: bool = False) -> None:
        self.as_macros = as_macros
        self._taken = taken
        self.embedded = embedded
        self.tables: dict[tuple[int, ...], str] = {}
        self._used: dict[str, _Helper] = {}

    def type_name(self, dtype: DType) -> str:
        if self.embedded and (dtype.is_integer or dtype.is_half):
            sign = "unsigned " if not dtype.is_signed else "signed " if dtype.bits == 8 else ""
            return (sign + _BUILT_IN_INTEGERS[dtype.bits]).replace("unsigned int", "unsigned")
        return "bool" if dtype is DType.BOOL and not self.embedded else dtype.c_name

    def operator(self, name: str, dtype: DType) -> str:
        """The name of the helper that applies an operator to operands of this type."""
        template = (_ANY | (_FLOAT if dtype.is_float else _INTEGER))[name]
        bits, spelled = dtype.bits, self.type_name(dtype)
        unsigned = self.type_name(DType.UINT64 if bits == 64 else DType.UINT32)
        extended = f"({unsigned})a & {(1 << bits) - 1:#x}u"
        body = template.format(T=spelled, U=unsigned, bits=bits, top=bits - 1, zero_extended=extended)
        operands = tuple((p, spelled) for p in "abc" if re.search(rf"\b{p}\b", body))
        return self._use(_helper_name(name, dtype), _Helper(spelled, operands, body))

    def define(
        self, name: str, operands: list[tuple[str, DType]], dtype: DType, steps: list[str], result: str
    ) -> str:
        """The name of a helper that runs `steps` and then gives `result`."""
        spelled = self.type_name(dtype)
        body = "\n    ".join([*steps, f"return {result};"]) if steps else result
        helper = _Helper(spelled, tuple((p, self.type_name(kind)) for p, kind in operands), body)
        return self._use(_helper_name(name, operands[0][1]), helper)

    def table(self, entries: tuple[int, ...]) -> str:
        """The name of constant int64s."""
        return self.tables.setdefault(entries, f"po_table{len(self.tables)}")

    def saturate(self, source: DType, dtype: DType) -> str:
        """The name of the helper that converts a float to an integer."""
        spelled = self.type_name(dtype)
        lowest, highest = int(dtype.lowest), int(dtype.highest)
        low, high = (f"{bound}.0{source.libm_suffix}" for bound in (lowest, highest + 1))
        least, most = integer_literal(lowest, dtype), integer_literal(highest, dtype)
        body = f"({spelled})(a >= {high} ? {most} : a > {low} ? ({spelled})a : a <= {low} ? {least} : 0)"
        name = f"po_{short_name(source)}_to_{short_name(dtype)}"
        return self._use(name, _Helper(spelled, (("a", self.type_name(source)),), body))

    def truncate(self, cast: Cast) -> str:
        """The name of the helper that converts a float to an integer as NumPy does."""
        source, signed = cast.value.dtype, cast.conversion_type
        spelled, limit = self.type_name(cast.dtype), f"{-signed.lowest}.0{source.libm_suffix}"
        lowest = integer_literal(int(signed.lowest), signed)
        body = f"({spelled})(a > -{limit} && a < {limit} ? ({self.type_name(signed)})a : {lowest})"
        if cast.dtype is DType.UINT64:
            body = f"a >= {limit} ? (a < 2 * {limit} ? ({spelled})a : 0) : {body}"
        name = f"po_{short_name(source)}_as_{short_name(cast.dtype)}"
        return self._use(name, _Helper(spelled, (("a", self.type_name(source)),), body))

    def definitions(self, code: str) -> list[str]:
        """Of those that the code needs. The order of first use puts a helper after those that it calls."""
        needed, lines = set(re.findall(r"po_\w+", code)), list[str]()
        for name, helper in reversed(self._used.items()):
            if name in needed:
                lines[:0] = self._definition(name, helper)
                needed.update(re.findall(r"po_\w+", helper.body))
        return lines

    def _definition(self, name: str, helper: _Helper) -> list[str]:
        spell = _Helper.as_macro if self.as_macros else _Helper.as_function
        if not name.startswith("po_muladd_"):
            return [spell(helper, name)]
        fused = replace(helper, body=f"__builtin_fma{'f' * (helper.result == 'float')}(a, b, c)")
        return [f"#if {_HAS_FMA}", spell(fused, name), "#else", spell(helper, name), "#endif"]

    def _use(self, name: str, helper: _Helper) -> str:
        while name in self._taken or self._used.setdefault(name, helper) != helper:
            name += "_"
        return name


def _helper_name(operator: str, dtype: DType) -> str:
    return f"po_{operator}" + (
        "" if dtype is DType.INT64 and operator in _INDEX_ONLY else f"_{short_name(dtype)}"
    )


def short_name(dtype: DType) -> str:
    return {DType.BOOL: "bool", DType.BFLOAT16: "bf16"}.get(dtype, f"{dtype.kind}{dtype.bits}")


def integer_literal(value: int, dtype: DType) -> str:
    if dtype.is_signed and dtype.itemsize >= 4 and value == dtype.lowest:
        return f"({value + 1} - 1)"  # C reads -2147483648 as the negation of a number that does not fit
    return f"{value}{ {DType.UINT32: 'u', DType.UINT64: 'ull'}.get(dtype, '') }"
