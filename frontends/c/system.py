"""What C leaves to the target's ABI."""

from polyopt.model.dtypes import DType


def plain_char(triple: str) -> DType:
    return DType.UINT8 if triple.startswith(("aarch64", "arm64")) and "apple" not in triple else DType.INT8
