import random

import pytest

from tests.fuzz import data_shapes


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("seed", [*range(200, 208), 9253])
def test_random_shapes_and_lists_agree_with_python(seed):
    data_shapes.trial(random.Random(seed))
