"""`einsum`, `matmul` and `dot` in one form: a sum of products, with a label for each axis."""

from __future__ import annotations

import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from polyopt.errors import SourceError

Labels = Sequence[str]


@dataclass(frozen=True)
class Contraction:
    """Axes with one label run together, and one of extent 1 is broadcast to those of other operands."""

    operands: Sequence[Labels]
    result: Labels

    @property
    def summed(self) -> list[str]:
        """The labels that the result lacks, as they first appear."""
        return [label for label in dict.fromkeys(chain(*self.operands)) if label not in self.result]


def einsum(spec: object, ranks: Sequence[int]) -> Contraction:
    """The axes that `...` stands for are labelled b0, b1 and so on."""
    if not isinstance(spec, str):
        raise SourceError('einsum takes a string such as "ik,kj->ij" first')
    left, arrow, right = spec.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise SourceError(f"{spec!r} describes {len(terms)} operands, but einsum is given {len(ranks)}")
    unnamed = [rank - len(_labels(term, ())) for term, rank in zip(terms, ranks, strict=True)]
    batch = [f"b{n}" for n in range(max(unnamed))]
    operands = []
    for term, rank, count in zip(terms, ranks, unnamed, strict=True):
        if count < 0 or (count and "..." not in term):
            raise SourceError(f"{term!r} in {spec!r} does not fit its operand, which has {rank} dimensions")
        operands.append(_labels(term, batch[len(batch) - count :]))
    counts = Counter(chain(*operands))
    once = sorted(label for label, count in counts.items() if count == 1 and label not in batch)
    result = _labels(right, batch) if arrow else batch + once
    for label in result:
        if label not in counts or result.count(label) > 1:
            raise SourceError(f"{label!r} in the result of {spec!r} must be there once, and in an operand")
    if not set(batch) <= set(result):
        raise SourceError(f"the result of {spec!r} needs '...' too")
    return Contraction(operands, result)


def _labels(term: str, batch: Labels) -> list[str]:
    before, dots, after = term.partition("...")
    for letter in before + after:
        if letter not in string.ascii_letters:
            raise SourceError(f"{letter!r} in an einsum is not a letter")
    return [*before, *(batch if dots else ()), *after]


def matmul(left_rank: int, right_rank: int) -> Contraction:
    """A vector has only the summed axis, and the axes before a matrix's two are a batch."""
    if not left_rank or not right_rank:
        raise SourceError("a matrix product needs arrays on both sides: scale with `*`")
    row, column = "i" * (left_rank > 1), "j" * (right_rank > 1)
    return einsum(f"...{row}k,...k{column}->...{row}{column}", (left_rank, right_rank))


def dot(left_rank: int, right_rank: int) -> Contraction:
    """It sums the last axis of the left with the last but one of the right, or its only one."""
    axes = ([left_rank - 1], [max(right_rank - 2, 0)]) if left_rank and right_rank else ([], [])
    return tensordot(*axes, left_rank, right_rank)


def tensordot(
    left_axes: Sequence[int], right_axes: Sequence[int], left_rank: int, right_rank: int
) -> Contraction:
    """It sums each of some axes of the left with one of the right."""
    for axes, rank in (left_axes, left_rank), (right_axes, right_rank):
        if len(set(axes).intersection(range(rank))) != len(axes) or len(axes) != len(left_axes):
            raise SourceError("tensordot sums the same number of distinct axes of each operand")
    left, right = [f"l{n}" for n in range(left_rank)], [f"r{n}" for n in range(right_rank)]
    for ours, theirs in zip(left_axes, right_axes, strict=True):
        right[theirs] = left[ours]
    return Contraction(
        [left, right], [label for label in left + right if (label in left) != (label in right)]
    )
