"""A benchmark's function as a Numba user would tune it.

`# parallel` after a `for` makes it a `prange`. `# parallel, private NAME` also gives each iteration its own
work array of that name. After a NumPy statement, the comment lets Numba spread the statement over threads.
"""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable
from typing import Any

_MARK = re.compile(r"# parallel(?:, private (\w+))?$")


def is_marked(function: Callable[..., Any]) -> bool:
    return any(map(_MARK.search, inspect.getsource(function).splitlines()))


def numba_source(function: Callable[..., Any], parallel: bool, fastmath: bool = True) -> str:
    """A module that defines `kernel`, and the functions that it calls."""
    # Full `fastmath` assumes that no value is infinite.
    has_infinity = "inf" in function.__code__.co_names
    flags = '{"reassoc", "contract", "nsz", "arcp", "afn", "nnan"}' if has_infinity and fastmath else fastmath
    options = f'fastmath={flags}, error_model="numpy", cache=True'
    named = (function.__globals__.get(name) for name in function.__code__.co_names)
    helpers = "".join(
        f"@njit({options})\n{inspect.getsource(each)}\n" for each in filter(inspect.isfunction, named)
    )
    return (
        f"import cmath\nimport math\nimport numpy as np\nfrom numba import njit, prange\n\n{helpers}"
        f"@njit(parallel={parallel}, {options})\n{definition(function, parallel)}\n"
    )


def definition(function: Callable[..., Any], parallel: bool) -> str:
    """The text of a function `kernel`, which calls `prange` if it is to be parallel."""
    source = inspect.getsource(function)
    (tree,) = ast.parse(source).body
    tree.name, tree.decorator_list = "kernel", []
    lines = source.splitlines()
    for loop in [node for node in ast.walk(tree) if parallel and isinstance(node, ast.For)]:
        if mark := _MARK.search(lines[loop.lineno - 1]):
            _make_parallel(loop)
            if mark[1]:
                (allocation,) = (node for node in tree.body if ast.unparse(node).startswith(f"{mark[1]} = "))
                tree.body.remove(allocation)
                loop.body.insert(0, allocation)
    return ast.unparse(tree)


def _make_parallel(loop: ast.For) -> None:
    """`prange` takes no step, and may count in unsigned integers, with which `i - 1` is a float."""
    values, i = ast.unparse(loop.iter), loop.target.id
    bounds = [f"({ast.unparse(bound)})" for bound in loop.iter.args]
    if len(bounds) == 3:
        loop.iter = ast.parse(f"prange(len({values}))", mode="eval").body
        value = f"{bounds[0]} + {bounds[2]} * np.int64({i}_count)"
    else:
        loop.iter.func.id = "prange"
        # Unsigned subscripts need no test for a negative value, so they stay where nothing is computed.
        operations = (node for node in ast.walk(loop) if isinstance(node, ast.BinOp | ast.IfExp | ast.Call))
        if not any(
            getattr(part, "id", "") == i for node in operations for part in ast.iter_child_nodes(node)
        ):
            return
        value = f"np.int64({i}_count)"
    loop.target.id = f"{i}_count"
    loop.body.insert(0, ast.parse(f"{i} = {value}").body[0])
