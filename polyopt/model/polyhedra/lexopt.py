"""Lexicographic optima, and maps as functions, with isl's answers checked.

isl 0.28 takes a short cut where it recognises a remainder, and now and then takes it wrongly. The checks use
only intersections and differences, and are made only where there are divisions.
"""

from __future__ import annotations

import islpy as isl

from polyopt.model.budgets.work import OverBudget, is_isl_defect


def has_divisions(relation: isl.Map) -> bool:
    return any(piece.dim(isl.dim_type.div) for piece in relation.get_basic_maps())


def extreme(relation: isl.Map, greatest: bool) -> isl.Map:
    """For each point of the domain, the first or the last of its images."""
    try:
        found = relation.lexmax() if greatest else relation.lexmin()
    except isl.Error as error:
        if not is_isl_defect(error):
            raise
        found = None
    if found is not None and not (has_divisions(relation) or has_divisions(found)):
        return found
    to_better = (isl.Map.lex_lt if greatest else isl.Map.lex_gt)(relation.get_space().range())
    is_among = found is not None and found.is_subset(relation) and relation.domain().is_subset(found.domain())
    if found is not None and is_among and found.apply_range(to_better).is_disjoint(relation):
        return found
    return relation.subtract(relation.apply_range(to_better.reverse())).coalesce()


def as_function(relation: isl.Map) -> isl.PwMultiAff:
    """A single-valued map as a function."""
    function = relation.as_pw_multi_aff()
    if has_divisions(relation) and not relation.is_equal(isl.Map.from_pw_multi_aff(function)):
        raise OverBudget
    return function
