"""Types and functions for one vector register, which are defined from their names.

`po_min_f32x8` is `min` on registers of eight float32s. Each has a form in the extensions that gcc and clang
share. Where a compiler makes poor code of that, one of its builtins comes first.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from polyopt.codegen.c.helpers import Helpers
from polyopt.codegen.c.instruction_sets import LEAST_BYTES, SIGNED, UNSIGNED, InstructionSet, Kind
from polyopt.codegen.c.layout import broken, indented
from polyopt.model.dtypes import DType
from polyopt.model.expr import DIVISIONS
from polyopt.model.operators import OPERATORS

CLANG, GCC = "defined(__clang__)", "!defined(__clang__)"
_HAS_SHUFFLES = "__has_builtin(__builtin_shufflevector)"
_SHUFFLE = f"""#if {_HAS_SHUFFLES}
#define po_shuffle __builtin_shufflevector
#else
#define po_shuffle(a, b, ...) __builtin_shuffle(a, b, (__typeof__((a) < (b))){{__VA_ARGS__}})
#endif"""
_KIND = r"([fiu])(\d+)x(\d+)"
_DTYPES = {(dtype.kind, dtype.bits): dtype for dtype in DType if not dtype.is_half}
_ELEMENTS = {"c": "char", "i8": "signed char", "i16": "short", "i32": "int", "i64": "long long"}
_ELEMENTS |= {"u8": "unsigned char", "u16": "unsigned short", "u32": "unsigned", "u64": "unsigned long long"}
_ELEMENTS |= {"f32": "float", "f64": "double"}
_LETTERS = {1: "b", 2: "w", 4: "d", 8: "q"}
_SYMBOLS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_FLOAT_PREDICATES = {"lt": 17, "le": 18, "gt": 30, "ge": 29, "eq": 0, "ne": 4}
_INTEGER_PREDICATES = {"lt": 1, "le": 2, "gt": 6, "ge": 5, "eq": 0, "ne": 4}
DOTS = ("vpdpbusd", "vpdpwssd", "pmaddwd", "sdot", "udot")
_ROUNDINGS = {"rint": 8, "floor": 9, "ceil": 10, "trunc": 11}

# In a body, {K} is the register's kind, {V} its type and {T} an element's. {I} and {U} are integers as wide.
_FORMULAS = {
    "splat": "a - ({V}){{0}}",
    "min": "po_select_{K}(po_lt_{K}(b, a), b, a)",
    "max": "po_select_{K}(po_gt_{K}(b, a), b, a)",
}
_FLOAT_FORMULAS = {
    "abs": "({V})(({U})a & ~{sign})",
    "copysign": "({V})((({U})a & ~{sign}) | (({U})b & {sign}))",
    "round": "po_trunc_{K}(a + po_copysign_{K}(po_splat_{K}({below_half}), a))",
    "minimum": "po_select_{K}(po_ne_{K}(b, b), b, po_min_{K}(a, b))",
    "maximum": "po_select_{K}(po_ne_{K}(b, b), b, po_max_{K}(a, b))",
    "fmin": "po_select_{K}(po_ne_{K}(a, a), b, po_min_{K}(a, b))",
    "fmax": "po_select_{K}(po_ne_{K}(a, a), b, po_max_{K}(a, b))",
}
_INTEGER_FORMULAS = {
    "add": "({V})(({U})a + ({U})b)",
    "sub": "({V})(({U})a - ({U})b)",
    "mul": "({V})(({U})a * ({U})b)",
    "neg": "({V})-({U})a",
    "abs": "po_max_{K}(a, po_neg_{K}(a))",
    "shl": "po_select_{K}(po_le_{u}(({U})b, po_splat_{u}({top})), ({V})(({U})a << (({U})b & {top})), b ^ b)",
    "sar": "a >> ({V})po_min_{u}(({U})b, po_splat_{u}({top}))",
    "shr": "po_select_{K}(po_le_{K}(b, po_splat_{K}({top})), a >> (b & {top}), b ^ b)",
}

Form = tuple[str, str]  # a condition of the preprocessor, and a body: an expression, or statements


def element_type(dtype: DType) -> str:
    return _ELEMENTS[f"{dtype.kind}{dtype.bits}"]


def function(head: str, forms: Sequence[Form]) -> str:
    """The first form whose condition holds is used. One with none ends the list."""
    forms = forms[: [condition for condition, _ in forms].index("") + 1]
    if [condition for condition, _ in forms[:2]] == [CLANG, GCC]:
        forms = [forms[0], ("", forms[1][1])]
    lines: list[str] = []
    for number, (condition, body) in enumerate(forms):
        lines += [f"#{'el' * bool(number)}if {condition}" if condition else "#else"] * (len(forms) > 1)
        statements = body.split("\n") if body.endswith((";", "}")) and ";" in body else [f"return {body};"]
        lines += indented(part for statement in statements for part in broken(statement))
    if len(lines) == 1 and len(short := f"po_inline {head} {{ {lines[0].strip()} }}") <= 110:
        return short
    return "\n".join([f"po_inline {head}", "{", *lines, *["#endif"] * (len(forms) > 1), "}"])


def definition(name: str, isa: InstructionSet, scalars: Helpers) -> str | None:
    """Of the type or the function with this name, if it is one of these."""
    if name == "po_shuffle":
        return _SHUFFLE
    if found := re.fullmatch(r"po_mask(\d+)", name):
        return f"typedef {_ELEMENTS[f'u{found[1]}']} {name};"
    if found := re.fullmatch(r"po_([fiu]\d+|c)x(\d+)(u?)", name):
        size = int(found[2]) * int(found[1][1:] or 8) // 8
        loose = ", __aligned__(1), __may_alias__" * bool(found[3])
        return f"typedef {_ELEMENTS[found[1]]} {name} __attribute__((__vector_size__({size}){loose}));"
    if not (found := re.fullmatch(rf"po_([a-z_]+?\d*[a-z]?)((?:_{_KIND})+)", name)):
        return None
    kinds = [Kind(_DTYPES[k, int(bits)], int(lanes)) for k, bits, lanes in re.findall(_KIND, found[2])]
    if count := re.fullmatch(r"slide(\d+)", found[1]):
        vector, letter = f"po_{kinds[0]}", _LETTERS[kinds[0].dtype.itemsize]
        text = f"valign{letter} {{${count[1]}, %1, %2, %0|%0, %2, %1, {count[1]}}}"
        body = f'{vector} c;\n__asm__("{text}" : "=v"(c) : "v"(a), "v"(b));\nreturn c;'
        return function(f"{vector} {name}({vector} a, {vector} b)", [("", body)])
    writer = _Writer(name, kinds[0], isa, scalars)
    return (
        writer.between(found[1], kinds[1])
        if kinds[1:]
        else writer.memory(found[1]) or writer.operator(found[1])
    )


class _Writer:
    def __init__(self, name: str, kind: Kind, isa: InstructionSet, scalars: Helpers) -> None:
        self._name, self._kind, self._isa, self._scalars = name, kind, isa, scalars
        dtype = self._dtype = kind.dtype
        self._vector, self._mask = f"po_{kind}", isa.mask_type(kind)
        self._element = element_type(dtype)
        # How x86's builtins spell the elements and the width, and the type that they take.
        self._letters = (
            ("ps" if dtype.itemsize == 4 else "pd") if dtype.is_float else _LETTERS[dtype.itemsize]
        )
        self._width = "" if kind.bits == 128 else str(kind.bits)
        self._native = _native(kind)
        self._rounding = ", 4" * (kind.bits == 512 and dtype.is_float)  # the usual

    def _function(self, result: str, parameters: str, *forms: Form | None) -> str:
        return function(f"{result} {self._name}({parameters})", [form for form in forms if form])

    def _builtin(self, name: str, *operands: str, result: str | None = None) -> str:
        """`a`, `b` and `c` are converted to the type that it takes."""
        needs_cast = self._native != self._vector
        casts = (f"({self._native}){x}" if needs_cast and x in "abc" else x for x in operands)
        back = f"({self._vector})" * needs_cast if result is None else result
        return f"{back}__builtin_ia32_{name}({', '.join(casts)})"

    def _each_lane(self, statement: str, result: str = "a") -> str:
        loop = f"for (int k = 0; k < {self._kind.lanes}; k++) {statement};"
        return f"{loop}\nreturn {result};" if result else loop

    def _is_on(self) -> str:
        return "m >> k & 1" if self._isa.has_avx512 else "m[k]"

    def operator(self, name: str) -> str:
        vector, dtype, isa = self._vector, self._dtype, self._isa
        if name in _SYMBOLS:
            return self._function(self._mask, f"{vector} a, {vector} b", ("", self._comparison(name)))
        if name == "select":
            return self._function(vector, f"{self._mask} m, {vector} a, {vector} b", *self._select())
        if name in ("any", "bits"):
            result = "int" if name == "any" else "unsigned long long"
            return self._function(result, f"{vector} m", ("", self._lanes_on(name == "any")))
        if name == "compress":
            suffix = {"ps": "sf", "pd": "df", "d": "si", "q": "di"}[self._letters]
            body = self._builtin(
                f"compress{suffix}{self._kind.bits}_mask", "a", f"({self._native}){{0}}", "m"
            )
            return self._function(vector, f"{vector} a, {self._mask} m", ("", body))
        if name in DOTS:
            return self._function(vector, f"{vector} c, {vector} a, {vector} b", *self._dot(name))
        if name == "keep":  # in a register: gcc would load it again for each use
            kept = GCC, f'__asm__("" : "+{"v" if isa.has_avx512 else "x"}"(a));\nreturn a;'
            return self._function(vector, f"{vector} a", kept if isa.is_x86 else None, ("", "a"))
        if name == "stream":
            return self._function("void", f"void *p, {vector} a, long long is_wanted", ("", self._stream()))
        if name == "lookup":
            return self._function(vector, f"{vector} a, {vector} b, {vector} c", *self._lookup())
        if name == "pick":
            permuted = CLANG, self._builtin("permvarsf512", "a", "(po_i32x16)at")
            return self._function(
                vector, f"{vector} a, po_u32x16 at", permuted, ("", "__builtin_shuffle(a, at)")
            )
        row = OPERATORS.get(name)
        arity = row.arity if row else 2 if name in ("sar", "scale") else 1
        parameters = ", ".join(f"{self._element if name == 'splat' else vector} {x}" for x in "abc"[:arity])
        formula = (_FORMULAS | (_FLOAT_FORMULAS if dtype.is_float else _INTEGER_FORMULAS)).get(name)
        lanes = [f"{x}[k]" for x in "abc"[:arity]]
        if formula:
            generic = self._filled(formula)
        elif name == "scale":
            scale = f"scalef{self._letters}{self._kind.bits}_mask"
            generic = self._builtin(scale, "a", "b", "a", f"-1{self._rounding}")
        elif dtype.is_float:
            assert row, name
            generic = self._each_lane(f"a[k] = __builtin_{row.c[0]}{dtype.libm_suffix}({', '.join(lanes)})")
        elif name in DIVISIONS and not dtype.is_signed:
            generic = self._each_lane(f"a[k] {'/' if name.endswith('div') else '%'}= b[k] ? b[k] : 1")
        else:
            lanes[1:] = ["b[k] ? b[k] : 1"] if name in DIVISIONS else lanes[1:]
            generic = self._each_lane(f"a[k] = {self._scalars.operator(name, dtype)}({', '.join(lanes)})")
        own = self._on_x86(name) if isa.is_x86 else self._on_neon(name)
        return self._function(
            vector, parameters, self._in_clang(name), (GCC, own) if own else None, ("", generic)
        )

    def _stream(self) -> str:
        """Past the caches, if that is wanted and the address is aligned."""
        test = "is_wanted && (__UINTPTR_TYPE__)p % sizeof a == 0"
        streamed = f'__asm__("vmovntps {{%1, %0|%0, %1}}" : "=m"(*({self._vector}u *)p) : "v"(a))'
        return f"if ({test}) {streamed};\nelse po_store_{self._kind}(p, a);"

    def _lookup(self) -> list[Form]:
        """The lanes of a and b, end to end, that c names. AVX2 looks in a alone."""
        if self._kind.bits < 512:
            return [(CLANG, self._builtin("permvarsi256", *"ac")), ("", "__builtin_shuffle(a, c)")]
        letters = {"b": "qi", "w": "hi"}.get(self._letters, self._letters)
        return [(CLANG, self._builtin(f"vpermi2var{letters}512", *"acb")), ("", "__builtin_shuffle(a, b, c)")]

    def _dot(self, name: str) -> list[Form]:
        """Adds to each lane of c the products of the narrow integers in that lane of a and b."""
        bits = self._kind.bits
        if not self._isa.is_x86:
            return [("", f'__asm__("{name} %0.4s, %1.16b, %2.16b" : "+w"(c) : "w"(a), "w"(b));\nreturn c;')]
        if name != "pmaddwd":
            own = self._builtin(f"{name}_v{self._kind.lanes}si", *"cab")
            return [(CLANG, self._builtin(f"{name}{bits}", *"cab")), ("", own)]
        halves = [f"(po_{self._kind.of(DType.INT16)}){x}" for x in "ab"]
        plain = f"po_add_{self._kind}(c, {self._builtin(f'{name}{bits}', *halves)})"
        masked = f"po_add_{self._kind}(c, {self._builtin(f'{name}{bits}_mask', *halves, 'c', '-1')})"
        return [(GCC, masked), ("", plain)] if bits == 512 else [("", plain)]

    def _filled(self, formula: str) -> str:
        kind, dtype = self._kind, self._dtype
        unsigned, real = kind.of(UNSIGNED[dtype.itemsize]), dtype.numpy.type
        return formula.format(
            K=kind,
            V=self._vector,
            U=f"po_{unsigned}",
            u=unsigned,
            top=dtype.bits - 1,
            sign=f"(1u{'ll' * (dtype.bits == 64)} << {dtype.bits - 1})",
            below_half=f"{np.nextafter(real(0.5), real(0))!s}{dtype.libm_suffix}" if dtype.is_float else "",
        )

    def _in_clang(self, name: str) -> Form | None:
        if name == "fma" and self._isa.name != "SSE2":
            return CLANG, '_Pragma("clang fp contract(on)")\nreturn a * b + c;'
        if name == "sqrt" or name in _ROUNDINGS:
            builtin = f"__builtin_elementwise_{'roundeven' if name == 'rint' else name}"
            return f"__has_builtin({builtin})", f"{builtin}(a)"
        return None

    def _on_x86(self, name: str) -> str | None:
        """gcc's builtin."""
        isa, letters, is_wide = self._isa, self._letters, self._kind.bits == 512
        every = f"-1{self._rounding}"
        if not self._dtype.is_float:
            if name not in ("min", "max") or not isa.has_avx2 or (letters == "q" and not isa.has_avx512):
                return None
            stem = f"p{name}{'s' if self._dtype.is_signed else 'u'}{letters}{self._kind.bits}"
            is_masked = is_wide or letters == "q"
            return (
                self._builtin(f"{stem}_mask", "a", "b", "a", every)
                if is_masked
                else self._builtin(stem, *"ab")
            )
        if name in _ROUNDINGS and isa.has_avx2:
            if is_wide:
                return self._builtin(f"rndscale{letters}_mask", "a", str(_ROUNDINGS[name]), "a", every)
            return self._builtin(f"round{letters}{self._width}", "a", str(_ROUNDINGS[name]))
        if name == "fma" and isa.has_avx2:
            return self._builtin(
                f"vfmadd{letters}{self._width}{'_mask' * is_wide}", *"abc", *[every] * is_wide
            )
        if operands := {"min": "ba", "max": "ba", "sqrt": "a"}.get(name):
            stem = f"{name}{letters}{self._width}"
            return (
                self._builtin(f"{stem}_mask", *operands, "a", every)
                if is_wide
                else self._builtin(stem, *operands)
            )
        return None

    def _on_neon(self, name: str) -> str | None:
        mode = "v4sf" if self._dtype.itemsize == 4 else "v2df"
        operands = {"fma": "a, b, c", "sqrt": "a"}.get(name)
        return operands and f"__builtin_aarch64_{name}{mode}({operands})"

    def _comparison(self, name: str) -> str:
        if not self._isa.has_avx512:
            return f"({self._mask})(a {_SYMBOLS[name]} b)"
        predicate = (_FLOAT_PREDICATES if self._dtype.is_float else _INTEGER_PREDICATES)[name]
        builtin = f"{'u' * (self._dtype.kind == 'u')}cmp{self._letters}{self._kind.bits}_mask"
        return self._builtin(builtin, "a", "b", f"{predicate}, -1{self._rounding}", result="")

    def _select(self) -> list[Form]:
        suffix, mask = f"{self._letters}_{self._kind.bits}", self._mask
        if self._isa.has_avx512:
            return [
                (CLANG, self._builtin(f"select{suffix}", *"mab")),
                ("", self._builtin(f"blendm{suffix}_mask", *"bam")),
            ]
        generic = "", f"({self._vector})((m & ({mask})a) | (~m & ({mask})b))"
        if not self._isa.has_avx2:
            return [generic]
        like = self._kind if self._dtype.is_float else self._kind.of(DType.INT8)
        name = f"blendv{self._letters}{self._width}" if self._dtype.is_float else f"pblendvb{self._kind.bits}"
        operands = ", ".join(f"({_native(like)}){x}" for x in "bam")
        return [(GCC, f"({self._vector})__builtin_ia32_{name}({operands})"), generic]

    def _lanes_on(self, is_any: bool) -> str:
        """Of a mask that is a vector: whether some lane is on, or a bit for each."""
        kind, size = self._kind, self._dtype.itemsize
        if self._isa.is_x86 and (size != 2 or is_any):
            like = kind.of({4: DType.FLOAT32, 8: DType.FLOAT64}.get(size, DType.INT8))
            name = f"movmskp{'s' if size == 4 else 'd'}{self._width}" if size > 2 else f"pmovmskb{kind.bits}"
            return f"(unsigned)__builtin_ia32_{name}(({_native(like)})m){' != 0' * is_any}"
        if is_any:
            return "(((po_u64x2)m)[0] | ((po_u64x2)m)[1]) != 0"
        return "unsigned long long bits = 0;\n" + self._each_lane("bits |= (m[k] & 1ull) << k", "bits")

    def memory(self, name: str) -> str | None:
        """A number after the name counts the lanes that are used, where those are not all."""
        found = re.fullmatch(r"(load|store|gather|scatter)(|_if|_every|_every_if)(\d*)", name)
        if not found:
            return None
        verb, how, count = found[1], found[2], int(found[3] or self._kind.lanes)
        vector, element, reads = self._vector, self._element, verb in ("load", "gather")
        parameters = [f"{'const ' * reads}void *p", *["long long step"] * ("every" in how)]
        parameters += [f"{self._mask} m"] * ("if" in how) + [f"{vector} a"] * (not reads)
        typed = f"(({'const ' * reads}{element} *)p)"
        stride = " * step" * ("every" in how)
        if "if" in how:
            moved = f"a[k] = {typed}[k{stride}]" if reads else f"{typed}[k{stride}] = a[k]"
            body = self._each_lane(f"if ({self._is_on()}) {moved}", "a" * reads)
            body = (not stride and self._masked(reads)) or f"{vector} a = {{0}};\n" * reads + body
        elif not how and count == self._kind.lanes:
            body = f"*(const {vector}u *)p" if reads else f"*({vector}u *)p = a;"
        elif not how and (size := count * self._dtype.itemsize) in UNSIGNED:
            word, words = element_type(UNSIGNED[size]), self._kind.of(UNSIGNED[max(size, 4)])
            if reads:
                body = f"{word} w;\n__builtin_memcpy(&w, p, sizeof w);\nreturn ({vector})(po_{words}){{w}};"
            else:
                body = f"const {word} w = ((po_{words})a)[0];\n__builtin_memcpy(p, &w, sizeof w);"
        else:
            places = [f"q[{k}{stride * bool(k)}]" for k in range(count)]
            stores = "\n".join(f"{place} = a[{k}];" for k, place in enumerate(places))
            body = f"return ({vector}){{{', '.join(places)}}};" if reads else stores
            body = f"{'const ' * reads}{element} *q = p;\n{body}"
        is_exact = how == "_if" and self._isa.has_avx512
        own = (GCC, self._masked_move(reads)) if is_exact else None
        return self._function(vector if reads else "void", ", ".join(parameters), own, ("", body))

    def _masked_move(self, reads: bool) -> str:
        """gcc would fold its builtin into instructions that fault in the lanes that are off."""
        name = f"vmovu{self._letters}" if self._dtype.is_float else f"vmovdqu{self._dtype.bits}"
        target = "%0%{%2%}" + "%{z%}" * reads
        move = f'__asm__("{name} {{%1, {target}|{target}, %1}}"\n    : '
        if reads:
            return (
                f'{self._vector} a;\n{move}"=v"(a) : "m"(*(const {self._vector}u *)p), "Yk"(m));\nreturn a;'
            )
        return f'{move}"+m"(*({self._vector}u *)p) : "v"(a), "Yk"(m));'

    def _masked(self, reads: bool) -> str | None:
        letters, bits, verb = self._letters, self._kind.bits, "load" if reads else "store"
        if self._isa.has_avx512:
            stem = {"b": "dquqi", "w": "dquhi", "d": "dqusi", "q": "dqudi"}.get(letters, f"u{letters}")
            name, operands = (
                f"{verb}{stem}{bits}_mask",
                ["p", f"({self._native}){{0}}" if reads else "a", "m"],
            )
        elif self._isa.has_avx2 and self._dtype.itemsize >= 4:
            name, operands = f"mask{verb}{letters}{self._width}", ["p", "m", *["a"] * (not reads)]
        else:
            return None
        return self._builtin(name, *operands) if reads else f"{self._builtin(name, *operands, result='')};"

    def between(self, name: str, other: Kind) -> str:
        """A function that gives this kind of register, and takes another."""
        kind, vector, source = self._kind, self._vector, f"po_{other}"
        if name == "join":
            shuffled = f"__builtin_shufflevector(a, b, {_numbers(0, kind.lanes)})"
            generic = f"(union {{ {source} from[2]; {vector} to; }}){{{{a, b}}}}.to"
            return self._function(vector, f"{source} a, {source} b", (_HAS_SHUFFLES, shuffled), ("", generic))
        if name.startswith("part"):
            number = int(name.removeprefix("part"))
            shuffled = f"__builtin_shufflevector(a, a, {_numbers(number * kind.lanes, kind.lanes)})"
            generic = (
                f"(union {{ {source} from; {vector} to[{other.lanes // kind.lanes}]; }}){{a}}.to[{number}]"
            )
            return self._function(vector, f"{source} a", (_HAS_SHUFFLES, shuffled), ("", generic))
        if name.startswith("gather"):
            return self._gather(int(name.removeprefix("gather")), other.dtype)
        if name == "half":
            return self._function(vector, f"{source} a", ("", self._half(other)))
        assert name == "convert", name
        lanes = min(kind.lanes, other.lanes)
        low, result = Kind(other.dtype, lanes), Kind(kind.dtype, lanes)
        value = (
            f"__builtin_convertvector({'a' if low == other else f'po_part0_{low}_{other}(a)'}, po_{result})"
        )
        while result != kind:
            wider = Kind(kind.dtype, 2 * result.lanes)
            value, result = f"po_join_{wider}_{result}({value}, (po_{result}){{0}})", wider
        own = self._conversion(other) if self._isa.has_avx2 else None
        return self._function(vector, f"{source} a", (GCC, own) if own else None, ("", value))

    def _gather(self, count: int, index: DType) -> str:
        """The subscripts are loaded one by one, which beats taking a register apart, and most gathers."""
        elements = ", ".join(f"q[at[{k}]]" for k in range(count))
        body = f"const {self._element} *q = p;\nreturn ({self._vector}){{{elements}}};"
        return self._function(
            self._vector, f"const void *p, const volatile {self._scalars.type_name(index)} *at", ("", body)
        )

    def _half(self, other: Kind) -> str:
        is_wide = max(self._kind.bits, other.bits) == 512
        if self._dtype.is_float:
            rest = f", ({self._vector}){{0}}, -1, 4" * is_wide
            return f"__builtin_ia32_vcvtph2ps{self._width}{'_mask' * is_wide}(({_native(other)})a{rest})"
        width, rest = "" if other.bits == 128 else other.bits, f", ({self._native}){{0}}, -1" * is_wide
        return f"({self._vector})__builtin_ia32_vcvtps2ph{width}{'_mask' * is_wide}(a, 0{rest})"

    def _conversion(self, other: Kind) -> str | None:
        """gcc's builtin. Its own conversions go by halves of registers, or through memory."""
        source, dtype, bits = other.dtype, self._dtype, max(self._kind.bits, other.bits)
        is_masked, rest = bits == 512, ""
        if source.is_integer and dtype.is_integer:
            letters = f"{_LETTERS[source.itemsize]}{self._letters}{bits}"
            if source.itemsize < dtype.itemsize:
                name = f"pmov{'s' if source.is_signed else 'z'}x{letters}"
            elif self._isa.has_avx512:
                name, is_masked = f"pmov{letters}", True
            else:
                return self._packed(other)
        else:
            names = {DType.FLOAT32: "ps", DType.FLOAT64: "pd", DType.INT32: "dq"}
            if source not in names or dtype not in names or source.itemsize == dtype.itemsize:
                return None
            name = f"cvt{'t' * dtype.is_integer}{names[source]}2{names[dtype]}{bits if bits > 128 else ''}"
            rest = ", 4" * source.is_float
        rest = f", ({self._native}){{0}}, -1{rest}" * is_masked
        return f"({self._vector})__builtin_ia32_{name}{'_mask' * is_masked}(({_native(other)})a{rest})"

    def _packed(self, other: Kind) -> str:
        """The low part of each element, by one shuffle."""
        pieces, ratio = other.of(self._dtype), other.dtype.itemsize // self._dtype.itemsize
        chosen = ", ".join(str(lane * ratio % pieces.lanes) for lane in range(pieces.lanes))
        packed = f"po_shuffle((po_{pieces})a, (po_{pieces})a, {chosen})"
        return packed if other.bits == 8 * LEAST_BYTES else f"po_part0_{self._kind}_{pieces}({packed})"


def _native(kind: Kind) -> str:
    if kind.dtype.is_float:
        return f"po_{kind}"
    return f"po_cx{kind.lanes}" if kind.dtype.itemsize == 1 else f"po_{kind.of(SIGNED[kind.dtype.itemsize])}"


def _numbers(first: int, count: int) -> str:
    return ", ".join(map(str, range(first, first + count)))
