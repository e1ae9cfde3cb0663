"""polyopt: a polyhedral loop-nest optimiser."""

from polyopt.auto.driver import auto
from polyopt.compiled import compile
from polyopt.errors import (
    ArgumentError,
    CheckFailed,
    Error,
    FallbackWarning,
    IllegalTransform,
    ScheduleError,
    SourceError,
)
from polyopt.frontends.c import from_c
from polyopt.frontends.compute import ops
from polyopt.frontends.compute.assembly import program
from polyopt.frontends.compute.functions import (
    abs,
    ceil,
    clip,
    cos,
    erf,
    exp,
    floor,
    isnan,
    log,
    maximum,
    minimum,
    round,
    sign,
    sin,
    sqrt,
    tanh,
    trunc,
    where,
)
from polyopt.frontends.compute.reductions import argmax, argmin, fold, max, min, prod, reducer, sum
from polyopt.frontends.compute.tensors import compute, placeholder, reduce_axis, scalar, sizes
from polyopt.frontends.isl_text import from_isl
from polyopt.kernel import kernel
from polyopt.model.program import Program
from polyopt.schedule.schedule import Schedule
from polyopt.schedule.tensorize.intrinsics import intrinsic
from polyopt.target import Target
from polyopt.tools.check.driver import check
from polyopt.tools.counting import counts
from polyopt.tools.explain import explain
from polyopt.tools.tune.driver import tune

__all__ = [
    "ArgumentError",
    "CheckFailed",
    "Error",
    "FallbackWarning",
    "IllegalTransform",
    "Program",
    "Schedule",
    "ScheduleError",
    "SourceError",
    "Target",
    "abs",
    "argmax",
    "argmin",
    "auto",
    "ceil",
    "check",
    "clip",
    "compile",
    "compute",
    "cos",
    "counts",
    "erf",
    "exp",
    "explain",
    "floor",
    "fold",
    "from_c",
    "from_isl",
    "intrinsic",
    "isnan",
    "kernel",
    "log",
    "max",
    "maximum",
    "min",
    "minimum",
    "ops",
    "placeholder",
    "prod",
    "program",
    "reduce_axis",
    "reducer",
    "round",
    "scalar",
    "sign",
    "sin",
    "sizes",
    "sqrt",
    "sum",
    "tanh",
    "trunc",
    "tune",
    "where",
]
