"""The functions of Python, `math` and NumPy that a kernel can call, and the attributes of arrays."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from types import BuiltinMethodType, FunctionType

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.numpy.promotion import element_type
from polyopt.frontends.python import list_library
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.generators import Generator
from polyopt.frontends.python.emit.lists import as_arrays, is_list
from polyopt.frontends.python.emit.selections import Selection, compacted
from polyopt.frontends.python.functions import (
    arrays,
    complex_numbers,
    elementwise,
    grids,
    introspection,
    iteration,
    positions,
    products,
    reductions,
    selections,
    subscripts,
    views,
)
from polyopt.frontends.python.kernels import assembly, distributions, integers, registry
from polyopt.frontends.python.source.numba_names import HELPERS
from polyopt.frontends.python.values.tensors import Tensor, Value, is_number, python_number, tensor
from polyopt.model.random_states import RandomApi

Handler = Callable[..., Value]  # takes the emitter, then the function's own arguments


def _inlining(kernel: Callable[..., Value]) -> Handler:
    return lambda out, /, *positional, **keywords: out.inline(kernel, *positional, **keywords)


def _power(out: Emitter, /, base: Value, exp: Value, mod: Value = None) -> Value:
    if mod is None:
        return elementwise.SCALAR_FUNCTIONS[pow](out, base, exp)
    return out.inline(integers.modular_power, base, exp, mod)


def _item(out: Emitter, a: Tensor, /) -> Value:
    """The Python number that a scalar is."""
    if a.shape:
        raise SourceError("`item` is supported only for a scalar: take the element by its subscripts first")
    return _FUNCTIONS[type(a.dtype.numpy.type(0).item())](out, a.read())


def _pad(
    out: Emitter, /, array: Value, pad_width: Value, mode: Value = "constant", **options: Value
) -> Value:
    if mode in ("constant", "edge") and options.keys() <= {"constant_values"}:
        return arrays.FUNCTIONS[np.pad](out, array, pad_width, mode, **options)
    if options or mode not in ("reflect", "symmetric", "wrap"):
        raise SourceError(
            'np.pad takes the modes "constant", "edge", "reflect", "symmetric" and "wrap", and no option but '
            "constant_values: pad with zeros, and assign to the borders"
        )
    return out.inline(assembly.pad_with_copies, array, pad_width, mode)


def _extended(basic: Handler, kernel: Callable[..., Value]) -> Handler:
    signature = inspect.signature(basic)

    def handler(emitter: Emitter, /, *positional: Value, **keywords: Value) -> Value:
        try:
            signature.bind(emitter, *positional, **keywords)
        except TypeError:
            return emitter.inline(kernel, *positional, **keywords)
        return basic(emitter, *positional, **keywords)

    return handler


_KERNELS = {function: _inlining(kernel) for function, kernel in registry.KERNELS.items()}
_FUNCTIONS: dict[object, Handler] = {
    **elementwise.SCALAR_FUNCTIONS,
    **elementwise.FUNCTIONS,
    **complex_numbers.SCALAR_FUNCTIONS,
    **complex_numbers.FUNCTIONS,
    **iteration.FUNCTIONS,
    **reductions.FUNCTIONS,
    **selections.FUNCTIONS,
    **products.FUNCTIONS,
    **arrays.FUNCTIONS,
    **views.FUNCTIONS,
    **positions.FUNCTIONS,
    **grids.FUNCTIONS,
    **introspection.FUNCTIONS,
    **subscripts.FUNCTIONS,
    **registry.INTRINSICS,
    **{function: handler for function, handler in _KERNELS.items() if not isinstance(function, str)},
    pow: _power,
    np.pad: _pad,
    slice: lambda out, first, /, *rest: slice(first, *rest[:2]),
}
_FUNCTIONS |= {each: _extended(_FUNCTIONS[each], kernel) for each, kernel in registry.EXTENSIONS.items()}
_METHODS: dict[str, Handler] = arrays.METHODS | {
    name: handler
    for function, handler in _FUNCTIONS.items()
    if hasattr(np.ndarray, name := getattr(function, "__name__", ""))
    and getattr(np, name, None) is function
    and name not in (*arrays.METHODS, "shape", "size", "ndim", *complex_numbers.PARTS)
}
_METHODS |= complex_numbers.METHODS | views.METHODS | {"item": _item}
_METHODS |= {name: handler for name, handler in _KERNELS.items() if isinstance(name, str)}
_TYPE_QUERIES = (np.dtype, np.finfo, np.iinfo, np.result_type, np.issubdtype)
_COUNTING = (math.factorial, math.comb, math.perm)
_LARGEST_COUNTED = 5000  # Python would take long over the factorial of a larger constant


@dataclass(frozen=True)
class Method:
    handler: Handler
    owner: Value


def is_library_name(module: str) -> bool:
    return module.partition(".")[0] in {"numpy", "scipy", "polyopt", "math", "cmath", "numba", "random"}


def is_from_library(function: FunctionType | None) -> bool:
    """Whether a Python function is someone else's, and so not a helper to inline."""
    if function is None or function in HELPERS:
        return False
    is_standard = os.path.dirname(function.__code__.co_filename) == os.path.dirname(inspect.__file__)
    return is_standard or is_library_name(function.__module__ or "")


def attribute(out: Emitter, owner: Value, name: str) -> Value:
    if isinstance(owner, Generator):
        return Method(_drawing(owner.api, name), owner)
    if is_list(owner):
        return Method(list_library.method(name), owner)
    if isinstance(owner, Selection) and name in selections.METHODS:
        return Method(getattr(np, name), owner)
    if isinstance(owner, Selection) and (found := selections.attribute(out, owner, name)) is not None:
        return found
    if name in complex_numbers.PARTS:
        return complex_numbers.part(name, out, compacted(out, owner))
    owner = tensor(compacted(out, owner))
    if name in _METHODS:
        return Method(_METHODS[name], owner)
    match name:
        case "shape":
            return arrays.shape(owner)
        case "size":
            return arrays.size(owner)
        case "ndim":
            return owner.rank
        case "itemsize":
            return owner.dtype.itemsize
        case "nbytes":
            return python_number(tensor(arrays.size(owner)).expr * owner.dtype.itemsize)
        case "dtype":
            return owner.dtype.numpy
        case "flat":
            return views.flat(out, owner)
        case "T":
            return _FUNCTIONS[np.transpose](out, owner)
        case "mT":
            return _FUNCTIONS[np.swapaxes](out, owner, -1, -2)
        case "view":
            raise SourceError(
                "view is not supported: use z.real and z.imag, or take the view before the call"
            )
    raise SourceError(f"the attribute {name} of an array is not supported: use it outside the kernel")


def _drawing(api: RandomApi, name: str) -> Handler:
    if (api, name) not in distributions.METHODS:
        raise SourceError(
            f"the random function {name} is not supported in a kernel: draw those numbers before the call, "
            "and pass them in an array"
        )
    return _inlining(distributions.METHODS[api, name])


def _is_scalar_type(function: Value) -> bool:
    return isinstance(function, type) and issubclass(function, np.generic)


def _handler(function: Value) -> Handler | None:
    if isinstance(function, Hashable) and not isinstance(function, Tensor | tuple) and function in _FUNCTIONS:
        return _FUNCTIONS[function]
    if isinstance(function, BuiltinMethodType) and isinstance(function.__self__, int):
        return (lambda out: function()) if function.__name__ in ("bit_length", "bit_count") else None
    if shared := distributions.shared_method(function):
        draw = _drawing(*shared)
        return lambda out, /, *given, **keywords: draw(out, out.generator(shared[0]), *given, **keywords)
    if registry.is_kernel(function):
        return _inlining(function)
    if isinstance(function, np.ufunc):
        return partial(elementwise.call_ufunc, function)
    if _is_scalar_type(function):
        return lambda out, x=0, /: elementwise.as_type(element_type(function), x)
    return None


def knows(function: Value) -> bool:
    return isinstance(function, Method) or function in _TYPE_QUERIES or _handler(function) is not None


def call(
    out: Emitter, function: Value, name: str, positional: list[Value], keywords: dict[str, Value]
) -> Value:
    """The arguments may be selections."""
    if isinstance(function, Method) and isinstance(function.owner, Selection):
        function, positional = function.handler, [function.owner, *positional]
    if any(isinstance(value, Selection) for value in positional) and getattr(function, "nout", 1) == 1:
        on_arrays = partial(_call, out, function, name, keywords=keywords)
        if (result := selections.call(out, function, positional, keywords, on_arrays)) is not None:
            return result
    positional = [compacted(out, value) for value in positional]
    keywords = {key: as_arrays(compacted(out, value)) for key, value in keywords.items()}
    if for_lists := list_library.handler(function, positional):
        function, positional = Method(for_lists, positional[0]), positional[1:]
    if not (is_list(function.owner) if isinstance(function, Method) else list_library.takes_lists(function)):
        positional = list(map(as_arrays, positional))
    return _call(out, function, name, positional, keywords)


def _call(
    out: Emitter, function: Value, name: str, positional: list[Value], keywords: dict[str, Value]
) -> Value:
    if isinstance(function, Method):
        handler, positional = function.handler, [function.owner, *positional]
    elif function in _TYPE_QUERIES:
        specs = [value.dtype.numpy if isinstance(value, Tensor) else value for value in positional]
        return elementwise.folded(function, specs)
    elif _is_constant(function, positional) and not keywords:
        return elementwise.folded(function, positional)
    else:
        handler = _handler(function) or function
    bind_arguments(inspect.signature(handler), name, [out, *positional], keywords)
    return handler(out, *positional, **keywords)


def _is_constant(function: Value, arguments: list[Value]) -> bool:
    is_scalar = function in (
        *elementwise.SCALAR_FUNCTIONS,
        *complex_numbers.SCALAR_FUNCTIONS,
        min,
        max,
        *(math.gcd, math.lcm, math.isqrt, math.isclose),
    ) or _is_scalar_type(function)
    if function in _COUNTING:
        return all(isinstance(value, int | np.integer) and value <= _LARGEST_COUNTED for value in arguments)
    return is_scalar and all(is_number(value) or isinstance(value, str) for value in arguments)


def bind_arguments(
    signature: inspect.Signature, name: str, positional: list[Value], keywords: dict[str, Value]
) -> inspect.BoundArguments:
    try:
        return signature.bind(*positional, **keywords)
    except TypeError as error:
        taken = list(signature.parameters)[any(isinstance(first, Emitter) for first in positional[:1]) :]
        listed = f". In a kernel it takes {', '.join(taken)}" if taken else ""
        raise SourceError(f"this call of {name} is not supported: {error}{listed}") from None
