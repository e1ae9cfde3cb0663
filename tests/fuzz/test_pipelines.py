"""Random graphs of stages over pictures, in many spellings, against NumPy and plain Python."""

import random
import warnings
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np

import polyopt as po
from polyopt.runtime.call.size_classes import SizeClass
from tests.frontends.python.agreement import defined
from tests.fuzz.effort import over_seeds
from tests.guard_pages import SIDES, guarded

MODES = "constant", "edge", "edge", "reflect", "symmetric", "wrap"
SIZES = (
    (1, 1),
    (1, 5),
    (2, 2),
    (3, 1),
    (2, 7),
    (5, 3),
    (7, 11),
    (13, 4),
    (11, 37),
    (6, 131),
    (23, 18),
    (3, 401),
)


@dataclass(frozen=True)
class Picture:
    name: str
    level: int  # how often it has been halved
    is_coloured: bool


class Source:
    """Values stay whole numbers, so that floats are exact in any order. Integers may wrap."""

    def __init__(self, draw):
        self.draw, self.lines, self.count = draw, [], 0
        self.layout = draw.choice(["grey", "grey", "interleaved", "interleaved", "planar"])
        self.channels = draw.choice([2, 3, 3, 4])
        self.input_type = draw.choice(["uint8", "uint8", "uint16", "float32"])
        self.type = "np." + draw.choice(["float32", "int32", "int64", "uint16", "int16", "uint8"])
        self.pictures = [Picture("a", 0, self.layout != "grey")]
        self.lines.append("h0, w0 = " + ("image.shape[1:]" if self.layout == "planar" else "image.shape[:2]"))
        self.lines += ["h1, w1 = (h0 + 1) // 2, (w0 + 1) // 2", f"a = image.astype({self.type})"]
        stages = (
            [self.slices] * 4
            + [self.taps, self.loops] * 2
            + [self.combine, self.copied_border, self.patched, self.patched]
        )
        stages += [
            self.resampled,
            self.resampled,
            self.recoloured,
            self.looked_up,
            self.mosaic,
            self.gathered,
        ]
        for _ in range(draw.choice([1, 2, 2, 3, 3, 4])):
            self.count += 1
            source = draw.choice(self.pictures[-1:] * 3 + self.pictures)
            self.pictures.append(
                draw.choice(stages)(source, Picture(f"t{self.count}", *[*vars(source).values()][1:]))
            )
        self.results = list(
            dict.fromkeys([self.pictures[-1], draw.choice(self.pictures[-1:] + self.pictures[1:])])
        )

        if draw.random() < 0.3:  # the caller's array, of which the border may have to stay
            alike = [
                each for each in self.pictures if (each.level, each.is_coloured) == (0, self.layout != "grey")
            ]
            part = self.axes(alike[-1], *draw.choice([(":", ":"), ("1:-1", "1:-1"), ("2:", ":-1")]))
            self.lines.append(f"out[{part}] = {alike[-1].name}[{part}]")
        self.fixed = draw.choice([(17, 40), (33, 19)]) if draw.random() < 0.15 else None

    def text(self):
        lines = [*self.lines, "return " + ", ".join(f"{each.name} + 1" for each in self.results) + ","]
        return "def f(image, k, table, out):\n" + "".join(f"    {line}\n" for line in lines)

    def axes(self, picture, row, column, channel=":"):
        parts = [row, column]
        if picture.is_coloured:
            parts.insert(0 if self.layout == "planar" else 2, channel)
        return ", ".join(parts)

    def size(self, picture):
        return f"h{picture.level}", f"w{picture.level}"

    def new(self, picture, maker="zeros", more=0, name=None):
        h, w = self.size(picture)
        shape = self.axes(picture, f"{h} + {more}", f"{w} + {more}", str(self.channels))
        self.lines.append(f"{name or picture.name} = np.{maker}(({shape}), {self.type})")

    def padded(self, picture, rows, columns):
        mode = self.draw.choice(MODES)
        widths = self.axes(picture, f"({rows}, {rows})", f"({columns}, {columns})", "(0, 0)")
        more = ", constant_values=3" if mode == "constant" and self.draw.random() < 0.5 else ""
        self.lines.append(f"p{self.count} = np.pad({picture.name}, ({widths}), mode='{mode}'{more})")

    def window(self, picture, i, j):
        h, w = self.size(picture)
        return f"p{self.count}[{self.axes(picture, f'{i} : {i} + {h}', f'{j} : {j} + {w}')}]"

    def radii(self):
        return self.draw.choice([(1, 1), (1, 1), (0, 1), (1, 0), (0, 2), (2, 0), (2, 1), (0, 3)])

    def folded(self, terms):
        kind = self.draw.choice(["sum", "sum", "weighted", "maximum", "minimum"])
        if kind in ("maximum", "minimum"):
            return "".join(f"np.{kind}({term}, " for term in terms[:-1]) + terms[-1] + ")" * (len(terms) - 1)
        weights = [
            self.draw.choice([" + ", " + 2 * ", " - "] if kind == "weighted" else [" + "]) for _ in terms
        ]
        return terms[0] + "".join(map(str.__add__, weights[1:], terms[1:]))

    def slices(self, source, new):
        rows, columns = self.radii()
        self.padded(source, rows, columns)
        places = [(i, j) for i in range(2 * rows + 1) for j in range(2 * columns + 1)]
        if self.draw.random() < 0.5:
            places = self.draw.sample(places, self.draw.choice([2, 3]))
        terms = [self.window(source, *place) for place in places]
        if self.draw.random() < 0.3:  # the weights are a product
            terms = [f"{(1 + i % 2) * (1 + j)} * {term}" for (i, j), term in zip(places, terms, strict=True)]
        self.lines.append(f"{new.name} = {self.folded(terms)}")
        return new

    def taps(self, source, new):
        rows, columns = self.radii()
        self.padded(source, rows, columns)
        self.new(new)
        item, t = self.window(source, "i", "j"), new.name
        update = self.draw.choice(
            [f"{t} += k[i + j] * {item}", f"{t} += {item}", f"{t} = np.maximum({t}, {item})"]
        )
        self.lines += [
            f"for i in range({2 * rows + 1}):",
            f"    for j in range({2 * columns + 1}):",
            f"        {update}",
        ]
        return new

    def over(self, picture, body, start=0):
        h, w = self.size(picture)
        loops = [f"for y in range({start}, {h} - {start}):", f"for x in range({start}, {w} - {start}):"]
        if self.draw.random() < 0.2:
            loops.reverse()
        if picture.is_coloured:
            loops.insert(self.draw.choice([0, 2]), f"for c in range({self.channels}):")
        self.lines += ["    " * n + loop for n, loop in enumerate(loops)]
        self.lines += ["    " * len(loops) + line for line in body]

    def element(self, picture, row="y", column="x"):
        return f"{picture.name}[{self.axes(picture, row, column, 'c')}]"

    def loops(self, source, new):
        (rows, columns), (h, w) = self.radii(), self.size(source)
        border = self.draw.choice(["clamp", "if", "window", "interior", "periodic"])
        if border == "periodic":  # a picture smaller than a shift takes the fallback, which a variant lacks
            rows, columns = min(rows, 1), min(columns, 1)
        self.new(new, "zeros" if border == "interior" else "empty")
        taps = [f"for i in range({-rows}, {rows + 1}):", f"    for j in range({-columns}, {columns + 1}):"]
        row, column, test = "y + i", "x + j", ""
        if border == "clamp":
            row, column = f"min(max(y + i, 0), {h} - 1)", f"max(0, min({w} - 1, x + j))"
        elif border == "periodic":
            row, column = f"(y + i) % {h}", f"(x + j) % {w}"
        elif border == "if":
            test = f"if 0 <= y + i < {h} and 0 <= x + j < {w}: "
        elif border == "window":
            row, column = "i", "j"
            taps = [
                f"for i in range(max(y - {rows}, 0), min(y + {rows + 1}, {h})):",
                f"    for j in range(max(x - {columns}, 0), min(x + {columns + 1}, {w})):",
            ]
        item, s = self.element(source, row, column), f"s{self.count}"
        update = self.draw.choice([f"{s} += {item}", f"{s} -= k[1] * {item}", f"{s} = max({s}, {item})"])
        store = [f"{self.element(new)} = {s}"]
        if self.draw.random() < 0.3:
            store = [f"if {s} > 9: {store[0]}", f"else: {self.element(new)} = {self.element(source)}"]
        body = [f"{s} = {self.type}(1)", *taps, f"        {test}{update}", *store]
        self.over(new, body, max(rows, columns) * (border == "interior"))
        return new

    def combine(self, source, new):
        other = self.draw.choice(
            [p for p in self.pictures if (p.level, p.is_coloured) == (new.level, new.is_coloured)]
        )
        a, b = source.name, other.name
        value = self.draw.choice(
            [f"{a} - {b}", f"np.where({a} > {b}, {a}, {b} + 1)", f"np.minimum({a}, {b})"]
        )
        self.lines.append(f"{new.name} = {value}")
        return new

    def copied_border(self, source, new):
        p = f"p{self.count}"
        self.new(new, self.draw.choice(["zeros", "ones"]), 2, p)
        self.lines.append(f"{p}[{self.axes(new, '1:-1', '1:-1')}] = {source.name}")
        copies = [("0", ":", "1", ":"), ("-1", ":", "-2", ":"), (":", "0", ":", "1"), (":", "-1", ":", "-2")]
        for places in copies[: self.draw.choice([0, 1, 3, 4, 4])]:
            self.lines.append(f"{p}[{self.axes(new, *places[:2])}] = {p}[{self.axes(new, *places[2:])}]")
        windows = [self.window(new, *place) for place in ((0, 0), (2, 1), (1, 2))]
        self.lines.append(f"{new.name} = {self.folded(windows)}")
        return new

    def patched(self, source, new):
        """Some rows, columns or channels are updated."""
        t = new.name
        self.lines.append(f"{t} = {source.name}.copy()")
        for _ in range(self.draw.choice([1, 2])):
            parts = (self.draw.choice([":", ":", "0", "-1", "::2", "1::3", "1:-1"]) for _ in range(2))
            place = self.axes(new, *parts, self.draw.choice([":", "0", "1:"]))
            item = self.draw.choice(["3", f"{source.name}[{place}]"])
            updates = f"+= {item}", f"-= {item}", f"= np.maximum({t}[{place}], {item})", "*= 2", f"= {item}"
            self.lines.append(f"{t}[{place}] {self.draw.choice(updates)}")
        return new

    def gathered(self, source, new):
        (h, w), shift = self.size(source), self.draw.choice([-2, -1, 1, 3])
        rows, columns = (
            f"np.clip(np.arange({h}) + {shift}, 0, {h} - 1)",
            f"np.clip(np.arange({w}) - 1, 0, {w} - 1)",
        )
        if self.draw.random() < 0.5:
            moved = self.draw.choice(
                [f"np.clip(np.arange({h}) + i, 0, {h} - 1)", f"(np.arange({h}) + i // 2) % {h}"]
            )
            self.new(new)
            self.lines += [
                "for i in range(-2, 3):",
                f"    {new.name} += {source.name}[{self.axes(source, moved, ':')}]",
            ]
            return new
        places = (rows, ":"), (":", columns), (":", ":"), (":", "::-1")
        terms = [f"{source.name}[{self.axes(source, *place)}]" for place in self.draw.sample(places, 2)]
        self.lines.append(f"{new.name} = {self.folded(terms)}")
        return new

    def resampled(self, source, new):
        new = Picture(new.name, 1 - source.level, source.is_coloured)
        if new.level:
            self.padded(source, 1, 1)
            places = self.draw.sample([(i, j) for i in range(3) for j in range(3)], 3)
            parts = [self.axes(new, f"{i} : {i} + h0 : 2", f"{j} : {j} + w0 : 2") for i, j in places]
            self.lines.append(f"{new.name} = {self.folded([f'p{self.count}[{part}]' for part in parts])}")
        else:
            self.new(new, "empty")
            far = self.element(source, "min((y + 1) // 2, h1 - 1)", "min((x + 1) // 2, w1 - 1)")
            self.over(new, [f"{self.element(new)} = {self.element(source, 'y // 2', 'x // 2')} + {far}"])
        return new

    def recoloured(self, source, new):
        if self.layout == "grey":
            return self.slices(source, new)
        new = Picture(new.name, source.level, not source.is_coloured or self.draw.random() < 0.5)

        def plane(n):
            return f"{source.name}[{self.axes(source, ':', ':', str(n % self.channels))}]"

        if not new.is_coloured:
            self.lines.append(f"{new.name} = {self.folded([plane(n) for n in range(self.channels)])}")
            return new
        self.new(new, "empty")
        for n in range(self.channels):
            self.lines.append(
                f"{new.name}[{self.axes(new, ':', ':', str(n))}] = {plane(n + 1)} + {n} * {plane(n)}"
            )
        return new

    def looked_up(self, source, new):
        self.lines.append(f"{new.name} = table[{source.name}.astype(np.int32) & 63]")
        return new

    def mosaic(self, source, new):
        self.new(new, "zeros")
        if self.draw.random() < 0.5:
            value = f"{self.element(source, 'y', 'max(x - 1, 0)')} if (x + y) % 2 else {self.element(source)}"
            self.over(new, [f"{self.element(new)} = {value}"])
            return new
        for i, j in self.draw.sample([(0, 0), (0, 1), (1, 0), (1, 1)], 3):
            place = self.axes(new, f"{i}::2", f"{j}::2")
            self.lines.append(f"{new.name}[{place}] = {source.name}[{place}] + {2 * i + j}")
        return new

    def arguments(self, rng, height, width):
        shape = self.axes(self.pictures[0], str(height), str(width), str(self.channels)).split(",")
        image = rng.integers(0, 8 if self.type == "np.float32" else 256, [*map(int, shape)])
        k, table = (rng.integers(0, most, n).astype(self.type[3:]) for most, n in ((3, 9), (9, 64)))
        return image.astype(self.input_type), k, table, np.full(image.shape, 7, self.type[3:])

    def program(self, function, arguments):
        """With the channels compiled in, as in a large call. Few have the size of the picture too."""
        program, constants = po.kernel(function).program(*arguments), {}
        for name in "image", "out":
            shape = [extent.name for extent in program.arrays[name].shape]
            if self.layout != "grey":
                constants[shape.pop(0 if self.layout == "planar" else 2)] = self.channels
            constants |= dict(zip(shape, self.fixed or (), strict=False))
        dense = [a.name for a in program.arrays.values() if a.rank == 3 and a.role.name != "TEMPORARY"]
        strides = tuple((name, (0, self.channels, 0)) for name in dense if self.layout == "interleaved")
        example = dict.fromkeys(program.sizes, 64) | constants
        program = SizeClass(False, tuple(constants.items()), strides, example=example).program(program, False)
        return replace(program, sizes=tuple(name for name in program.sizes if name not in constants))


def by_hand(draw, program):
    """Any stages, strips and tiles."""
    start, separate = po.Schedule(program), draw.random() < 0.5
    try:
        start.pipeline(store=["?"], separate=separate)
    except po.ScheduleError as error:
        names = error.valid_names
    for _ in range(3):
        store = [name for name in names if draw.random() < min(4 / len(names), 0.6)]
        options = {"rows": draw.choice([1, 2, 3, 8]), "columns": draw.choice([None, None, 1, 6, 32])}
        if schedule := start.attempt("pipeline", store=store, separate=separate, **options):
            strips, interiors = schedule.handles
            for loop in interiors:
                schedule = schedule.vectorize(loop, draw.choice([4, 16]))
            return schedule.parallel(*strips)
    return None


def trial(draw):
    source, rng = Source(draw), np.random.default_rng(draw.getrandbits(32))
    function = defined(text := source.text())
    program = source.program(function, source.arguments(rng, 20, 20))
    target = po.Target(l1_bytes=draw.choice([8192, 49152]), vector_bytes=draw.choice([16, 0]))
    with mock.patch("polyopt.codegen.passes.threads.LEAST_WORK_FOR_THREADS", 0):
        schedule = by_hand(draw, program) if draw.random() < 0.6 else None
        schedule = schedule or po.auto(program, target=target, threads=draw.choice([2, 64]))
        compiled = po.compile(schedule, threads=2)
    for height, width in [source.fixed] if source.fixed else draw.sample(SIZES, 7):
        arguments = source.arguments(rng, height, width)
        copies = [guarded(each, draw.choice(SIDES)) for each in arguments]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            expected = *function(*arguments), arguments[-1]
        for ours, theirs in zip((*compiled(*copies), copies[-1]), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, f"{height} x {width}:\n{text}{schedule.script}")
    return schedule


@over_seeds(quick=3, one_in=20)
def test_pipelines_agree_with_numpy(seed):
    trial(random.Random(seed))
