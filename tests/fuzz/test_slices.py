"""Random NumPy statements, compiled, against NumPy."""

import contextlib
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polyopt as po
from tests.frontends.python.agreement import assert_same, data, defined
from tests.fuzz.effort import effort

STEPS = 2
REFUSALS = ("names different arrays on different paths", "must keep one shape on all paths")


@dataclass
class Writer:
    """Draws source text. It knows each array's shape, so most statements are valid at the drawn sizes."""

    draw: object
    shapes: dict
    in_loop: bool = False

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def integer(self, low, high):
        return self.draw(st.integers(low, high))

    def bound(self, position, extent):
        """One of the spellings of a position."""
        return self.pick(str(position), str(position - extent) if position < extent else str(extent + 2))

    def slice(self, extent, length):
        if length == extent and self.pick(True, False):
            return self.pick(":", "::-1")
        if length == 0:
            return self.pick("2:1", "9:", ":0", "-1:-1", "1:3:-1")
        step = self.pick(*(step for step in (1, 1, 1, 2, 3) if (length - 1) * step < extent))
        span = (length - 1) * step
        low = self.integer(0, extent - span - 1)
        if self.in_loop and low + span + STEPS <= extent and self.pick(True, False):
            return f"t + {low}:t + {low + span + 1}:{step}"
        if self.pick(False, False, True):
            stop = self.bound(low - 1, extent) if low else self.pick("", "-9")
            return f"{self.bound(low + span, extent)}:{stop}:{-step}"
        start = self.bound(low, extent) if low else self.pick("", "0", "-9")
        return f"{start}:{self.bound(low + span + 1, extent)}:{step}"

    def view(self, shape):
        """Part of some array, with this shape; None if the array that was drawn has no such part."""
        name = self.pick(*self.shapes)
        extents, wanted, items = list(self.shapes[name]), list(shape), []
        if len(extents) > 1 and self.pick(False, True):
            name, extents = f"{name}.T", extents[::-1]
        while extents or wanted:
            if wanted and wanted[0] == 1 and (not extents or self.pick(False, True)):
                items.append("None")
                wanted.pop(0)
            elif len(extents) > len(wanted) and extents[0] and (not wanted or self.pick(False, True)):
                extent = extents.pop(0)
                items.append(
                    self.pick(str(self.integer(-extent, extent - 1)), "t - 1" if self.in_loop else "0")
                )
            elif extents and wanted and wanted[0] <= extents[0]:
                items.append(self.slice(extents.pop(0), wanted.pop(0)))
            else:
                return None
        return f"{name}[{', '.join(items)}]"

    def operand(self, shape, depth):
        """Something that broadcasts to the shape."""
        kept = shape[self.integer(0, len(shape)) :]
        return self.value(tuple(self.pick(extent, extent, 1) for extent in kept), depth)

    def value(self, shape, depth):
        form = self.pick("view", "binary", "binary", "where", "reduce", "product") if depth else "view"
        if form == "binary":
            sides = [self.value(shape, depth - 1), self.operand(shape, depth - 1)][:: self.pick(1, -1)]
            return self.pick("({} + {})", "({} - {})", "({} * {})", "np.maximum({}, {})").format(*sides)
        if form == "where":
            return f"np.where({self.value(shape, depth - 1)} > 0, {self.operand(shape, depth - 1)}, -3)"
        if form == "reduce" and len(shape) < 3:
            axis = self.integer(0, len(shape))
            items = self.value((*shape[:axis], self.integer(1, 3), *shape[axis:]), depth - 1)
            return f"np.{self.pick('sum', 'max', 'min', 'argmax', 'argmin')}({items}, axis={axis})"
        if form == "product" and len(shape) < 3:
            inner = self.integer(0, 3)
            left, right = (self.value(own, depth - 1) for own in ((*shape[:1], inner), (inner, *shape[1:])))
            return f"({left} @ {right})"
        return self.view(shape) or self.view(shape) or (f"np.full({shape}, 2)" if shape else "np.int64(2)")

    def statement(self):
        shape = tuple(self.pick(2, 3, 1, 4, 0) for _ in range(self.pick(1, 2, 1, 2, 0)))
        target = self.view(shape)
        if target and self.pick(True, True, False):
            value = self.pick(self.value, self.value, self.operand)(shape, 2)
            return f"{target} {self.pick('=', '=', '+=', '-=')} {value}"
        shape = shape or (2,)
        value = self.value(shape, self.integer(0, 2))
        name = self.pick(f"v{len(self.shapes)}", *(name for name, own in self.shapes.items() if own == shape))
        self.shapes[name] = shape
        return f"{name} = {value}"


@st.composite
def kernels(draw):
    extents = st.sampled_from((5, 4, 6, 3, 1, 0))
    shapes = {
        "A": draw(st.tuples(extents, extents)),
        "B": draw(st.tuples(extents, extents)),
        "x": (draw(extents),),
    }
    writer = Writer(draw, dict(shapes))
    lines = [writer.statement() for _ in range(writer.integer(1, 2))]
    if writer.pick(False, True):
        writer.in_loop = True
        lines += [
            f"for t in range({STEPS}):",
            *(f" {writer.statement()}" for _ in range(writer.integer(1, 3))),
        ]
        writer.in_loop = False
    lines += [writer.statement() for _ in range(writer.integer(0, 1))]
    lines.append(f"return {writer.pick(*writer.shapes)} + 0")
    return "\n ".join(["def f(A, B, x):", *lines]), list(shapes.values())


def arguments(shapes, overlap):
    if overlap:
        memory = data(64, dtype="int64")
        return [memory[n : n + int(np.prod(shape))].reshape(shape) for n, shape in enumerate(shapes)]
    return [data(*shape, dtype="int64", seed=n) for n, shape in enumerate(shapes)]


def assert_agrees(kernel, ours, expected):
    try:
        assert_same([kernel(*ours), ours], expected)
    except po.Error as error:
        assert any(reason in str(error) for reason in REFUSALS), error


@effort(quick=15, one_in=40)
@given(
    kernels(),
    st.sampled_from(["", "", None]),
    st.sampled_from([(0, False), (0, True), (1, False), (-1, False)]),
)
def test_statements_agree_with_numpy(drawn, schedule, variation):
    text, shapes = drawn
    function = defined(text)
    kernel = po.kernel(function, schedule=schedule)
    try:
        kernel.program(*arguments(shapes, False))
    except po.SourceError as error:
        assert any(reason in error.reason for reason in REFUSALS), error
        return
    for growth, overlap in dict.fromkeys([(0, False), variation]):
        resized = [tuple(max(extent + growth, 0) for extent in shape) for shape in shapes]
        ours, theirs = arguments(resized, overlap), arguments(resized, overlap)
        try:
            expected = function(*theirs)
        except IndexError:
            with contextlib.suppress(
                po.ArgumentError
            ):  # a wild subscript goes unnoticed if nothing is accessed
                kernel(*ours)
        except ValueError:
            with pytest.raises(po.ArgumentError):
                kernel(*ours)
        else:
            assert_agrees(kernel, ours, [expected, theirs])
