"""NumPy's functions as plain kernels, which are inlined and so optimised with their callers.

They are read, never run. Importing a module here registers its functions.
"""

from polyopt.frontends.python.kernels import (  # noqa: F401
    algebra,
    assembly,
    calculus,
    comparisons,
    decompositions,
    elements,
    hash_tables,
    histograms,
    integers,
    least_squares,
    linalg,
    lists,
    nans,
    polynomials,
    reductions,
    samplers,
    searching,
    selection,
    sets,
    signals,
    sorting,
    statistics,
)
