"""The fuzzers of kernels, schedules and the library, on float16 and bfloat16."""

import random

import pytest

from tests.fuzz import differential, library, oracle
from tests.fuzz.extremes import HALVES
from tests.fuzz.kernels import FAMILIES, random_case
from tests.fuzz.programs import HALF_ARITHMETICS

# The others have only integers, or sums that NumPy rounds at each step.
WEIGHTS = {
    name: weight for name, weight in FAMILIES.items() if name not in ("hashing", "bits", "register", "long")
}
# NumPy refuses the decompositions for float16. In bfloat16 it overlooks NaNs in the statistics of order.
CALLS = [
    (call, case in library.EXACT)
    for case, dtypes in (library.EXACT | library.CLOSE).items()
    for call in library.calls_in(case)
    if "float32" in dtypes and "linalg" not in call
]


def trial_of_kernel(rng):
    (family,) = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
    case = random_case(rng.getrandbits(32), family, half=rng.choice(HALVES))
    report = oracle.trial(case)
    assert not report.failure, oracle.described(case, report)


def trial_of_schedule(rng):
    rng.choice([differential.trial_of_auto, differential.trial_of_steps])(rng, arithmetics=HALF_ARITHMETICS)


def trial_of_function(rng):
    call, is_exact = rng.choice(CALLS)
    has_order = any(word in call for word in ("median", "quantile", "percentile"))
    half, lengths = "float16" if has_order else rng.choice(HALVES), [rng.choice(library.LENGTHS[:9])] * 4
    library.compare(call, half, rng, lengths, rng.choice(library.SETTINGS), is_exact, (9, 3))


def trial(rng: random.Random) -> None:
    rng.choice([*[trial_of_kernel] * 8, trial_of_schedule, trial_of_function])(rng)


@pytest.mark.parametrize(
    ("run", "count"), [(trial_of_kernel, 8), (trial_of_schedule, 1), (trial_of_function, 1)]
)
def test_halves_agree_with_numpy(run, count):
    for seed in range(count):
        run(random.Random(seed))
