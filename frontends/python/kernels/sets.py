"""NumPy's functions whose results have a length that data decides."""

from __future__ import annotations

import numpy as np

from polyopt.frontends.python.kernels.registry import Array, Axis, implements, refuse


def _starts_of_runs(items: Array) -> Array:
    """Of sorted items, in which the NaNs are last and count as one."""
    is_new = np.ones(len(items), np.bool_)
    is_new[1:] = (items[1:] != items[:-1]) & (items[:-1] == items[:-1])
    return is_new


@implements(np.unique)
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Axis = None,
) -> Array:
    if axis is not None and np.ndim(ar) != 1:
        refuse("np.unique takes no axis: combine each row into one number first")
    flat = np.ravel(ar)
    if return_index or return_inverse:
        order = np.argsort(flat)
        items = flat[order]
    else:
        items = np.sort(flat)
    is_new = _starts_of_runs(items)
    found: tuple[Array, ...] = (items[is_new],)
    if return_index:
        found = (*found, order[is_new])
    if return_inverse:
        inverse = np.empty(len(flat), np.intp)
        inverse[order] = np.cumsum(is_new) - 1
        found = (*found, inverse.reshape(np.shape(ar)))
    if return_counts:
        starts = np.flatnonzero(is_new)
        counts = len(flat) - starts
        counts[:-1] = starts[1:] - starts[:-1]
        found = (*found, counts)
    return found if len(found) > 1 else found[0]


@implements(np.isin)
def isin(element: Array, test_elements: Array, assume_unique: bool = False, invert: bool = False) -> Array:
    wanted, items = np.sort(np.ravel(test_elements)), np.ravel(element)
    places, found = np.searchsorted(wanted, items), np.empty(len(items), np.bool_)
    for i in range(len(items)):
        found[i] = (places[i] < len(wanted) and wanted[places[i]] == items[i]) != invert
    return found.reshape(np.shape(element)) if np.ndim(element) else found[0]


@implements(np.union1d)
def union1d(ar1: Array, ar2: Array) -> Array:
    return unique(np.concatenate((np.ravel(ar1), np.ravel(ar2))))


@implements(np.intersect1d)
def intersect1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    items = unique(ar1)
    return items[isin(items, ar2)].astype(np.result_type(items, np.asarray(ar2)))


@implements(np.setdiff1d)
def setdiff1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    if assume_unique:  # noqa: SIM108
        items = np.ravel(ar1)
    else:
        items = unique(ar1)
    return items[isin(items, ar2, invert=True)]


@implements(np.delete)
def delete(arr: Array, obj: Array, axis: Axis = None) -> Array:
    items, along = (np.ravel(arr), 0) if axis is None else (np.asarray(arr), axis)
    is_kept = np.ones(items.shape[along], np.bool_)
    is_kept[obj] = False
    return np.swapaxes(np.swapaxes(items, 0, along)[is_kept], 0, along)
