"""Reading a source file, whatever its encoding."""

from __future__ import annotations

import codecs

from polyopt import limits
from polyopt.errors import SourceError


def read_source(path: str) -> str:
    """The text, from which `source_bytes` gives back the very same bytes."""
    try:
        with open(path, "rb") as file:
            data = file.read(limits.MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise SourceError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limits.MAX_SOURCE_BYTES:
        raise SourceError(f"{path} is larger than {limits.MAX_SOURCE_BYTES} bytes")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data[:2]:
        raise SourceError(f"{path} is UTF-16 or is not text; save it as UTF-8")
    return data.decode(errors="surrogateescape")


def source_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
