"""From a schedule tree to plain loop IR, through isl's AST builder."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from itertools import product

import islpy as isl

from polyopt import limits
from polyopt.codegen.ir import Assign, Block, For, If, Stmt, inner_blocks, statements_in
from polyopt.codegen.loops.bodies import BodyBuilder
from polyopt.codegen.loops.carried import carried_by, with_inner_updates
from polyopt.codegen.loops.coverage import is_wrong
from polyopt.codegen.loops.idle_limits import without_idle_limits
from polyopt.codegen.loops.inspectors import with_inspector
from polyopt.codegen.loops.lifting import FILLER, diamond_loops, has_wavefront, schedule_to_scan
from polyopt.codegen.storage.allocation import Storage
from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.affine_choices import settled
from polyopt.model.analysis.outlining import outlined
from polyopt.model.analysis.segments import inspected, segment_of
from polyopt.model.body import Run, Scheduled, Segment, run_of
from polyopt.model.budgets.lock import locked
from polyopt.model.budgets.work import OverBudget, budget, seconds_left
from polyopt.model.expr import TRUE, Expr, Load, Op, Var, op, replace_nodes, rewrite
from polyopt.model.linear import Interval, Ranges, interval, simplify
from polyopt.model.polyhedra.affine import (
    SET,
    Scope,
    as_condition,
    context_for,
    from_ast,
    most_divisions,
    set_expr,
    tuple_map,
    user_name,
    value_expr,
)
from polyopt.model.program import Program, fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, LoopKind, Node

# isl may split a loop into 2**n pieces for n statements with unrelated ranges.
MOST_STATEMENTS_SEPARATED = 4
OPERATIONS_FOR_EXACT_LOOPS = 1_500_000
MOST_DIVISIONS_IN_EXACT_LOOPS = 5  # with more, isl only uses up those operations


@locked
def build_loops(program: Program, order: Node, inner: Mapping[str, Scheduled] | None = None) -> Block:
    """`inner` has the schedules of the affine parts of bodies. Any other part runs as it is written."""
    if program.has_control:
        program = outlined(program)
        order = program.order
    program = without_idle_limits(program)
    order = tree.restrict(order, {s.name for s in program.statements if not s.domain.is_empty()})
    storage = Storage(program, order)
    builder = _LoopBuilder(program, order, storage, inner or {})
    # One AST for each top-level nest keeps the time linear in the length of the program.
    body = tuple(node for nest in tree.items(order) for node in builder.nest(nest))
    return storage.allocate(body)


@dataclass(frozen=True)
class _Surroundings:
    """What the enclosing loops have bound: isl's iterators, our names, and their constant ranges."""

    values: Mapping[str, Expr]
    names: frozenset[str]
    ranges: Ranges
    # isl's bounds can be loose, with a test further in. These tighter ranges hold only at a statement.
    instance_ranges: Ranges
    # Collects those of the statements that run in every iteration of the innermost loop, by position.
    segments: dict[str, dict[int, Segment]] = field(default_factory=dict)

    def expr(self, node: isl.AstExpr) -> Expr:
        value = from_ast(node, lambda name: self.values.get(name) or Var(user_name(name)))
        return simplify(value, self.ranges)


class _LoopBuilder:
    def __init__(
        self, program: Program, order: Node, storage: Storage, inner: Mapping[str, Scheduled]
    ) -> None:
        self._program = program
        self._bodies = BodyBuilder(build_loops, inner, {*program.arrays, *program.sizes, *storage.names})
        self._paths = tree.paths(order)
        self._storage = storage
        self._domains = dict(program.domains)  # what the loops scan
        self._in_turns: set[str] = set()  # see `_scan_every_step`
        self._time_loops = {tiles[-1].body for nest in tree.items(order) if (tiles := diamond_loops(nest))}
        self._tests: set[Expr] = set()  # whether a point that is scanned is an instance
        self._range_of = cache(self._constant_range)
        self._position = cache(_position)
        self._carried_by = cache(lambda *loops: carried_by(program, loops))

    def nest(self, nest: Node) -> Block:
        ast = None
        hulls = {name: hull for name in nest.statements if (hull := self._hull(name)) is not None}
        if hulls and has_wavefront(nest):
            self._scan_every_step(nest, hulls)
        if all(self._domains[name] is hull for name, hull in hulls.items()):
            ast = self._ast(nest)
        elif all(most_divisions(self._domains[name]) <= MOST_DIVISIONS_IN_EXACT_LOOPS for name in hulls):
            with suppress(OverBudget), budget(OPERATIONS_FOR_EXACT_LOOPS, seconds_left() / 2):
                ast = self._ast(nest)
        if ast is None or self._is_wrong(ast, nest):
            self._domains |= hulls
            self._range_of.cache_clear()
            ast = self._ast(nest)
            if self._is_wrong(ast, nest):
                raise ScheduleError(
                    f"no correct loops could be generated for this order of {', '.join(nest.statements)}; "
                    "use fewer skews or splits on its strided loops"
                )
        taken = frozenset({*self._program.arrays, *self._program.sizes})
        return self._block(ast, _Surroundings({}, taken, {}, {}))

    def _is_wrong(self, ast: isl.AstNode, nest: Node) -> bool:
        if all(self._domains[name] is self._program.domains[name] for name in nest.statements):
            return is_wrong(ast, self._program)
        scanned = (
            replace(self._program.by_name[name], domain=self._domains[name]) for name in nest.statements
        )
        return is_wrong(ast, replace(self._program, statements=tuple(scanned)))

    def _scan_every_step(self, nest: Node, hulls: Mapping[str, isl.Set]) -> None:
        """Test, round the inner loops, for statements that skip steps of an outer one.

        Such are the even and the odd steps of two buffers that swap. Where those strides meet the slopes of
        diamond tiles, exact bounds take isl minutes, and each statement gets tiles of its own at the edges.
        """
        innermost = max(self._domains[name].dim(SET) for name in nest.statements) - 1
        for name, hull in hulls.items():
            test = self._domains[name].gist(hull)
            is_outer = test.dim(SET) <= innermost or not test.involves_dims(SET, innermost, 1)
            if is_outer and _is_periodic(test):
                self._domains[name] = hull
                self._in_turns.add(name)

    def _hull(self, name: str) -> isl.Set | None:
        """A convex set to scan, with a test inside, if exact loops over the domain prove too intricate."""
        domain = self._domains[name]
        if domain.n_basic_set() == 1 and domain.plain_is_equal(domain.remove_divs()):
            return None
        hull = isl.Set.from_basic_set(domain.remove_divs().simple_hull())
        times = tuple_map(hull, (loop.positions[name] for loop in self._paths[name]))
        return hull if hull.is_bounded() and hull.is_subset(times.domain()) and times.is_injective() else None

    def _ast(self, nest: Node) -> isl.AstNode:
        context = isl.DEFAULT_CONTEXT
        iterators = isl.IdList.alloc(context, 0)
        for depth in range(max(len(self._paths[name]) for name in nest.statements)):
            iterators = iterators.add(isl.Id(f"@{depth}"))
        # isl's iterators must be our loops' own values. These two stop it from scaling or shifting them.
        # They last until `COMPILING` is released.
        context.set_ast_build_scale_strides(0)
        # One iteration must stay in one piece of its loop, which is where its temporaries live.
        context.set_ast_build_group_coscheduled(1)
        schedule = schedule_to_scan(nest, self._domains, self._program.context, self._set_options)
        schedule = schedule.map_schedule_node_bottom_up(_anchored)
        build = isl.AstBuild.from_context(context_for(schedule, self._program.context)).set_iterators(
            iterators
        )
        return build.node_from_schedule(schedule)

    def _set_options(self, band: isl.ScheduleNode, loop: Loop) -> isl.ScheduleNode:
        if loop.kind in (LoopKind.VECTOR, LoopKind.UNROLLED):
            low, high = self._range_of(loop)
            if high - low < loop.width:
                return band.band_member_set_ast_loop_type(0, isl.ast_loop_type.atomic)
            if 1 < len(loop.statements) <= MOST_STATEMENTS_SEPARATED:
                return band.band_member_set_ast_loop_type(0, isl.ast_loop_type.separate)
        elif len(loop.statements) > 1 and (
            not self._in_turns.isdisjoint(loop.statements)
            or loop in self._time_loops
            or (len(loop.statements) > MOST_STATEMENTS_SEPARATED and tree.top_loops(loop.body))
            or self._holds_one_vector(loop)
            or self._fills_buffers(loop)
        ):
            return band.band_member_set_ast_loop_type(0, isl.ast_loop_type.atomic)
        return band

    def _fills_buffers(self, loop: Loop) -> bool:
        """Whether it is a loop round the stages of a pipeline, each of which should have one copy."""
        written = (name for each in loop.statements for name in self._program.by_name[each].arrays_written)
        return bool(tree.top_loops(loop.body)) and any(self._program.arrays[n].is_buffer for n in written)

    def _holds_one_vector(self, loop: Loop) -> bool:
        """Whether it is a perfect nest round a single vector, whose edges the passes separate."""
        if isinstance(loop.body, Loop):
            return self._holds_one_vector(loop.body)
        if loop.kind is not LoopKind.VECTOR:
            return False
        low, high = self._range_of(loop)
        return high - low < loop.width

    def _constant_range(self, loop: Loop) -> Interval:
        low, high = math.inf, -math.inf
        for name in loop.statements:
            instances = self._domains[name].intersect_params(
                context_for(self._domains[name], self._program.context)
            )
            values = instances.apply(isl.Map.from_pw_aff(loop.positions[name]))
            least, most = values.dim_min_val(0), values.dim_max_val(0)
            low = min(low, least.to_python() if least.is_int() else -math.inf)
            high = max(high, most.to_python() if most.is_int() else math.inf)
        return low, high

    def _block(self, node: isl.AstNode, around: _Surroundings) -> Block:
        kind = node.get_type()
        if kind == isl.ast_node_type.block:
            return tuple(new for child in _children(node) for new in self._block(child, around))
        if kind == isl.ast_node_type.for_:
            return () if _first_statement(node) == FILLER else self._loop(node, around)
        if kind == isl.ast_node_type.user:
            call = node.user_get_expr()
            return () if _statement_name(call) == FILLER else self._instance(call, around)
        condition = as_condition(around.expr(node.if_get_cond()))
        around = around if condition == TRUE else replace(around, segments={})
        then = self._block(node.if_get_then_node(), around)
        otherwise = self._block(node.if_get_else_node(), around) if node.if_has_else_node() else ()
        return then if condition == TRUE else (If(condition, then, otherwise),)

    def _loop(self, node: isl.AstNode, around: _Surroundings) -> Block:
        iterator = node.for_get_iterator().get_id().get_name()
        start = around.expr(node.for_get_init())
        if node.for_is_degenerate():
            return self._block(
                node.for_get_body(), replace(around, values={**around.values, iterator: start})
            )

        depth = int(iterator.removeprefix("@"))
        path = self._paths[_first_statement(node)][: depth + 1]
        loop = path[-1]
        test = node.for_get_cond()
        is_inclusive = test.get_op_type() == isl.ast_expr_op_type.le
        sign = -1 if loop.descending else 1
        start = simplify(_scaled_bound(start, sign, 0), around.ranges)
        stop = simplify(_scaled_bound(around.expr(test.get_op_arg(1)), sign, is_inclusive), around.ranges)
        step = sign * node.for_get_inc().get_val().to_python()

        variable = Var(fresh_name(loop.name, around.names))
        low, high = self._range_of(loop)
        first, last = interval(start, around.ranges), interval(stop - sign, around.ranges)
        scanned = (first[0], last[1]) if step > 0 else (last[0], first[1])
        low, high = max(low, scanned[0]), min(high, scanned[1])
        inside = _Surroundings(
            {**around.values, iterator: variable * sign},
            around.names | {variable.name},
            {**around.ranges, variable: scanned} if scanned[0] <= scanned[1] else around.ranges,
            {**around.instance_ranges, variable: (low, high)} if low <= high else around.instance_ranges,
        )
        result = For(
            variable.name,
            start,
            stop,
            step,
            self._block(node.for_get_body(), inside),
            kind=loop.kind,
            width=loop.width,
            window=(int(low), int(high)) if math.isfinite(high - low) and low <= high else None,
            prefetches=loop.prefetches,
            intrinsic=loop.intrinsic,
            level=depth + 1,
        )
        test = self._shared_test(result)
        if test is not None:
            result = replace(
                result, body=tuple(new for guard in result.body for new in inner_blocks(guard)[0])
            )
        if loop.kind is LoopKind.UNROLLED and high - low >= loop.width:
            result = _with_enough_copies(result)
        else:
            result = self._with_dependences(result, path)
        placed = inside.segments if abs(step) == 1 and test is None else {}
        whole = self._inspected(result, path, placed) if result.kind is LoopKind.PARALLEL else result
        return (whole if test is None else If(test, (whole,)),)

    def _inspected(
        self, loop: For, path: tuple[Loop, ...], placed: Mapping[str, Mapping[int, Segment]]
    ) -> Stmt:
        """A parallel loop whose bodies write segments, with the test that those are apart."""
        statements = [
            each for each in map(self._program.by_name.get, path[-1].statements) if each and run_of(each)
        ]
        needed: list[Segment | None] = []
        for first, second in product(statements, repeat=2):
            arrays = inspected(self._program, path, first, second) or ()
            segments = (segment_of(first, array) for array in sorted(arrays))
            needed += (each and placed.get(first.name, {}).get(each.position) for each in segments)
        if not all(needed):
            return replace(loop, kind=LoopKind.SERIAL, partials=(), independent=False)
        return with_inspector(loop, filter(None, needed), self._bodies.fresh("is_apart")) if needed else loop

    def _shared_test(self, loop: For) -> Expr | None:
        """A test for being in a domain that can go round the loop, since all its body is under that."""
        tests = {
            node.condition if isinstance(node, If) and not node.otherwise else None for node in loop.body
        }
        test = tests.pop() if len(tests) == 1 else None
        return test if test in self._tests and test and loop.variable not in test.variables else None

    def _with_dependences(self, loop: For, path: tuple[Loop, ...]) -> For:
        if loop.kind not in (LoopKind.PARALLEL, LoopKind.VECTOR):
            return loop
        reductions, independent = self._carried_by(*path)
        with_bodies = {name for name in path[-1].statements if run_of(self._program.by_name[name])}
        partials = [
            each if with_bodies.isdisjoint(each.statements) else with_inner_updates(each, array, loop.body)
            for array, each in reductions
        ]
        may_overlap = abs(loop.step) == 1 and not with_bodies
        if not all(partials) or not (
            independent or (may_overlap and self._in_lockstep(loop.body, loop, loop.level))
        ):
            return replace(loop, kind=LoopKind.SERIAL)
        return replace(loop, partials=tuple(filter(None, partials)), independent=independent)

    def _in_lockstep(self, block: Block, vector: For, level: int) -> bool:
        """Whether all lanes meet the inner loops' values at the same time, as the legality check assumed."""
        for node in block:
            if isinstance(node, Assign):
                if len(self._paths[node.statement]) != level:
                    return False
            elif isinstance(node, For):
                varies = vector.variable in node.start.variables | node.stop.variables
                if varies or not self._in_lockstep(node.body, vector, level + 1):
                    return False
            elif isinstance(node, If):
                has_loops = any(len(self._paths[name]) > level for name in statements_in((node,)))
                if vector.variable in node.condition.variables and (has_loops or node.otherwise):
                    return False
                if not all(self._in_lockstep(inner, vector, level) for inner in inner_blocks(node)):
                    return False
        return True

    def _instance(self, call: isl.AstExpr, around: _Surroundings) -> Block:
        name = _statement_name(call)
        domain, scanned = self._program.domains[name], self._domains[name]
        body = self._statement(call, around if scanned is domain else replace(around, segments={}))
        if scanned is domain:
            return body
        values = [around.expr(call.get_op_arg(n)) for n in range(1, call.get_op_n_arg())]
        test = simplify(set_expr(domain.gist(scanned), values))
        self._tests.add(test)
        return (If(test, body),)

    def _statement(self, call: isl.AstExpr, around: _Surroundings) -> Block:
        statement = self._program.by_name[_statement_name(call)]
        values = {name: around.expr(call.get_op_arg(n + 1)) for n, name in enumerate(statement.iterators)}
        if statement.declared_accesses is not None:
            return (Assign((), tuple(values.values()), statement.name),)

        replacements: dict[Expr, Expr] = {Var(name): value for name, value in values.items()}
        # Subscripts of buffers speak of tiles as `k // 64`, which is the value of a loop.
        for depth, loop in enumerate(self._paths[statement.name]):
            if time := around.values.get(f"@{depth}"):
                position = self._position(loop, statement)
                if isinstance(position, Op) and position.name == "floordiv":
                    replacements[position] = -time if loop.descending else time

        def tidy(node: Expr) -> Expr:
            if isinstance(node, Load):
                return node.with_children(
                    tuple(simplify(index, around.instance_ranges) for index in node.indices)
                )
            return node

        def place(expr: Expr) -> Expr:
            stored = self._storage.relocate(settled(statement, expr), statement)
            return rewrite(replace_nodes(stored, replacements), tidy)

        if isinstance(run := place(run_of(statement) or TRUE), Run):
            around.segments[statement.name] = {each.position: each for each in run.segments}
            block = self._bodies.run(run, around.names, len(self._paths[statement.name]))
        else:
            targets, results = tuple(map(place, statement.targets)), tuple(map(place, statement.values))
            details = statement.name, statement.reduction, statement.location, tuple(values.items())
            block = (Assign(targets, results, *details),)
        return block if statement.guard == TRUE else (If(place(statement.guard), block),)


def _position(loop: Loop, statement: Statement) -> Expr:
    return value_expr(loop.positions[statement.name], [Var(name) for name in statement.iterators])


def _is_periodic(test: isl.Set) -> bool:
    """Whether it tests a remainder. The edge of a block has a division too, but relates two loops."""
    if test.plain_is_equal(test.remove_divs()):
        return False
    loops = sum(test.involves_dims(SET, n, 1) for n in range(test.dim(SET)))
    return loops == 1 or test.affine_hull().dim(isl.dim_type.div) > 0


def _anchored(node: isl.ScheduleNode) -> isl.ScheduleNode:
    if node.get_type() != isl.schedule_node_type.leaf or not node.get_schedule_depth():
        return node
    anywhere = isl.Set.universe(isl.Space.set_alloc(isl.DEFAULT_CONTEXT, 0, node.get_schedule_depth()))
    return node.insert_guard(anywhere)


def _with_enough_copies(loop: For) -> For:
    """isl's bounds can be looser than a loop's true range, and an unrolled loop must cover its bounds."""
    span = (loop.stop - loop.start) * (1 if loop.step > 0 else -1)
    length = Scope("", sorted(span.variables)).value(span)
    # isl's own `max_val` refuses a piece with a denominator, such as `n / 2` where `n` is even.
    longest = None if length is None else isl.Map.from_pw_aff(length).range().dim_max_val(0)
    most = longest.to_python() if longest is not None and longest.is_int() else math.inf
    most = min(most, loop.window[1] - loop.window[0] + 1) if loop.window else most
    if most > limits.MAX_UNROLLED_STATEMENTS * abs(loop.step):
        return replace(loop, kind=LoopKind.SERIAL, width=0)
    return replace(loop, width=max(math.ceil(most / abs(loop.step)), 1))


def _scaled_bound(bound: Expr, sign: int, offset: int) -> Expr:
    """sign * (bound + offset), with the arithmetic taken inside any min or max."""
    if isinstance(bound, Op) and bound.name in ("min", "max"):
        name = bound.name if sign > 0 else {"min": "max", "max": "min"}[bound.name]
        return reduce(lambda a, b: op(name, a, b), (_scaled_bound(arg, sign, offset) for arg in bound.args))
    return (bound + int(offset)) * sign


def _children(block: isl.AstNode) -> list[isl.AstNode]:
    children = block.block_get_children()
    return [children.get_at(n) for n in range(children.n_ast_node())]


def _statement_name(call: isl.AstExpr) -> str:
    return user_name(call.get_op_arg(0).get_id().get_name())


def _first_statement(node: isl.AstNode) -> str:
    kind = node.get_type()
    if kind == isl.ast_node_type.user:
        return _statement_name(node.user_get_expr())
    if kind == isl.ast_node_type.block:
        return _first_statement(_children(node)[0])
    return _first_statement(
        node.for_get_body() if kind == isl.ast_node_type.for_ else node.if_get_then_node()
    )
