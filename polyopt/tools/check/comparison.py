"""Deciding whether two sets of results differ by more than rounding explains.

An element passes if it is within `rtol` of the expected one. One that is not may be a small difference of
large terms, so the reference is run again on inputs that are each moved by `rtol`, and the element passes if
it is about as near as those runs are. Each element has its own tolerance, so a large one hides no error.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyopt.errors import CheckFailed

Results = Mapping[str, NDArray[Any]]

_SAFETY = 4  # a perturbed run is only a sample of how far an element can move
_LOOSEST = 1e-3  # of a typical element; to excuse more than this could hide a mistake
_FEW = 0.01  # the share of an integer result that rounding of floats may change


class Inconclusive(CheckFailed):
    """These data show neither that the results agree nor that they differ."""


@dataclass(frozen=True)
class Tolerance:
    rtol: float  # zero asks for the same bits
    adaptive: bool = True  # whether an element's sensitivity to the inputs counts
    truncates: bool = False  # whether floats become integers, which rounding can then move by one
    loosest: float = 0  # replaces _LOOSEST, for a type that is coarser than that


def compare(actual: Results, expected: Results, tolerance: Tolerance, perturbed: Iterable[Results]) -> float:
    """The largest error, relative to the largest element of its array. Raises CheckFailed."""
    if actual.keys() != expected.keys():
        raise CheckFailed(f"the results are {', '.join(actual)}, but should be {', '.join(expected)}")
    for name, theirs in expected.items():
        if actual[name].shape != theirs.shape:
            raise CheckFailed(f"{name} has the shape {actual[name].shape}, but should have {theirs.shape}")
    with np.errstate(all="ignore"):
        found = (_Mismatches(name, actual[name], expected[name], tolerance) for name in expected)
        mismatches = [each for each in found if each.remain()]
        for other in perturbed if mismatches and tolerance.adaptive else ():
            for each in mismatches:
                if other[each.name].shape == expected[each.name].shape:  # data may decide it
                    each.allow_for(other[each.name])
            if not any(each.remain() for each in mismatches):
                break
        for each in mismatches:
            each.verify()
        return max((_error(actual[name], expected[name]) for name in expected), default=0.0)


def _distance(one: NDArray[Any], other: NDArray[Any]) -> NDArray[np.float64]:
    """Zero between equal infinities and between NaNs, and infinite from those to anything else."""
    same = (one == other) | ((one != one) & (other != other))
    if other.dtype.kind == "c":  # which of its parts are infinite and which NaN is not specified
        same |= ~np.isfinite(one) & ~np.isfinite(other)
    gap = np.abs(_widened(one) - _widened(other))
    if other.dtype.kind not in "fc":
        gap = np.maximum(gap, 1)  # large integers can round to one float
    return np.where(same, 0.0, np.where(np.isnan(gap), np.inf, gap))


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.promote_types(array.dtype, np.float64))


def _magnitudes(array: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(np.nan_to_num(np.abs(_widened(array)), nan=0.0, posinf=0.0))


def _error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    return float(_distance(actual, expected).max(initial=0) / (_magnitudes(expected).max(initial=0) or 1))


class _Mismatches:
    """The elements of one result that are not within `rtol`."""

    def __init__(self, name: str, actual: NDArray[Any], expected: NDArray[Any], tolerance: Tolerance) -> None:
        self.name, self._actual, self._expected = name, actual, expected
        self._is_float = expected.dtype.kind in "fc"
        self._loosest = max(_LOOSEST, tolerance.loosest)
        errors = _distance(actual, expected).ravel()
        allowed = _magnitudes(expected).ravel() * (tolerance.rtol * self._is_float)
        if tolerance.truncates and not self._is_float and np.count_nonzero(errors) <= self._few:
            allowed += 1
        self._where = np.flatnonzero(errors > allowed)
        self._errors, self._allowed = errors[self._where], allowed[self._where]

    @property
    def _few(self) -> float:
        return 1 + _FEW * self._expected.size

    def remain(self) -> bool:
        return bool((self._errors > self._allowed).any())

    def allow_for(self, perturbed: NDArray[Any]) -> None:
        moved = _distance(perturbed.ravel()[self._where], self._expected.ravel()[self._where])
        self._allowed = np.maximum(self._allowed, _SAFETY * moved)

    def verify(self) -> None:
        wrong = self._where[self._errors > self._allowed]
        if self._is_float:
            magnitudes = _magnitudes(self._expected).ravel()
            typical = np.median(magnitudes[magnitudes > 0]) if magnitudes.any() else 0
            excused = np.minimum(self._errors, self._allowed)
            is_unstable = (excused > self._loosest * np.maximum(magnitudes[self._where], typical)).any()
        else:
            is_unstable = np.count_nonzero(self._allowed) > self._few
        if is_unstable:
            raise Inconclusive(
                f"{self.name} differs, but rounding alone can change it as much: {self._at(0)}"
            )
        if len(wrong):
            count = f"{len(wrong)} of {self._expected.size} elements of {self.name} differ; the first: "
            first = int(np.searchsorted(self._where, wrong[0]))
            raise CheckFailed(count * (self._expected.size > 1) + self._at(first))

    def _at(self, position: int) -> str:
        index = np.unravel_index(self._where[position], self._expected.shape)
        element = f"{self.name}[{', '.join(map(str, index))}]" if index else self.name
        return f"{element} is {self._actual[index]!s}, but should be {self._expected[index]!s}"
