"""Changes where the elements of a temporary are stored."""

from __future__ import annotations

from dataclasses import replace

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model.analysis.dataflow import ArrayFlow, accesses_to, maps_of
from polyopt.model.analysis.expansion import redirected
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Checked, Expr, Load, Op, Slot, fill, loads, walk
from polyopt.model.linear import linear, simplify
from polyopt.model.polyhedra.affine import IN, OUT, isl_name, size_names, user_name, value_expr
from polyopt.model.polyhedra.lexopt import as_function
from polyopt.model.program import Array, Program, Role
from polyopt.model.statement import Statement
from polyopt.schedule.data.staging import (
    find_array,
    new_buffer,
    rebuilt,
    require_rewritable,
    united,
    users_of,
)
from polyopt.schedule.legality.preservation import Unpreserved, out_of_order
from polyopt.schedule.legality.storage_reuse import require_fit, require_no_interference, without_idle_copies
from polyopt.schedule.loops.affine import parse_map
from polyopt.schedule.nest import Nest


def layout(nest: Nest, temporary: str, isl_map_text: str) -> Nest:
    """Store each element of a temporary at the subscripts that an isl map gives it.

        for i in range(m):                          for i in range(m):
            for j in range(n):                          for j in range(n):
                T[i, j] = A[i, j]           ->              T[j // 8, i, j % 8] = A[i, j]

        layout("T", "{ [i, j] -> [floor(j / 8), i, j mod 8] }")

    Elements may share a place, as under `i mod 2`, if no value is overwritten before it is read. A map to
    an argument or an output, such as `{ [i, j] -> A[i, j] }`, keeps the temporary in that array's elements.
    """
    array = find_array(nest, temporary)
    if array.role is not Role.TEMPORARY:
        raise ScheduleError(
            f"{temporary} is not a temporary, so its layout is the caller's; cache makes a packed copy"
        )
    users = users_of(nest.program.statements, temporary)
    require_rewritable(nest, users)
    mapping, host = _mapping(nest, array, isl_map_text)
    if host is not None:
        require_fit(array, host, users, mapping.dim(OUT))
    touched = united(a.relation.range() for user in users for a in user.accesses if a.array == temporary)
    touched = touched.reset_tuple_id().intersect_params(nest.program.context)
    if not touched.is_subset(mapping.domain()):
        raise ScheduleError(f"the layout gives no place to some elements of {temporary} that are used")
    slots = [Slot(n, INDEX) for n in range(array.rank)]
    function = as_function(mapping)
    subscripts = [value_expr(function.get_pw_aff(n), slots) for n in range(mapping.dim(OUT))]
    store = host or new_buffer(temporary, array.dtype, len(subscripts))
    changed = [_laid_out(user, temporary, store, subscripts) for user in users]
    program = rebuilt(nest, nest.order, changed, [store])
    place = mapping.set_tuple_name(IN, isl_name(temporary)).set_tuple_name(OUT, isl_name(store.name))
    if host is not None:
        require_no_interference(nest, program, temporary, host.name, place)
    if not mapping.intersect_domain(touched).is_injective():
        _require_no_overwrite(nest, program, temporary, store.name, place)
    return nest.with_program(program if host is None else without_idle_copies(nest, program, changed))


def _mapping(nest: Nest, array: Array, text: str) -> tuple[isl.Map, Array | None]:
    """The user's map from all the array's subscripts, and the caller's array that it leads to, if any.

    The user may leave out the subscripts that expansion added.
    """
    program, maps = nest.program, maps_of(parse_map(nest, text, "{ [i, j] -> [j, i] }"))
    if len(maps) != 1:
        raise ScheduleError(f"the layout must be one map from the subscripts of {array.name}")
    mapping = maps[0].drop_unused_params().flatten().reset_tuple_id(IN).reset_tuple_id(OUT)
    if mapping.dim(IN) not in (array.rank, len(array.shape)):
        rank = len(array.shape) or array.rank
        raise ScheduleError(f"the layout takes {mapping.dim(IN)} subscripts, but {array.name} has {rank}")
    for name in size_names(mapping):
        if name not in program.sizes:
            raise ScheduleError(
                f"{name!r} is not a size; the sizes are {', '.join(program.sizes)}", program.sizes
            )
    if not mapping.is_single_valued():
        raise ScheduleError("the layout must give each element one place")
    added = ", ".join(f"e{n}" for n in range(array.rank - mapping.dim(IN)))
    named = (
        program.arrays.get(user_name(maps[0].get_tuple_name(OUT))) if maps[0].has_tuple_name(OUT) else None
    )
    host = None if named is None or named.role is Role.TEMPORARY else named
    return isl.Map(f"{{ [{added}] -> [{added}] }}").flat_product(mapping), host


def _laid_out(statement: Statement, array: str, store: Array, subscripts: list[Expr]) -> Statement:
    def relocated(load: Load) -> Load:
        indices = tuple(fill(subscript, load.indices) for subscript in subscripts)
        checked = {node for node in walk(*load.indices) if isinstance(node, Checked)}
        buried = (index for index in indices if index not in checked and not checked.isdisjoint(walk(index)))
        if any(buried) or not checked.intersection(load.indices).issubset(indices):
            raise ScheduleError(
                f"{statement.name} has a subscript of {array} that is not affine; a layout can move such an "
                "axis, but not change it"
            )
        new = store.at(*(i if isinstance(i, Checked) else _tidied(i) for i in indices))
        # An element has one spelling in a statement, or an update of it would not be recognised.
        others = (other for other in loads(*statement.expressions) if other.array == new.array != array)
        return next(
            (other for other in others if [*map(linear, other.indices)] == [*map(linear, new.indices)]), new
        )

    references = (load for load in loads(*statement.expressions) if load.array == array)
    return redirected(statement, {load: relocated(load) for load in references})


def _tidied(index: Expr) -> Expr:
    """isl writes `x % d` as `x - d * (x // d)`."""
    for atom in linear(index := simplify(index)).terms:
        if isinstance(atom, Op) and atom.name == "floordiv":
            value, divisor = atom.args
            if linear(index) == linear(value - divisor * atom):
                return value % divisor
    return index


def _require_no_overwrite(nest: Nest, program: Program, array: str, store: str, place: isl.Map) -> None:
    """The last write to the place of each element that is read must be a write of that element."""
    sharing = place.apply_range(place.reverse())
    strangers = sharing.subtract(isl.Map.identity(sharing.get_space()))
    flows, old = ArrayFlow(program, store), nest.program.by_name
    for reader in flows.readers:
        for read in accesses_to(old[reader.name], array, False):
            flow = flows.last_writes(reader, replace(read, relation=read.relation.apply_range(place)))
            for source, pairs in flow.sources.items():
                for write in accesses_to(old[source], array, True):
                    wrong = read.relation.apply_range(strangers).apply_range(write.relation.reverse())
                    wrong = wrong.intersect(pairs.reverse()).intersect_params(program.context)
                    if not wrong.is_empty():
                        violation = out_of_order(
                            program.by_name[source], reader, store, "flow", wrong.reverse()
                        )
                        consequence = (
                            "These are different elements of the source, and one would replace the other."
                        )
                        raise Unpreserved(nest.with_program(program), violation, consequence)
