"""Turns the terms that a sum of integer products skips into zeros in one of its factors."""

from __future__ import annotations

from dataclasses import replace

from polyopt.errors import IllegalTransform, ScheduleError
from polyopt.model.analysis.constant_sizes import plain_statement
from polyopt.model.expr import TRUE, Cast, Expr, Var, all_of, const, select
from polyopt.model.linear import compare_with_zero
from polyopt.model.polyhedra.affine import tuple_map
from polyopt.schedule.contract.contract import at_fixed_sizes
from polyopt.schedule.contract.indices import below, constraints_of, points_where
from polyopt.schedule.contract.products import in_bounds, reader, terms_of, updated
from polyopt.schedule.data.staging import domain_of, rebuilt, require_rewritable
from polyopt.schedule.names import find_statements
from polyopt.schedule.nest import Nest


def fill_border(nest: Nest, statement: str) -> Nest:
    """Make the loops of a sum of integer products whole, with a zero factor in each term that they skipped.

        for r in range(max(0, 1 - y), 3):    ->    for r in range(3):
            s += X[y + r - 1] * W[r]                   s += (X[y + r - 1] if y + r >= 1 else 0) * W[r]

    The sizes must be fixed. `precompute` can then pack the factor with its border.
    """
    nest = at_fixed_sizes(nest)
    *_, update = find_statements(nest, statement)
    require_rewritable(nest, [update])
    try:
        terms = terms_of(plain_statement(update))
    except ScheduleError as error:
        raise ScheduleError(f"{update.name} is not a contraction: {error}") from None
    if not terms.target.dtype.is_integer:
        raise IllegalTransform(f"fill_border: zero times an infinite factor of {update.name} would be NaN")
    names = terms.indices
    sides = (below(Var(name) - terms.bounds[name][0], terms.extent(name)) for name in names)
    box = points_where("", names, (form for side in sides for form in side))
    borders = constraints_of(terms.points.gist(box), names)
    if not borders:
        raise ScheduleError(f"{update.name} skips no terms beyond a border")
    inside = all_of(*(compare_with_zero("ge", form.expr()) for form in borders))
    factors = list(terms.factors)
    chosen = next((n for n, factor in enumerate(factors) if inside.variables <= factor.variables), None)
    if chosen is None:
        raise ScheduleError(f"the border of {update.name} involves the indices of both factors")
    factors[chosen] = _masked(factors[chosen], inside)
    value, domain = updated(update, terms.target, factors), domain_of(update.name, names, box)
    whole = replace(update, domain=domain, targets=(terms.target,), values=(value,), guard=TRUE)

    # A new instance adds zero to an element that the same run of the loops of the sum updates anyway.
    path = nest.paths[update.name]
    scope = update.scope
    places = [
        *(x.positions[update.name] for x in path if len(x.statements) > 1),
        *map(scope.value, terms.target.indices),
    ]
    old, new = (
        tuple_map(each, places).range() for each in (domain_of(update.name, names, terms.points), domain)
    )
    is_placed = all(domain.is_subset(loop.positions[update.name].domain()) for loop in path)
    source = reader(names, terms.points, (terms.target, *terms.factors))
    if not is_placed or not new.is_subset(old) or in_bounds(nest.program, whole, source) is not whole:
        raise ScheduleError(f"the whole loops of {update.name} would touch other elements")
    return nest.with_program(rebuilt(nest, nest.order, [whole]))


def _masked(factor: Expr, inside: Expr) -> Expr:
    """The choice goes under the conversions, so that it is made in the narrow type."""
    if isinstance(factor, Cast):
        return factor.with_children((_masked(factor.value, inside),))
    return select(inside, factor, const(0, factor.dtype))
