"""The user's complex numbers and halves, which generated code knows only as their parts and their bits."""

from __future__ import annotations

from polyopt.codegen.c.helpers import Helpers
from polyopt.model.dtypes import DType


def source_type(dtype: DType) -> str:
    """How the user's C, with no header, spells a type."""
    if dtype.is_complex:
        return f"{dtype.real.c_name} _Complex"
    return "_Float16" if dtype.is_half else Helpers(embedded=True).type_name(dtype)
