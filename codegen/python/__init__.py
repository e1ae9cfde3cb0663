"""Plain IR as a Python module that runs, and that reads as a person would write it."""

from polyopt.codegen.python.comments import with_comments
from polyopt.codegen.python.expressions import expression_text
from polyopt.codegen.python.module import emit_python

__all__ = ["emit_python", "expression_text", "with_comments"]
