"""Limits on users' text in isl's notation, whose parser recurses and takes numbers and tuples of any size."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from polyopt import limits
from polyopt.model.budgets.work import OverBudget, check_time, time_limit

T = TypeVar("T")


class TooLarge(Exception):
    """Its message names the limit."""


def parsed(parse: Callable[[str], T], text: str) -> T:
    if reason := _excess(text):
        raise TooLarge(reason)
    try:
        with time_limit(limits.SECONDS_TO_PARSE):
            return parse(text)
    except OverBudget:
        check_time()
        raise TooLarge(f"the text takes isl more than {limits.SECONDS_TO_PARSE:g} s to read") from None


def _excess(text: str) -> str | None:
    if len(text) > limits.MAX_SOURCE_BYTES:
        return f"the text is longer than {limits.MAX_SOURCE_BYTES} bytes"
    powers = re.findall(r"(?<!\d)(\d+)\s*\^[\s(]*(\d+)", text)
    if re.search(rf"(?<!\d)\d{{{limits.MAX_DIGITS + 1}}}", text) or any(
        int(exponent) * (int(base).bit_length() - 1) > 4 * limits.MAX_DIGITS for base, exponent in powers
    ):
        return f"a number has more than {limits.MAX_DIGITS} digits"
    depth = 0
    for bracket in re.findall(r"[][()]", text):
        depth += 1 if bracket in "[(" else -1
        if depth > limits.MAX_EXPRESSION_DEPTH:
            return f"brackets are nested more than {limits.MAX_EXPRESSION_DEPTH} deep"
    for piece in re.split(r"[;{}]", text):
        if len(re.findall(r"\w+|\S", piece)) > limits.MAX_EXPRESSION_NODES:
            return f"a set or a map has more than {limits.MAX_EXPRESSION_NODES} parts"
    if any(names.count(",") >= limits.MAX_TUPLE_LENGTH for names in re.findall(r"\[[^][{}]*", text)):
        return f"a tuple has more than {limits.MAX_TUPLE_LENGTH} entries"
    return None
