"""A trial of `tensorize`: a random nest, and an intrinsic in C that does what its tiles do, or nearly."""

import ctypes
import zlib
from dataclasses import dataclass, replace

import polyopt as po
from tests.c_runner import load_c
from tests.frontends.python.agreement import defined
from tests.fuzz.differential import compare_back_ends, reproducible, tally
from tests.fuzz.programs import MARGIN, Arithmetic, Case

MATRICES = "AB"


@dataclass(frozen=True)
class Nest:
    """`target operator first * second` in loops. An element is an array and (iterator, offset) subscripts."""

    order: str
    elements: tuple
    operator: str

    @property
    def arrays(self):
        return sorted({array for array, _ in self.elements})

    def statement(self, element):
        target, first, second = (element(*each) for each in self.elements)
        return f"{target} {self.operator} {first} * {second}"

    def python(self, head, stops, margin):
        def element(array, subscripts):
            return f"{array}[{', '.join(f'{i} + {offset + margin}' for i, offset in subscripts)}]"

        lines = [f"def {head}:", *(f"for {i} in range({stops[i]}):" for i in self.order)]
        return "".join(f"{'    ' * n}{line}\n" for n, line in enumerate([*lines, self.statement(element)]))

    def c(self, symbol, stops):
        def element(array, subscripts):
            terms = (f"({i} + {offset}) * {array}{axis}" for axis, (i, offset) in enumerate(subscripts))
            return f"{array}[{' + '.join(terms)}]"

        operands = (f"long *{a}, long {a}0" + f", long {a}1" * (a in MATRICES) for a in self.arrays)
        loops = "".join(f"for (long {i} = 0; {i} < {stops[i]}; {i}++) " for i in self.order)
        return f"void {symbol}({', '.join(operands)}) {{ {loops}{self.statement(element)}; }}\n"


def _element(random, loops, arrays):
    array = random.choice(arrays)
    iterators = random.sample(loops, 1 + (array in MATRICES))
    return array, tuple((i, random.choice([0, 0, 0, 1])) for i in iterators)


def _nest(random):
    loops = "ijk"[: random.randint(2, 3)]
    elements = tuple(_element(random, loops, arrays) for arrays in ("AAV", "BBBWA", "BWWWV"))
    return Nest(loops, elements, random.choice(["+=", "+=", "="]))


def _meaning(random, nest):
    """The nest's statement in another order of loops, at times with a fault that matching must notice."""
    elements = list(nest.elements)
    if random.random() < 0.3:
        at = random.randrange(len(elements))
        elements[at] = _element(random, nest.order, elements[at][0])
    return replace(nest, order="".join(random.sample(nest.order, len(nest.order))), elements=tuple(elements))


def _intrinsic(random, meaning, tile, case):
    data = dict(zip("ABVW", case.arguments(1, 1), strict=False))
    function = defined(meaning.python(f"f({', '.join(meaning.arrays)})", tile, 0))
    program = po.kernel(function).program(*(data[array] for array in meaning.arrays))
    if random.random() < 0.3:
        return po.intrinsic(program)
    symbol = f"fuzz_tile_{zlib.crc32(meaning.c('', tile).encode())}"
    load_c(meaning.c(symbol, tile), ("-O0", "-fwrapv"), ctypes.RTLD_GLOBAL)
    return po.intrinsic(program, symbol=symbol)


def trial_of_intrinsic(random):
    nest = _nest(random)
    stops = {"i": "m", "j": "n", "k": random.choice([4, 5, 6])}
    case = Case(nest.python("case(A, B, V, W, P, m, n)", stops, MARGIN), Arithmetic("int64", False))
    tile = {i: random.choice([2, 2, 3, 4]) for i in nest.order}
    meaning = _meaning(random, nest)
    scripts = [f"{meaning} {tile}"]
    with reproducible(case, scripts):
        schedule = po.Schedule(case.program())
        for i, size in tile.items():
            fixes = i != "k" and random.random() < 0.4
            step = f"specialize({stops[i]}={size * random.randint(1, 3)})" if fixes else f'pad("{i}", {size})'
            schedule = schedule.apply(step) if schedule.is_legal(step) else schedule
        nested = [f"{i}_inner" for i in random.sample(nest.order, len(nest.order))]
        scripts.append(f"{scripts[0]} {schedule.script} {nested}")
        try:
            schedule = schedule.tile(tile).reorder(*nested)
            schedule = schedule.tensorize(nested[0], _intrinsic(random, meaning, tile, case))
        except po.ScheduleError:
            tally["tensorize refused"] += 1
            return
        tally["tensorize accepted"] += 1
        compare_back_ends(case, schedule)
