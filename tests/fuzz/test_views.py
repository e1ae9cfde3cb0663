import random

import pytest

from tests.fuzz import views


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("seed", range(6))
def test_random_views_agree_with_numpy(seed):
    views.trial(random.Random(seed))
