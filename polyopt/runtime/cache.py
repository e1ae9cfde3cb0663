"""The disk cache: one file for each piece of compiled code. Any trouble with it only costs a recompile."""

from __future__ import annotations

import hashlib
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import islpy
import llvmlite
import numpy
import platformdirs

from polyopt.errors import Error

T = TypeVar("T")

DEFAULT_CAPACITY = 256 * 2**20
_CHECKSUM_BYTES = 32
# Nothing else in the folder is ever counted or removed. The second form is a write that never finished.
_OURS = re.compile(r"[0-9a-f]{64}\.(polyopt|\w+\.partial)")


def _source_stamps() -> Iterator[tuple[str, int, int]]:
    for folder, _, names in os.walk(Path(__file__).parent.parent, followlinks=True):
        for path in (os.path.join(folder, name) for name in names if name.endswith(".py")):
            with suppress(OSError):
                status = os.stat(path)
                yield path, status.st_size, status.st_mtime_ns


# Taken at import, so that they describe the code that is running even if the files are edited later.
_STAMPS = sorted(_source_stamps())
_VERSIONS = repr((_STAMPS, sys.version, islpy.__version__, llvmlite.__version__, numpy.__version__))


def directory() -> Path | None:
    """None where it would be under a home directory and there is none, as for some users of containers."""
    chosen = os.environ.get("POLYOPT_CACHE_DIR")
    try:
        return Path(chosen or platformdirs.user_cache_dir("polyopt")).expanduser()
    except RuntimeError:
        return None


def capacity() -> int:
    """The most bytes that the cache may hold. Zero turns it off."""
    text = os.environ.get("POLYOPT_CACHE_BYTES") or str(DEFAULT_CAPACITY)
    if not text.isdecimal():
        raise Error(f"POLYOPT_CACHE_BYTES must be a whole number of bytes, not {text!r}")
    # Without its own source polyopt cannot tell what is stale.
    return int(text) if _STAMPS and directory() else 0


def _path(key: str | None) -> Path | None:
    """Where the entry belongs, or None if it is not to be kept."""
    if not capacity() or key is None or not (folder := directory()):
        return None
    return folder / f"{hashlib.sha256((_VERSIONS + key).encode(errors='replace')).hexdigest()}.polyopt"


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def load(key: str | None) -> object:
    """What was stored under the key by this very version of polyopt and its libraries, or None."""
    if not (path := _path(key)):
        return None
    try:
        content = path.read_bytes()
    except OSError:
        return None
    payload = content[_CHECKSUM_BYTES:]
    if content[:_CHECKSUM_BYTES] != _checksum(path, payload):
        return None
    with suppress(OSError):
        os.utime(path)  # eviction goes by the time of last use
    return pickle.loads(payload)


def store(key: str | None, value: object) -> None:
    """Keep the value, unless it has no key."""
    if not (path := _path(key)):
        return
    payload = pickle.dumps(value)
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(prefix=f"{path.stem}.", suffix=".partial", dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(path, payload) + payload)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
        _shrink_to(capacity())


def cached(key: str | None, build: Callable[[], T], should_keep: Callable[[], bool] = lambda: True) -> T:
    """The stored value, or else a new one."""
    value: Any = load(key)
    if value is None:
        value = build()
        store(key if should_keep() else None, value)
    return cast(T, value)


def entries() -> Iterator[tuple[float, int, str]]:
    """When each entry was last used, its size and its path."""
    if not (folder := directory()):
        return
    with suppress(OSError), os.scandir(folder) as files:
        for file in files:
            if _OURS.fullmatch(file.name):
                with suppress(OSError):  # another process may have removed it
                    yield file.stat().st_mtime, file.stat().st_size, file.path


def _shrink_to(limit: int) -> None:
    total = 0
    for _, size, path in sorted(entries(), reverse=True):
        total += size
        if total > limit:
            with suppress(OSError):
                os.unlink(path)


def clear() -> None:
    _shrink_to(-1)
