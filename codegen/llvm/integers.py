"""The operators on integers and booleans. None of them traps or gives poison, whatever its operands."""

from __future__ import annotations

from polyopt.codegen.llvm.builder import Builder, Value, constant
from polyopt.codegen.llvm.casts import convert
from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import COMPARISONS, DIVISIONS, EXTREMA, PREDICATES
from polyopt.target import Target

_NATIVE = {"add", "sub", "mul", "and", "or", "xor"}
_ON_BITS = {"and", "or", "xor", "invert"} | PREDICATES | EXTREMA


def integer_operator(code: Builder, name: str, args: list[Value], known: int | None = None) -> Value:
    """`known` is the last operand, if that is a constant. A zero divisor gives an arbitrary value."""
    x, y = args[0], args[-1]
    dtype = x.dtype
    if dtype is BOOL and name not in _ON_BITS:
        as_bytes = [convert(code, arg, DType.UINT8) for arg in args]
        return convert(code, integer_operator(code, name, as_bytes, known), BOOL)
    sign = "s" if dtype.is_signed else "u"
    if name in _NATIVE:
        return code.binary(name, x, y)
    if name in COMPARISONS:
        return code.compare(name if name in ("eq", "ne") else sign + name, x, y)
    if name in EXTREMA:
        return code.intrinsic(sign + ("min" if "min" in name else "max"), x, y)
    if name in DIVISIONS:
        quotient, remainder = _divide(code, x, y, name in ("floordiv", "mod"), known)
        return quotient if name.endswith("div") else remainder
    match name:
        case "neg":
            return code.binary("sub", 0, x)
        case "abs":
            return code.intrinsic("smax", x, code.binary("sub", 0, x)) if dtype.is_signed else x
        case "invert":
            return code.binary("xor", x, -1)
        case "popcount":
            return code.intrinsic("ctpop", x)
        case "significant_bits":
            zeros = x._replace(text=code.pure(f"call {x.type} @llvm.ctlz.{x.suffix}({x}, i1 false)"))
            return code.binary("sub", dtype.bits, zeros)
        case "shl" | "shr":
            return _shift(code, name, x, y, known)
        case "pow":
            return _power(code, x, y) if known is None or known < 0 else _constant_power(code, x, known)
        case "add_overflows" | "sub_overflows" | "mul_overflows":
            pair = f"{{{x.type}, i1}}"
            both = code.pure(f"call {pair} @llvm.s{name[:3]}.with.overflow.{x.suffix}({x}, {y})")
            return Value(code.pure(f"extractvalue {pair} {both}, 1"), BOOL)
        case "signbit":
            return code.compare(f"{sign}lt", x, 0)
    assert name in ("isnan", "isinf", "isfinite"), f"{name} is not defined on {dtype}"
    return constant(name == "isfinite", BOOL, x.lanes)


def truncate_natively(code: Builder, value: Value, target: Target) -> Value | None:
    """`truncate` to int32 by x86's own instruction, if the floats fill whole registers."""
    width, kind = target.lanes(value.dtype.itemsize), "ps" if value.dtype is DType.FLOAT32 else "pd"
    if (
        not target.has("avx")
        or target.vector_bytes not in (32, 64)
        or value.lanes < width
        or value.lanes.bit_count() > 1
    ):
        return None
    result = constant(0, DType.INT32, width)
    name, rest = f"avx.cvtt.{kind}2dq.256", ""
    if target.vector_bytes == 64:
        if not target.has("avx512f"):
            return None
        name, rest = f"avx512.mask.cvtt{kind}2dq.512", f", {result}, i{width} -1, i32 4"
    parts = (code.part(value, first, width) for first in range(0, value.lanes, width))
    calls = (code.pure(f"call {result.type} @llvm.x86.{name}({part}{rest})") for part in parts)
    return code.joined([result._replace(text=text) for text in calls])


def truncate(code: Builder, value: Value, signed: DType, wanted: DType) -> Value:
    """A float as x86-64 converts it: what does not fit gives the lowest integer. uint64 has one more bit."""
    limit = -signed.lowest
    if wanted is DType.UINT64:
        is_high = code.compare("oge", value, limit)
        low = truncate(code, code.select(is_high, code.binary("fsub", value, limit), value), signed, signed)
        return code.select(is_high, code.binary("xor", low, signed.lowest), low)
    fits = code.compare("olt", code.intrinsic("fabs", value), limit)
    return code.select(fits, code.convert("fptosi", value, signed), signed.lowest)


def _shift(code: Builder, name: str, x: Value, count: Value, known: int | None) -> Value:
    most = x.dtype.bits - 1
    if name == "shr" and x.dtype.is_signed:
        return code.binary("ashr", x, code.intrinsic("umin", count, most))
    shifted = code.binary("shl" if name == "shl" else "lshr", x, count)
    return shifted if known in range(most + 1) else code.select(code.compare("ule", count, most), shifted, 0)


def _divide(code: Builder, x: Value, y: Value, floors: bool, known: int | None) -> tuple[Value, Value]:
    """Quotient and remainder."""
    is_positive = known is not None and known > 0
    if not x.dtype.is_signed:
        y = y if is_positive else code.intrinsic("umax", y, 1)
        return code.binary("udiv", x, y), code.binary("urem", x, y)
    if known is not None and is_positive:
        if floors:
            return _floor_divide_by(code, x, known)
        return code.binary("sdiv", x, y), code.binary("srem", x, y)
    # 0 traps, and so does -1 under the lowest integer: divide by 1 in their place.
    traps = code.compare("ule", code.binary("add", y, 1), 1)
    divisor = code.select(traps, 1, y)
    quotient = code.select(traps, code.binary("sub", 0, x), code.binary("sdiv", x, divisor))
    remainder = code.binary("srem", x, divisor)
    if not floors:
        return quotient, remainder
    signs_differ = code.compare("slt", code.binary("xor", remainder, y), 0)
    rounded_up = code.binary("and", code.compare("ne", remainder, 0), signs_differ)
    return (
        code.select(rounded_up, code.binary("sub", quotient, 1), quotient),
        code.select(rounded_up, code.binary("add", remainder, y), remainder),
    )


def _floor_divide_by(code: Builder, x: Value, divisor: int) -> tuple[Value, Value]:
    """For a positive divisor d and a negative x, x // d = ~(~x // d)."""
    if divisor.bit_count() == 1:
        return code.binary("ashr", x, divisor.bit_length() - 1), code.binary("and", x, divisor - 1)
    sign = code.binary("ashr", x, x.dtype.bits - 1)
    quotient = code.binary("xor", code.binary("udiv", code.binary("xor", x, sign), divisor), sign)
    return quotient, code.binary("sub", x, code.binary("mul", quotient, divisor))


def _constant_power(code: Builder, base: Value, exponent: int) -> Value:
    """By repeated squaring."""
    if exponent <= 1:
        return base if exponent else constant(1, base.dtype, base.lanes)
    root = _constant_power(code, base, exponent // 2)
    square = code.binary("mul", root, root)
    return code.binary("mul", square, base) if exponent % 2 else square


def _power(code: Builder, base: Value, exponent: Value) -> Value:
    """By repeated squaring, until every lane's exponent has run out of bits."""
    base, exponent = code.alike(base, exponent)
    head, before, after = code.fresh("power"), code.block, code.fresh("done")
    following = [code.fresh("%next") for _ in range(3)]
    code.jump(head)
    code.begin(head)
    product, square, bits = (
        first._replace(text=code.let(f"phi {first.type} [{first.text}, %{before}], [{later}, %{head}]"))
        for first, later in zip((constant(1, base.dtype, base.lanes), base, exponent), following, strict=True)
    )
    factor = code.select(code.convert("trunc", bits, BOOL), square, 1)
    code.do(f"{following[0]} = mul {product}, {factor.text}")
    code.do(f"{following[1]} = mul {square}, {square.text}")
    code.do(f"{following[2]} = lshr {bits}, {constant(1, bits.dtype, bits.lanes).text}")
    code.branch(code.any(code.compare("ugt", bits, 1)), head, after)
    code.begin(after)
    return base._replace(text=following[0])
