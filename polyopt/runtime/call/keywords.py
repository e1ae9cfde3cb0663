"""Turns keyword and default arguments into positional ones, quickly enough for the native entry."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


class Positions:
    """Parameters called `names`, of which the first `positional` may be given by position."""

    def __init__(self, names: Sequence[str], positional: int, defaults: Mapping[str, Any]) -> None:
        self.names = tuple(names)
        # How many positional arguments make a call that needs no arranging.
        self.plain_count = positional if positional == len(names) else -1
        self.positional = positional
        self.defaults = dict(defaults)

    def arrange(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> tuple[Any, ...] | None:
        """A value for each parameter, in order, or None if the call does not give just that."""
        if len(args) > self.positional:
            return None
        unused = len(keywords)
        for name in self.names[len(args) :]:
            if name in keywords:
                args += (keywords[name],)
                unused -= 1
            elif name in self.defaults:
                args += (self.defaults[name],)
            else:
                return None
        return None if unused else args
