"""The C back end: plain IR as C99 with OpenMP."""

from polyopt.codegen.c.function import emit_c

__all__ = ["emit_c"]
