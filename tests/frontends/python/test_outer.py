import numpy as np

from tests.frontends.python.agreement import agrees, data


def test_a_python_number_has_the_type_that_numpy_gives_it():
    def products(x, y, n):
        return np.multiply.outer(x, 100), np.add.outer(n, x), np.multiply.outer(y, 0.1)

    agrees(products, (data(7, dtype="int8"), data(7, dtype="float32"), 120))
