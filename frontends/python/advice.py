"""How to rewrite what a kernel cannot have."""

from __future__ import annotations

import ast

import numpy as np

from polyopt.frontends.python.source.numba_names import is_numbas

_AS_BYTES = "pass text as np.frombuffer(text.encode(), np.uint8)"

SYNTAX: dict[type, str] = {
    ast.Yield: "a kernel cannot be a generator: return a list, or put the loop where the items are used",
    ast.YieldFrom: "a kernel cannot be a generator: return a list, or put the loop where the items are used",
    ast.Starred: "`*` is not supported here: take the items by their subscripts",
    ast.Nonlocal: "a kernel cannot assign to a variable of an enclosing function: return the value",
    ast.Try: "`try` is not supported: test with `if`, or catch the exception round the call",
    ast.ClassDef: "a class cannot be defined in a kernel: define a named tuple outside it",
}
_CALLS = {
    **dict.fromkeys(("defaultdict", "Counter"), "use a plain dictionary, with `d[key] = d.get(key, 0) + 1`"),
    **dict.fromkeys(("map", "filter", "reduce", "iter", "next"), "write the loop, or a comprehension"),
    **dict.fromkeys(("str", "repr", "format", "bin", "hex", "chr"), "return the number, and make text of it"),
    **dict.fromkeys(("time", "perf_counter"), "time the call from outside"),
    "partial": "use a lambda",
    "typeof": "use `.dtype`, or isinstance",
    "StencilFunc": "write it with slices, as in `out[1:-1] = a[:-2] + a[2:]`, which is as fast",
    "GUFunc": "call its Python function in a loop over the rows",
    "JitClassType": "keep the fields in a named tuple, and write the methods as functions",
}
# By the names of NumPy's functions.
_NUMPY_CALLS = {
    **dict.fromkeys(
        ("eig", "eigvals", "roots"),
        "its data decides whether the result is complex. For a symmetric matrix use np.linalg.eigh; "
        "otherwise call it outside and pass the result",
    ),
    **dict.fromkeys(("apply_along_axis", "apply_over_axes"), "call the function in a loop over the rows"),
    **dict.fromkeys(("polymul", "polyadd", "polysub"), "use np.convolve to multiply, and np.pad to add"),
    **dict.fromkeys(("seterr", "errstate"), "leave it out, since a kernel gives no warnings about floats"),
    **dict.fromkeys(("fftshift", "ifftshift"), "use np.roll"),
    "as_strided": "use sliding_window_view, np.broadcast_to or reshape",
    "piecewise": "use np.select or np.where",
    "place": "assign through the mask, as in `a[mask] = values`",
    "fromiter": "use np.array of a list comprehension",
    "histogramdd": "use np.histogram2d, or np.add.at with the bins from np.digitize",
    "setxor1d": "use np.union1d of np.setdiff1d both ways",
    "row_stack": "use np.vstack",
    "reduceat": "write a loop over the segments",
}


def for_call(function: object, text: str) -> str:
    names = (getattr(function, "__name__", None), type(function).__name__)
    default = "write it as a plain function with loops, or call it outside and pass the result"
    advice = next((_CALLS[name] for name in names if isinstance(name, str) and name in _CALLS), default)
    owner = getattr(function, "__self__", function)
    if isinstance(owner, np.ufunc) or str(getattr(function, "__module__", "")).startswith("numpy"):
        advice = _NUMPY_CALLS.get(str(names[0]), advice)
    origin = ", which is Numba's own," if is_numbas(function) else ""
    return f"calling {text}{origin} is not supported in a kernel: {advice}"


def for_text() -> str:
    return f"a string is a constant, whose characters cannot be data: {_AS_BYTES}"


def for_changed_dictionary() -> str:
    return "this dictionary or set is a constant: work on a copy, made by dict(...) or set(...) in the kernel"
