"""The types, starting values and steps of NumPy's reductions, which are given by name."""

from __future__ import annotations

import numpy as np

from polyopt.errors import SourceError
from polyopt.model import definitions
from polyopt.model.analysis.reductions import SelectionRule, operator_reduction
from polyopt.model.dtypes import DType
from polyopt.model.expr import Expr, const

OPERATOR_OF = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}


def has_identity(name: str) -> bool:
    """Whether NumPy gives a result for no items."""
    return name in ("sum", "prod")


def accumulator_type(name: str, items: DType) -> DType:
    """Without `dtype=`. Sums and products of bools and narrow integers take 64 bits."""
    return DType.of(getattr(np, name)(np.ones(1, items.numpy)).dtype)


def state_type(name: str, result: DType) -> DType:
    """A sum or a product of halves is kept in float32, and rounded once at its end."""
    return result.working if has_identity(name) else result


def norm_type(items: DType) -> DType:
    return DType.of(np.linalg.norm(np.ones(1, items.numpy)).dtype)


def mean_type(items: DType, given: DType | None = None) -> DType:
    """The type of a mean or a variance. It is computed in that type's `working` one."""
    if given is not None and not given.is_inexact:
        raise SourceError(f"a mean in {given} is not supported: use a float type")
    return given or accumulator_type("mean", items)


def start(name: str, dtype: DType) -> Expr:
    """The state before the first item. An empty sum is 0.0, although only -0.0 is neutral."""
    return const(0, dtype) if name == "sum" else operator_reduction(OPERATOR_OF[name], dtype).identity[0]


def step(name: str, state: Expr, item: Expr) -> Expr:
    return definitions.apply(OPERATOR_OF[name], state, item)


def selection_rule(name: str) -> SelectionRule:
    """Of argmax or argmin: the first of equal items wins, and so does the first NaN."""
    return SelectionRule("gt" if name == "argmax" else "lt", nan_wins=True)
