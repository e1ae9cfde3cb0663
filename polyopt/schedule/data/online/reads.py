"""Proves that the new statements read what the source read: inside each array, and before any store to it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import islpy as isl

from polyopt.errors import IllegalTransform
from polyopt.model.expr import ZERO, Checked, Expr, Load, Var, all_of, loads, op, substitute
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import OUT, Scope
from polyopt.model.program import Program
from polyopt.model.statement import Access, Statement
from polyopt.schedule.data.online.cascade import Cascade, Store


def stores_in_order(cascade: Cascade) -> list[Store]:
    """A formula speaks of the arrays as they were before the cascade. So one that is read is stored last.

    Other rows may have been stored already, and other columns of a store's own array.
    """
    read = loads(*cascade.formulas)
    for store in cascade.stores:
        array = store.target.array
        if any(each.array == array and not _is_of_row(cascade, each, store.target) for each in read):
            raise IllegalTransform(f"online: {array} would change before another row has read it")
        if any(each.array == array and each != store.target for each in loads(store.value)):
            raise IllegalTransform(f"online: {array} would change before another column has read it")
    pending, ordered = list(cascade.stores), []

    def is_free(store: Store) -> bool:
        array, others = store.target.array, (each.value for each in pending if each is not store)
        is_first = next(each for each in pending if each.target.array == array) is store
        return is_first and all(each.array != array for each in loads(*others))

    while pending:
        position = next((n for n, store in enumerate(pending) if is_free(store)), None)
        if position is None:
            raise IllegalTransform(f"online: {pending[0].target.array} would change before it has been read")
        ordered.append(pending.pop(position))
    return ordered


def _is_of_row(cascade: Cascade, element: Load, target: Load) -> bool:
    """Whether the subscripts that tell the rows apart are the same, whatever they call the columns."""
    given = {*cascade.outer, *cascade.rows, *cascade.nest.program.sizes}

    def form(index: Expr) -> Expr:
        return simplify(substitute(index, dict.fromkeys(index.variables - given, Var("$column"))))

    pairs = zip(element.indices, target.indices, strict=True)
    return all(form(one) == form(own) for one, own in pairs if not own.variables.isdisjoint(cascade.rows))


def require_in_bounds(program: Program, statements: Iterable[Statement]) -> None:
    """Operands are read for whole blocks, also where a condition of the source passed over them."""
    seen: set[tuple[str, int, str]] = set()
    for access in (access for statement in statements for access in statement.accesses):
        array = program.arrays.get(access.array)
        if array is None or access.reference is None:
            continue
        for axis, extent in enumerate(array.shape, array.expanded):
            values = _subscripts(access, axis)
            key = array.name, axis, str(values)
            if isinstance(access.reference.indices[axis], Checked) or key in seen:
                continue
            seen.add(key)
            values = values.intersect_params(program.context)
            for safe in _safe_subscripts(program, array.name, axis, extent):
                if (values := values.subtract(safe)).is_empty():
                    break
            else:
                raise IllegalTransform(
                    f"online: {array.name} would be read beyond its end, where a condition passes over it"
                )


def _safe_subscripts(program: Program, array: str, axis: int, extent: Expr) -> Iterator[isl.Set]:
    """Those in range, and then those that the source uses, which each call tests."""
    at = Var("$subscript")
    if (
        inside := Scope("axis", (at.name,)).where(all_of(op("ge", at, ZERO), op("lt", at, extent)))
    ) is not None:
        yield inside.reset_tuple_id()
    for access in (access for statement in program.statements for access in statement.accesses):
        if (
            access.array == array
            and access.reference
            and not isinstance(access.reference.indices[axis], Checked)
        ):
            yield _subscripts(access, axis)


def _subscripts(access: Access, axis: int) -> isl.Set:
    relation = access.relation.project_out(OUT, axis + 1, access.relation.dim(OUT) - axis - 1)
    return relation.project_out(OUT, 0, axis).range().reset_tuple_id()
