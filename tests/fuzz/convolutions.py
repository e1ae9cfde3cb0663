"""Random convolutions: layouts, strides, dilations, groups, borders, spellings and awkward sizes.

The data are small whole numbers, so any order of the terms gives the answer of the source, run by Python.
"""

import ast
import math
import re
import warnings
from dataclasses import dataclass

import numpy as np

import polyopt as po
from polyopt.schedule.contract.products import factors_of, product_of
from tests.beside import printed
from tests.frontends.python.agreement import defined
from tests.guard_pages import SIDES, guarded

MOST_TERMS = 25_000
SPELLINGS = [
    "if",
    "continue",
    "select",
    "clipped",
    "rows",
    "padded",
    "copied",
    "taps",
    "windows",
    "im2col",
    "gather",
    "scatter",
]
ENDINGS = ["{}", "max({} + B[{k}], 0)", "{} * B[{k}] + R[{at}]", "min(max({}, -3), R[{at}])"]


@dataclass
class Axis:
    size: int
    taps: int
    stride: int
    dilation: int
    pad: int

    @property
    def reach(self):
        return self.dilation * (self.taps - 1) + 1

    def length(self, is_transposed):
        if is_transposed:
            return (self.size - 1) * self.stride + self.reach - 2 * self.pad
        return (self.size + 2 * self.pad - self.reach) // self.stride + 1


class Convolution:
    """Axes go by letters: images n, channels c and k, positions y, z and w, and their taps r, s and t."""

    def __init__(self, random):
        self.random, pick = random, random.choice
        self.spelling = pick(SPELLINGS)
        self.is_transposed = self.spelling in ("gather", "scatter")
        self.is_numpy = self.spelling in ("taps", "windows", "im2col")
        self.dtype = pick(["float32"] * 5 + ["float64", "int32"])
        while not self._draw_sizes():
            pass
        self.places, self.taps = "yzw"[: len(self.axes)], "rst"[: len(self.axes)]
        self.image = pick([f"nc{self.places}", f"n{self.places}c"])
        self.filter = pick([f"kc{self.taps}", f"k{self.taps}c", f"{self.taps}ck", f"ck{self.taps}"])
        self.result = (self.image if random.random() < 0.85 else f"nc{self.places}").replace("c", "k")
        # The first axis may take its stride and its border from arguments.
        self.has_arguments = random.random() < 0.4

    def _draw_sizes(self):
        pick = self.random.choice
        self.axes = []
        for _ in range(rank := pick([1, 2, 2, 2, 2, 3])):
            taps, dilation = pick([1, 2, 3, 3, 3, 4, 5, 7]), pick([1, 1, 1, 2, 3])
            pad = pick([0, 1, dilation * (taps // 2), dilation * (taps // 2), taps])
            size = pick([1, 2, 5, 7, 8, 13, 17] + [33, 70] * (rank < 3))
            self.axes.append(Axis(size, taps, pick([1, 1, 2, 2, 3]), dilation, pad))
        self.images, self.groups = (
            pick([1, 1, 2, 3]),
            1 if self.is_numpy else pick([1, 1, 1, 1, 2, 5, 19, 32]),
        )
        self.channels, self.filters = pick([1, 2, 3, 8, 17]), pick([1, 2, 5, 12, 16, 35])
        if self.groups > 1 and self.random.random() < 0.5:
            self.channels = self.filters = 1
        lengths = [axis.length(self.is_transposed) for axis in self.axes]
        terms = math.prod([*lengths, *(axis.taps for axis in self.axes)]) * self.images * self.groups
        return min(lengths) > 0 and 3000 < terms * self.channels * self.filters < MOST_TERMS

    def arguments(self, odd):
        generator = np.random.default_rng(self.random.randrange(1000))
        sizes = {"n": self.images, "k": self.groups * self.filters, "c": self.channels}
        sizes |= {tap: axis.taps for tap, axis in zip(self.taps, self.axes, strict=True)}
        inputs = sizes | {"c": self.groups * self.channels}
        for place, axis in zip(self.places, self.axes, strict=True):
            inputs[place], sizes[place] = axis.size, axis.length(self.is_transposed)

        def array(layout, extents):
            values = generator.integers(-3, 4, [extents[letter] for letter in layout]).astype(self.dtype)
            if len(layout) > 2 and self.random.random() < 0.15:  # a view of memory in another order
                values = np.moveaxis(np.ascontiguousarray(np.moveaxis(values, 1, -1)), -1, 1)
            return values

        X, W = array(self.image, inputs), array(self.filter, sizes)
        if odd is not None and X.dtype.kind == "f":
            chosen = self.random.choice([X, W, W])
            chosen.flat[self.random.choice([0, -1, self.random.randrange(chosen.size)])] = odd
        rest = array("k", sizes), array(self.result, sizes), array(self.result, sizes)
        return X, W, *rest, self.axes[0].stride, self.axes[0].pad

    def source(self):
        lines = self._numpy() if self.is_numpy else self._loops()
        for letter in () if self.is_numpy else "c" + self.places + self.taps:
            if self.random.random() < 0.3:
                first = self.random.choice([-2, -1, -1, 1])
                lines = [_counted_from(first, letter, line) for line in lines]
        return "\n    ".join(["def f(X, W, B, R, Y, stride, pad):", *lines]) + "\n"

    def _numbers(self):
        """For each axis: its position, its tap, itself, and its stride and border as text."""
        for n, (place, tap, axis) in enumerate(zip(self.places, self.taps, self.axes, strict=True)):
            texts = ("stride", "pad") if self.has_arguments and not n else (axis.stride, axis.pad)
            yield place, tap, axis, *texts

    def _padded(self):
        pads = {place: f"({pad}, {pad})" for place, _, _, _, pad in self._numbers()}
        mode = self.random.choice(["", "", "", ", 'edge'", ", constant_values=2"])
        return f"P = np.pad(X, ({', '.join(pads.get(letter, '(0, 0)') for letter in self.image)}){mode})"

    def _numpy(self):
        bias = f"B[{', '.join(':' if letter == 'k' else 'None' for letter in self.result)}]"
        ending = self.random.choice(["T", f"np.maximum(T + {bias}, 0)", f"Y + T * {bias} - R"])
        lines = [self._padded()]
        loops = [f"for {tap} in range(W.shape[{self.filter.index(tap)}]):" for tap in self.taps]
        slices = {
            place: f"{axis.dilation} * {tap} : {axis.dilation} * {tap} + {stride} * "
            f"(Y.shape[{self.result.index(place)}] - 1) + 1 : {stride}"
            for place, tap, axis, stride, _ in self._numbers()
        }
        shifted = f"P[{_at(self.image, slices, ':')}]"
        if self.spelling == "taps":
            tap = f"W[{_at(self.filter, {'k': ':', 'c': ':'})}]"
            pattern = f"{self.image},{''.join(x for x in self.filter if x in 'kc')}->{self.result}"
            term = f"np.einsum('{pattern}', {shifted}, {tap})"
            if start := self.random.choice(["np.zeros_like(Y)", "0", ""]):
                lines += [f"T = {start}", *_nested(loops, f"T += {term}")]
            else:
                lines.append(f"T = sum({term} {' '.join(loop[:-1] for loop in loops)})")
        elif self.spelling == "windows":
            shape, axes = [a.reach for a in self.axes], [self.image.index(x) for x in self.places]
            steps = {place: f"::{stride}" for place, _, _, stride, _ in self._numbers()}
            view = _at(self.image, steps, ":") + "".join(f", ::{axis.dilation}" for axis in self.axes)
            lines += [
                f"V = np.lib.stride_tricks.sliding_window_view(P, {tuple(shape)}, {tuple(axes)})[{view}]",
                f"T = np.einsum('{self.image}{self.taps},{self.filter}->{self.result}', V, W)",
            ]
        else:
            terms = self.filter.replace("k", "")
            order = f"n{self.places}{terms}"
            extents = {x: f"Y.shape[{self.result.index(x)}]" for x in self.result}
            extents |= {x: f"W.shape[{self.filter.index(x)}]" for x in terms}
            patch = f"M[{_at(order, dict.fromkeys('nc' + self.places, ':'))}]"
            moved = f"{shifted}.transpose{tuple(map(self.image.index, f'n{self.places}c'))}"
            weights = f"W.transpose{tuple(map(self.filter.index, terms + 'k'))}.reshape(-1, len(B))"
            last = f"n{self.places}k"
            lines += [
                f"M = np.empty(({_at(order, extents)}), X.dtype)",
                *_nested(loops, f"{patch} = {moved}"),
                f"F = {weights}",
                f"T = (M.reshape(-1, len(F)) @ F).reshape({_at(last, extents)})",
                f"T = T.transpose{tuple(map(last.index, self.result))}",
            ]
        return [*lines, f"Y[:] = {ending}"]

    def _loops(self):
        pick, spelling, array = self.random.choice, self.spelling, "X"
        ranges = {x: f"Y.shape[{self.result.index(x)}]" for x in self.result}
        ranges |= {x: f"W.shape[{self.filter.index(x)}]" for x in "c" + self.taps}
        image, weights, result, tests, lines = {}, {}, {}, [], []
        has_groups = self.groups > 1 and self.random.random() < 0.3  # as a loop of their own
        if has_groups:
            count = f"(len(B) // {self.groups})"
            ranges |= {"g": self.groups, "k": f"g * {count}, (g + 1) * {count}"}
            image["c"] = f"g * {ranges['c']} + c"
        elif self.groups > 1:
            is_depthwise = self.channels == self.filters == 1
            per_group = pick([self.filters, f"(len(B) // {self.groups})"])
            image["c"] = (
                "k" if is_depthwise else f"k // {per_group} * {pick([self.channels, ranges['c']])} + c"
            )
        for place, tap, axis, stride, pad in self._numbers():
            size, offset = f"X.shape[{self.image.index(place)}]", f"{axis.dilation} * {tap}"
            image[place] = at = f"{stride} * {place} + {offset} - {pad}"
            if spelling == "gather":
                image[place] = f"({place} + {pad} - {offset}) // {stride}"
                tests += [f"({place} + {pad} - {offset}) % {stride} == 0", f"0 <= {image[place]} < {size}"]
            elif spelling == "scatter":
                tests.append(f"0 <= {at} < {ranges[place]}")
                image[place], result[place], ranges[place] = place, at, size
            elif spelling in ("padded", "copied"):
                image[place], array = f"{stride} * {place} + {offset}", "P"
            elif spelling == "clipped" and axis.dilation == 1:
                first = f"{stride} * {place} - {pad}"
                ranges[tap] = f"max(0, -({first})), min({ranges[tap]}, {size} - ({first}))"
            elif spelling == "rows" and axis.dilation == 1:
                first = f"{stride} * {place} - {pad}"
                ranges[tap] = f"max(0, {first}), min({size}, {first} + {ranges[tap]})"
                image[place], weights[tap] = tap, f"{tap} - ({first})"
            else:
                tests.append(f"0 <= {at} < {size}")
        if spelling == "padded":
            lines.append(self._padded())
        elif spelling == "copied":
            shape = {x: f"X.shape[{n}]" for n, x in enumerate(self.image)}
            copy = [f"for {x} in range({extent}):" for x, extent in shape.items()]
            inside = {place: f"{place} + {pad}" for place, _, _, _, pad in self._numbers()}
            shape |= {place: f"{shape[place]} + 2 * {pad}" for place, _, _, _, pad in self._numbers()}
            lines.append(f"P = np.zeros(({_at(self.image, shape)}), X.dtype)")
            lines += _nested(copy, f"P[{_at(self.image, inside)}] = X[{_at(self.image, {})}]")
        pixel, test = f"{array}[{_at(self.image, image)}]", " and ".join(tests)
        factors = [f"({pixel} if {test} else 0)" if spelling == "select" else pixel]
        factors.insert(pick([0, 1]), f"W[{_at(self.filter, weights)}]")

        def update(target):
            line = f"{target} {pick(['+=', '+=', '+=', '-='])} {' * '.join(factors)}"
            if spelling == "continue":
                outside = pick([f"not ({test})", " or ".join(f"not {each}" for each in tests)])
                return [f"if {outside}:", "    continue", line]
            return [f"if {test}:", f"    {line}"] if tests and spelling != "select" else [line]

        def loops(letters):
            letters = "".join(letters).replace("k", "gk" if has_groups else "k")
            return [f"for {x} in range({ranges[x]}):" for x in letters]

        kept, summed = (
            self.random.sample(letters, len(letters)) for letters in (self.result, "c" + self.taps)
        )
        element = f"Y[{_at(self.result, {})}]"
        if spelling != "scatter" and pick([True, True, False]):
            ending = pick(ENDINGS).format("total", k="k", at=_at(self.result, {}))
            zero = pick(["X.dtype.type(0)", "0" if self.dtype == "int32" else "0.0"])
            start = f"total = {pick(['B[k]', zero, element])}"
            terms = _nested(loops(summed), *update("total"))
            if self.random.random() < 0.25:  # by way of partial sums
                part = [f"part = {zero}", *_nested(loops(summed[1:]), *update("part"))]
                terms = _nested(loops(summed[:1]), *part, f"total {pick(['+=', '+=', '-='])} part")
            body = [start, *terms, f"{element} = {ending}"]
            return lines + _nested(loops(kept), *body)
        order = kept + summed
        if spelling not in ("clipped", "rows"):
            self.random.shuffle(order)
        lines += pick([[], ["Y[:] = 0"], ["Y[:] = R"]])
        lines += _nested(loops(order), *update(f"Y[{_at(self.result, result)}]"))
        return lines + pick([[], [], ["Y[:] = np.maximum(Y, 0)"], ["Y += R", "R[:] = Y * 2"]])


def _at(layout, subscripts, otherwise=None):
    return ", ".join(subscripts.get(letter, otherwise or letter) for letter in layout)


def _counted_from(first, letter, line):
    """The line, with a loop that starts so much later, as `range(-1, 2)` does for centred taps."""
    if header := re.fullmatch(rf"( *for {letter} in )(range.*):", line):
        *_, start, stop = "0", *map(ast.unparse, ast.parse(header[2], mode="eval").body.args)
        return f"{header[1]}range({start} + {first}, {stop} + {first}):"
    return re.sub(rf"\b{letter}\b", f"({letter} - {first})", line)


def _nested(loops, *body):
    lines = [f"{'    ' * depth}{loop}" for depth, loop in enumerate(loops)]
    return lines + [f"{'    ' * len(loops)}{line}" for line in body]


def random_contraction(random, schedule):
    """The schedule after a `contract` with random arguments, if it has a sum that takes one."""
    nest = schedule.nest
    for statement in filter(factors_of, nest.program.statements):
        try:
            product = product_of(nest, statement)
        except po.ScheduleError:
            continue
        free = [index for index in product.kept if index not in product.phases]
        random.shuffle(free)
        columns, others = free[: (count := random.randint(1, 3))], free[count:]
        cut = [index for index in product.extents if index not in product.taps]
        if columns:
            return schedule.attempt(
                "contract",
                statement.name,
                columns,
                random.randint(1, 2),
                {index: random.randint(1, 4) for index in others[: random.randint(0, 1)]},
                {index: random.choice([1, 2, 3, 5, 9]) for index in cut if random.random() < 0.4},
                random.sample(product.summed, len(product.summed)),
                [index for index in product.summed if random.random() < 0.2],
            )
    return None


def trial(random):
    """Whether the convolution ran as a contraction."""
    convolution = Convolution(random)
    source = convolution.source()
    function = defined(source)
    arguments = convolution.arguments(random.choice([None, None, np.inf, np.nan]))
    kernel = po.kernel(function)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        schedule = kernel.schedule_for(*arguments)
        candidate = kernel
        if random.random() < 0.35:
            target = po.Target.named(random.choice(["sse2", "avx2"]))
            other = random_contraction(random, po.Schedule(schedule.program, target=target))
            schedule, candidate = (other, printed(other)) if other else (schedule, kernel)
        expected, actual = ([np.copy(x) if np.ndim(x) else x for x in arguments] for _ in range(2))
        side = random.choice(SIDES)
        actual = [guarded(x, side) if np.ndim(x) and x.flags.c_contiguous else x for x in actual]
        with np.errstate(invalid="ignore"):
            function(*expected)
            candidate(*actual)
    shapes = [np.shape(each) or each for each in arguments]
    np.testing.assert_equal(actual, expected, err_msg=f"{source}{schedule.script}\nat {shapes}")
    return "contract(" in schedule.script
