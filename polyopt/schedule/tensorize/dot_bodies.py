"""The dot-product instructions as functions of LLVM and of C, with the signature that `tensorize` calls.

Each tests for dense operands, and otherwise goes an element at a time. The test folds away wherever the
strides are constants.
"""

from __future__ import annotations

from polyopt.model.dtypes import DType
from polyopt.schedule.tensorize.dot_instructions import Dot


def llvm_body(dot: Dot) -> str:
    sums, kind = f"<{dot.lanes} x i32>", f"<{dot.lanes * dot.terms} x i{32 // dot.terms}>"
    first, second = (f"{kind} %{name}" for name in _order(dot))
    function = f"@llvm.{dot.instruction.function}"
    if dot.instruction.mnemonic == "pmaddwd":
        declared = f"{kind}, {kind}"
        update = f"%pairs = call {sums} {function}({first}, {second})\n  %new = add {sums} %old, %pairs"
    else:
        declared = f"{sums}, {kind}, {kind}"
        update = f"%new = call {sums} {function}({sums} %old, {first}, {second})"
    return _LLVM.format(
        name=dot.name,
        declaration=f"{sums} {function}({declared})",
        b_strides="i64 %b_j, i64 %b_k" if dot.broadcasts else "i64 %b_k",
        a_step=f"mul i64 %a_k, {0 if dot.broadcasts else dot.terms}",
        b_step="add i64 %b_j, 0" if dot.broadcasts else f"mul i64 %b_k, {dot.terms}",
        terms=dot.terms,
        count=dot.lanes * dot.terms,
        sums=sums,
        load_a=_loaded(dot, "a", dot.dtypes[0]),
        load_b=_loaded(dot, "b", dot.dtypes[1]),
        update=update,
        item_a=_item("a", dot.dtypes[0]),
        item_b=_item("b", dot.dtypes[1]),
    )


def _order(dot: Dot) -> str:
    """The operands as the instruction takes them."""
    wanted = dot.instruction.operands
    return "ba" if dot.dtypes == wanted[::-1] != wanted else "ab"


def _loaded(dot: Dot, name: str, dtype: DType) -> str:
    count, sums = dot.lanes * dot.terms, f"<{dot.lanes} x i32>"
    kind, stored = (f"<{count} x i{bits}>" for bits in (32 // dot.terms, dtype.bits))
    if dot.broadcasts and name == "a":
        return (
            "%word = load <1 x i32>, ptr %a_at, align 1\n"
            f"  %words = shufflevector <1 x i32> %word, <1 x i32> poison, {sums} zeroinitializer\n"
            f"  %a = bitcast {sums} %words to {kind}"
        )
    widen = "bitcast" if kind == stored else "sext" if dtype.is_signed else "zext"
    load = f"%{name}_raw = load {stored}, ptr %{name}_at, align 1"
    return f"{load}\n  %{name} = {widen} {stored} %{name}_raw to {kind}"


def _item(name: str, dtype: DType) -> str:
    """The operand's element for lane %j and term %k, as an int32."""
    kind, widen = f"i{dtype.bits}", "sext" if dtype.is_signed else "zext"
    return f"""%{name}_down = mul i64 %j, %{name}_step
  %{name}_along = mul i64 %k, %{name}_k
  %{name}_offset = add i64 %{name}_down, %{name}_along
  %{name}_place = getelementptr {kind}, ptr %{name}_at, i64 %{name}_offset
  %{name}_item = load {kind}, ptr %{name}_place, align 1
  %{name}_wide = {widen} {kind} %{name}_item to i32"""


_LLVM = """declare {declaration}
define void @{name}(ptr %a_at, i64 %a_k, ptr %b_at, {b_strides}, ptr %c_at, i64 %c_j) {{
start:
  %a_step = {a_step}
  %b_step = {b_step}
  %a_dense = icmp eq i64 %a_k, 1
  %b_dense = icmp eq i64 %b_k, 1
  %b_whole = icmp eq i64 %b_step, {terms}
  %c_dense = icmp eq i64 %c_j, 1
  %terms_dense = and i1 %a_dense, %b_dense
  %lanes_dense = and i1 %b_whole, %c_dense
  %is_dense = and i1 %terms_dense, %lanes_dense
  br i1 %is_dense, label %dense, label %strided
dense:
  {load_a}
  {load_b}
  %old = load {sums}, ptr %c_at, align 1
  {update}
  store {sums} %new, ptr %c_at, align 1
  ret void
strided:
  %n = phi i64 [0, %start], [%next, %strided]
  %j = udiv i64 %n, {terms}
  %k = urem i64 %n, {terms}
  {item_a}
  {item_b}
  %c_offset = mul i64 %j, %c_j
  %c_place = getelementptr i32, ptr %c_at, i64 %c_offset
  %before = load i32, ptr %c_place, align 1
  %product = mul i32 %a_wide, %b_wide
  %after = add i32 %before, %product
  store i32 %after, ptr %c_place, align 1
  %next = add i64 %n, 1
  %is_done = icmp eq i64 %next, {count}
  br i1 %is_done, label %done, label %strided
done:
  ret void
}}
"""


def c_body(dot: Dot) -> str:
    """It uses x86's instruction if the C compiler is told that it may."""
    left, right = (f"const {dtype.value}_t" for dtype in dot.dtypes)
    b_strides = "int64_t b_j, int64_t b_k" if dot.broadcasts else "int64_t b_k"
    head = f"{left} *a, int64_t a_k, {right} *b, {b_strides}, int32_t *c, int64_t c_j"
    a_at, b_at = (
        ("k * a_k", "j * b_j + k * b_k")
        if dot.broadcasts
        else (f"({dot.terms} * j + k) * {x}_k" for x in "ab")
    )
    guard = " || ".join(_MACROS[each] for each in dot.instruction.features if each in _MACROS)
    dense = f"a_k == 1 && b_k == 1 && c_j == 1{f' && b_j == {dot.terms}' * dot.broadcasts}"
    quick = [
        f"#if {guard}",
        f"    if ({dense}) {{",
        *(f"        {line}" for line in _c_instruction(dot)),
        "    }",
        "#endif",
    ]
    lines = [
        *([f"#if {guard}", "#include <immintrin.h>", "#include <string.h>", "#endif"] if guard else []),
        f"static inline void {dot.name}(",
        f"    {head})",
        "{",
        *(quick if guard else []),
        f"    for (int j = 0; j < {dot.lanes}; j++)",
        f"        for (int k = 0; k < {dot.terms}; k++)",
        f"            c[j * c_j] = (int32_t)((uint32_t)c[j * c_j] + (uint32_t)(a[{a_at}] * b[{b_at}]));",
        "}",
    ]
    return "\n".join(lines)


# By LLVM's name for a feature, its test in C. Bytes are widened by instructions of SSE4.1.
_MACROS = {
    "sse2": "defined(__SSE4_1__)",
    "avx2": "defined(__AVX2__)",
    "avxvnni": "defined(__AVXVNNI__)",
    "avx512bw": "defined(__AVX512BW__)",
    "avx512vnni": "(defined(__AVX512VNNI__) && defined(__AVX512BW__) && defined(__AVX512VL__))",
}


def _c_instruction(dot: Dot) -> list[str]:
    bits = 32 * dot.lanes

    def call(name: str, *operands: str, width: int = bits) -> str:
        return f"_mm{width if width > 128 else ''}_{name}({', '.join(operands)})"

    def load(name: str, width: int = bits) -> str:
        kind = "loadl_epi64" if width < 128 else f"loadu_si{width}"
        return call(kind, f"(const void *){name}", width=width)

    def operand(name: str, dtype: DType) -> str:
        if dot.broadcasts and name == "a":
            return call("set1_epi32", "word")
        is_widened = dtype.bits * dot.terms < 32
        return call(f"cvtep{dtype.kind}8_epi16", load(name, bits // 2)) if is_widened else load(name)

    values = dict(zip("ab", map(operand, "ab", dot.dtypes), strict=True))
    if dot.instruction.mnemonic == "pmaddwd":
        total = call("add_epi32", load("c"), call("madd_epi16", "x", "y"))
    else:
        total = call(f"{dot.instruction.mnemonic[2:]}_epi32", load("c"), "x", "y")
    return [
        *(["int32_t word;", "memcpy(&word, a, sizeof word);"] if dot.broadcasts else []),
        *(f"__m{bits}i {new} = {values[name]};" for new, name in zip("xy", _order(dot), strict=True)),
        f"{call(f'storeu_si{bits}', '(void *)c', total)};",
        "return;",
    ]
