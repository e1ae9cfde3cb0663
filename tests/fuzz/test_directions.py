"""Random programs under random directions, as Pluto's flags give them, against their Python."""

import random
import warnings

from polyopt.auto.directions import Diamonds, Directions, Fusion
from polyopt.auto.driver import Options, optimise
from tests.fuzz.differential import compare_back_ends, reproducible
from tests.fuzz.effort import over_seeds
from tests.fuzz.programs import random_case


def directions(draw, names):
    cut = draw.randrange(len(names) + 1)
    return Directions(
        keeps_order=draw.random() < 0.2,
        fusion=draw.choice(list(Fusion)),
        groups=draw.choice([(), (), (names[:cut], names[cut:]), (names[cut:], names[:cut])]),
        counts_reads=draw.random() < 0.3,
        tile_sizes=[draw.randint(1, 5) for _ in range(8)],
        tiled_depths=draw.choice([None, None, range(1), range(1, 3)]),
        has_second_level=draw.random() < 0.2,
        diamonds=draw.choice(list(Diamonds)),
        has_wavefronts=draw.random() < 0.8,
        collapses=draw.random() < 0.3,
        interchanges=draw.random() < 0.7,
        vectorizes=draw.random() < 0.7,
        jam_factor=draw.choice([None, 1, 2, 3]),
    )


def trial(draw):
    case = random_case(draw)
    program = case.program()
    chosen = directions(draw, [statement.name for statement in program.statements])
    options = Options(case.arithmetic.strict_fp, tile=draw.random() < 0.8, directions=chosen)
    with reproducible(case, scripts := [repr(chosen)]), warnings.catch_warnings():
        warnings.filterwarnings("error", "optimising .* met an internal error")
        schedule = optimise(program, options)
        scripts.append(schedule.script)
        compare_back_ends(case, schedule)


@over_seeds(quick=1, one_in=40)
def test_directed_schedules_agree_with_python(seed):
    trial(random.Random(seed))
