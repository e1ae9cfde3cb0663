import random

from tests.fuzz.convolutions import trial
from tests.fuzz.effort import over_seeds


def test_random_convolutions():
    contracted = []

    @over_seeds(8, 50)
    def run(seed):
        contracted.append(trial(random.Random(seed)))

    run()
    assert sum(contracted) > len(contracted) // 2
