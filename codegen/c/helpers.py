"""C's types, and helpers for the operators that C lacks or leaves undefined."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from polyopt.model.dtypes import DType
from polyopt.model.expr import Cast

_BUILT_IN_TYPES = {
    DType.BOOL: "_Bool",
    DType.INT8: "signed char",
    DType.INT16: "short",
    DType.INT32: "int",
    DType.INT64: "long long",
    DType.UINT8: "unsigned char",
    DType.UINT16: "unsigned short",
    DType.UINT32: "unsigned",
    DType.UINT64: "unsigned long long",
    DType.FLOAT32: "float",
    DType.FLOAT64: "double",
}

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
    "wrap": "a < 0 ? a + b : a",
    "pow": """{U} result = 1;
    for ({U} square = ({U})a; b > 0; b /= 2, square *= square)
        if (b % 2) result *= square;
    return ({T})result;""",
}
_FLOAT = {
    "muladd": "a * b + c",
    "minimum": "a <= b || a != a ? a : b",
    "maximum": "a >= b || a != a ? a : b",
    "mod": """{T} rest = fmod{f}(a, b);
    if (rest == 0) return copysign{f}(0, b);
    return b != 0 && (rest < 0) != (b < 0) ? rest + b : rest;""",
    "floordiv": """if (b == 0) return a / b;
    {T} rest = fmod{f}(a, b), quotient = (a - rest) / b;
    if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;
    if (quotient == 0) return copysign{f}(0, a / b);
    {T} whole = floor{f}(quotient);
    return quotient - whole > 0.5 ? whole + 1 : whole;""",
}
_HAS_FMA = "defined(__GNUC__) && (defined(__FP_FAST_FMA) || defined(__FMA__) || defined(__ARM_FEATURE_FMA))"
_INDEX_ONLY = frozenset({"min", "max", "wrap", "floor_div", "floor_mod"})


@dataclass(frozen=True)
class _Helper:
    name: str
    result: str
    operand: str
    body: str  # an expression of a and b, or statements

    @property
    def parameters(self) -> list[str]:
        return ["a", *(name for name in "bc" if re.search(rf"\b{name}\b", self.body))]

    def as_function(self) -> str:
        parameters = ", ".join(f"{self.operand} {name}" for name in self.parameters)
        head = f"static inline {self.result} {self.name}({parameters})"
        return f"{head}\n{{\n    {self.body}\n}}" if ";" in self.body else f"{head} {{ return {self.body}; }}"

    def as_macro(self) -> str:
        assert ";" not in self.body, f"C source has no operator that needs {self.name}"
        body = re.sub(r"\b([abc])\b", r"(\1)", self.body)
        return f"#define {self.name}({', '.join(self.parameters)}) ({body})"


class Helpers:
    """Collects the helpers that are used.

    Code that is `embedded` in someone else's function can neither include headers nor define functions, so
    it gets built-in types and macros.
    """

    def __init__(self, embedded: bool) -> None:
        self.embedded = embedded
        self._used: dict[str, _Helper] = {}

    def type_name(self, dtype: DType) -> str:
        if self.embedded or dtype.is_float:
            return _BUILT_IN_TYPES[dtype]
        return "bool" if dtype is DType.BOOL else f"{dtype}_t"

    def operator(self, name: str, dtype: DType) -> str:
        """The name of the helper that applies an operator to operands of this type."""
        template = (_ANY | (_FLOAT if dtype.is_float else _INTEGER))[name]
        bits = 8 * dtype.itemsize
        spelled = self.type_name(dtype)
        unsigned = self.type_name(DType.UINT64 if bits == 64 else DType.UINT32)
        body = template.format(T=spelled, U=unsigned, bits=bits, top=bits - 1, f=math_suffix(dtype))
        suffix = "" if dtype is DType.INT64 and name in _INDEX_ONLY else f"_{short_name(dtype)}"
        return self._use(_Helper(f"po_{name}{suffix}", spelled, spelled, body))

    def saturate(self, source: DType, dtype: DType) -> str:
        """The name of the helper that converts a float to an integer."""
        spelled = self.type_name(dtype)
        lowest, highest = int(dtype.lowest), int(dtype.highest)
        low, high = (f"{bound}.0{math_suffix(source)}" for bound in (lowest, highest + 1))
        least, most = integer_literal(lowest, dtype), integer_literal(highest, dtype)
        body = f"({spelled})(a >= {high} ? {most} : a > {low} ? ({spelled})a : a <= {low} ? {least} : 0)"
        name = f"po_{short_name(source)}_to_{short_name(dtype)}"
        return self._use(_Helper(name, spelled, self.type_name(source), body))

    def truncate(self, cast: Cast) -> str:
        """The name of the helper that converts a float to an integer as NumPy does."""
        source, signed = cast.value.dtype, cast.conversion_type
        spelled, limit = self.type_name(cast.dtype), f"{-signed.lowest}.0{math_suffix(source)}"
        lowest = integer_literal(int(signed.lowest), signed)
        body = f"({spelled})(a > -{limit} && a < {limit} ? ({self.type_name(signed)})a : {lowest})"
        if cast.dtype is DType.UINT64:
            body = f"a >= {limit} ? (a < 2 * {limit} ? ({spelled})a : 0) : {body}"
        name = f"po_{short_name(source)}_as_{short_name(cast.dtype)}"
        return self._use(_Helper(name, spelled, self.type_name(source), body))

    def definitions(self) -> list[str]:
        return [line for name in self.names for line in self._definition(self._used[name])]

    def _definition(self, helper: _Helper) -> list[str]:
        spell = _Helper.as_macro if self.embedded else _Helper.as_function
        if helper.body != _FLOAT["muladd"]:
            return [spell(helper)]
        fused = replace(helper, body=f"__builtin_fma{'f' * (helper.result == 'float')}(a, b, c)")
        return [f"#if {_HAS_FMA}", spell(fused), "#else", spell(helper), "#endif"]

    @property
    def names(self) -> list[str]:
        return sorted(self._used)

    def _use(self, helper: _Helper) -> str:
        self._used[helper.name] = helper
        return helper.name


def short_name(dtype: DType) -> str:
    return "bool" if dtype is DType.BOOL else f"{dtype.numpy.kind}{8 * dtype.itemsize}"


def math_suffix(dtype: DType) -> str:
    return "f" if dtype is DType.FLOAT32 else ""


def integer_literal(value: int, dtype: DType) -> str:
    if dtype.is_signed and dtype.itemsize >= 4 and value == dtype.lowest:
        return f"({value + 1} - 1)"  # C reads -2147483648 as the negation of a number that does not fit
    return f"{value}{ {DType.UINT32: 'u', DType.UINT64: 'ull'}.get(dtype, '') }"
