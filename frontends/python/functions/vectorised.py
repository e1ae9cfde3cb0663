"""Calls of a scalar function that Numba's `vectorize` has made into a ufunc."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from polyopt.errors import SourceError
from polyopt.frontends.numpy.promotion import element_type, result_type
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.shapes import broadcast
from polyopt.frontends.python.emit.stores import store
from polyopt.frontends.python.functions.elementwise import as_type
from polyopt.frontends.python.source.function import plain_function
from polyopt.frontends.python.source.numba_names import declared_loops
from polyopt.frontends.python.values.tensors import Tensor, Value, tensor, typed
from polyopt.model.dtypes import DType
from polyopt.model.expr import ZERO


def call(out: Emitter, ufunc: Value, positional: list[Value], keywords: dict[str, Value]) -> Value:
    function = plain_function(ufunc)
    assert function is not None
    if keywords or len(positional) != ufunc.nin:
        raise SourceError(f"{function.__name__} takes just its {ufunc.nin} operands here: assign its result")
    operands = broadcast(out, positional)
    shape = operands[0].shape
    declared = _loop(ufunc, list(map(tensor, positional)))
    dtypes = declared[:-1] if declared else [each.dtype for each in operands]
    with ExitStack() as loops:
        position = [loops.enter_context(out.source_loop(out.loop_name(), ZERO, n, 1)) for n in shape]
        items = (as_type(dtype, typed(x.at(position))) for dtype, x in zip(dtypes, operands, strict=True))
        value = tensor(out.inline(function, *items))
        value = as_type(declared[-1] if declared else value.dtype, value)
        if not shape:
            return value
        result = out.allocate(function.__name__, value.dtype, shape)
        store(out, result.viewed(position, ()), value)
    return result


def _loop(ufunc: Value, operands: Sequence[Tensor]) -> list[DType] | None:
    """The types of the operands and the result, if it was given signatures."""
    if not (loops := declared_loops(ufunc)):
        return None
    for loop in loops:
        codes = loop.replace("->", "")
        pairs = zip(operands, map(element_type, codes), strict=False)
        if all(result_type([*operand.kinds, dtype]) is dtype for operand, dtype in pairs):
            return list(map(element_type, codes))
    raise SourceError(f"{ufunc.__name__} has no signature for {', '.join(str(x.dtype) for x in operands)}")
