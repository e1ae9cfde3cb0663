"""The LLVM back end: machine IR to the text of a module."""

from polyopt.codegen.llvm.kernel import emit_llvm

__all__ = ["emit_llvm"]
