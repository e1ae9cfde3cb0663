"""The statements of machine IR, as C with the vector extensions of gcc and clang."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from polyopt.codegen import ir
from polyopt.codegen.c.code import Code
from polyopt.codegen.c.dots import write_dot
from polyopt.codegen.c.evaluator import Evaluator
from polyopt.codegen.c.expressions import BITS, ExpressionPrinter, Verbatim, element_count
from polyopt.codegen.c.faults import Status
from polyopt.codegen.c.layout import declarator, indented, words
from polyopt.codegen.c.library import Library
from polyopt.codegen.c.registers import RegisterScopes, mask_size
from polyopt.codegen.c.statements import BodyWriter
from polyopt.codegen.c.storage import AlignedBuffer
from polyopt.codegen.c.vectors import Value, Vectors
from polyopt.codegen.lanes import (
    is_cheaper_than_a_branch,
    is_index_arithmetic,
    only_compresses,
    only_uses_registers,
)
from polyopt.codegen.passes.loop_ranges import assignments, trip_count
from polyopt.model.budgets.work import check_time
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import TRUE, Const, Expr, Load
from polyopt.model.linear import constant_value, interval
from polyopt.model.program import Array

MOST_STACK_ARRAY_BYTES, MOST_STACK_BYTES = 16 * 1024, 48 * 1024
_LONGEST_BOUND = 12  # nodes
FEWEST_GRAINS = 6  # of work that pays for a fork and a join of OpenMP's
PORTIONS, IRREGULAR_PORTIONS = 4, 32  # a thread takes one of what is left of a share


@dataclass
class _Exit:
    """How a `While` is left: by a jump, or by one lane after another."""

    staying: Value | None = None  # the variables of a mask
    wholes: set[Value] = field(
        default_factory=set
    )  # the masks that had every lane that was still in the loop


def _streams_serially(block: ir.Block) -> bool:
    serial = [node for node in block if not ir.is_parallel(node)]
    return any(isinstance(node, ir.For) and node.variable == ir.STREAMS.name for node in serial) or any(
        _streams_serially(inner) for node in serial for inner in ir.inner_blocks(node)
    )


class VectorWriter(BodyWriter):
    """A parallel loop becomes one of the `tasks`: a function, whose parameters can be `restrict`.

    `visible` has the declaration of each identifier that the body starts with.
    """

    def __init__(
        self,
        name: str,
        function: ir.Function,
        printer: ExpressionPrinter,
        library: Library,
        visible: Mapping[str, str],
    ) -> None:
        self._scopes = RegisterScopes(function.body)
        super().__init__(replace(function, body=self._scopes.body), printer)
        self.tasks: list[str] = []
        self._name, self._library, self._visible = name, library, dict(visible)
        self._variables: dict[ir.Register, Value] = {}
        self._exits: list[_Exit] = []
        self._stack_bytes = 0
        self._streams_on_one_thread = _streams_serially(function.body)
        self._has_streams = False  # in the function that is being written
        self._aligned: dict[tuple[Array, bool], AlignedBuffer] = {}
        self._begin(self._code)

    def _begin(self, code: Code) -> None:
        self._code, self._vectors = code, Vectors(code, self._printer, self._library.isa)
        self._evaluator = Evaluator(
            self._vectors, self._library, self._register, self._stop, self._function.may_overlap
        )

    def _register(self, register: ir.Register) -> Value:
        if register not in self._variables:
            like = self._vectors.blank(
                register.dtype, register.count, self._scopes.mask_sizes.get(register, 4)
            )
            name = self._printer.register(register)
            parts = (
                [self._names.fresh(f"{name}_{n}") for n in range(len(like.parts))]
                if like.parts[1:]
                else [name]
            )
            self._variables[register] = replace(like, parts=tuple(parts))
        return self._variables[register]

    def _declare_register(self, register: ir.Register, value: Value | None = None) -> None:
        variables = self._register(register)
        type_name = self._vectors.type_name(variables)
        zeros = ["{0}" if register.count > 1 else "0"] * len(variables.parts)
        for name, part in zip(
            variables.parts, self._vectors.alike(variables, value)[1].parts if value else zeros, strict=True
        ):
            self._code.line(f"{type_name} {name} = {part};", writes=name)
            self._visible[name] = f"{type_name} {name}"

    def _scope(self, block: ir.Block, registers: Iterable[ir.Register]) -> None:
        for register in self._scopes.declared_by(None):
            self._declare_register(register)
        self._block(block)
        self._fence()

    def _fence(self) -> None:
        if self._has_streams:
            self._line("po_fence();")

    def _declare(self, name: str, template: str, scope: ir.Block) -> None:
        text = template.replace("{}", self._names[name], 1)
        self._line(text)
        self._visible[self._names[name]] = text.partition(" = ")[0]

    def _block(self, block: ir.Block, is_braced: bool = True) -> None:
        outer = dict(self._visible)
        declares = not is_braced and any(map(self._scopes.declared_by, block))
        with self._braces() if declares else nullcontext():
            self._sequence(block, is_braced)
        self._visible = outer

    def _sequence(self, block: ir.Block, is_braced: bool = False) -> None:
        end = next((n + 1 for n, node in enumerate(block) if node.may_break), len(block))
        reached = (node for node in block[:end] if isinstance(node, ir.Assign | ir.If))
        with self._evaluator.certainly_evaluating(
            expr for node in reached for expr in ir.own_expressions(node)
        ):
            for node in block[:end]:
                check_time()
                self._evaluator.forget_values()
                if isinstance(node, ir.Break):
                    self._break()
                elif isinstance(node, ir.Prefetch):
                    self._prefetch(node.element)
                else:
                    self._statement(node, is_braced and len(block) == 1, is_braced and node is block[-1])
            if end and block[end - 1].may_break and self._exits[-1].staying:
                self._after_masked_break(block[end:])
            elif block[end:]:
                self._sequence(block[end:])

    def _stop(self, status: Status) -> None:
        if self._in_parallel and not self._printer.helpers.embedded:
            self.faults.add(status)
            self._line(f"return {status.identifier};")
        else:
            super()._stop(status)

    def _assign(self, node: ir.Assign) -> None:
        evaluator, declared = self._evaluator, self._scopes.declared_by(node)
        is_simple = len(node.targets) == 1 and not (declared or evaluator.mask)
        if is_simple and all(map(evaluator.is_plain, (*node.targets, *node.values))):
            super()._assign(node)
            return
        pairs = list(zip(node.targets, map(evaluator.value, node.values), strict=True))
        # Every value is ready before anything is written.
        store = evaluator.stores([(target, value) for target, value in pairs if isinstance(target, Load)])
        registers = [(target, value) for target, value in pairs if isinstance(target, ir.Register)]
        writes = [
            evaluator.write(x, value, not (node.is_first or x in node.unmasked))
            for x, value in registers
            if x not in declared
        ]
        store()
        for write in writes:
            write()
        for register, value in registers:
            if register in declared:
                self._declare_register(register, value)

    def _is_plain(self, value: Expr) -> bool:
        return not self._evaluator.mask and self._evaluator.is_plain(value)

    def _call(self, node: ir.Call) -> None:
        if node.is_instruction:
            write_dot(self._vectors, node, self._distance)
        else:
            super()._call(node)

    def _prefetch(self, element: Load) -> None:
        if element.array not in self._printer.rows:  # whose table may end before the row
            first = self._evaluator.access(element).first
            self._code.line(f"__builtin_prefetch(&{self._printer.element(first)});", writes="")

    # Conditions

    def _if(self, node: ir.If) -> None:
        for register in self._scopes.declared_by(node):
            self._declare_register(register)
        evaluator, condition = self._evaluator, self._evaluator.value(node.condition)
        if node.hint is ir.Hint.ERRATIC and not evaluator.mask and not node.otherwise:
            with evaluator.masked(condition, has_a_lane=False):
                self._block(node.then, is_braced=False)
        elif condition.lanes == 1:
            test = condition.parts[0]
            with self._braces(
                f"if (__builtin_expect({test}, 1))" if node.hint is ir.Hint.USUAL else f"if ({test})"
            ):
                self._block(node.then)
            if node.otherwise:
                with self._braces("else"):
                    self._block(node.otherwise)
        else:
            for side, block in (condition, node.then), (self._vectors.negation(condition), node.otherwise):
                self._under(evaluator.within_mask(side), block)

    def _under(self, on: Value, block: ir.Block) -> None:
        is_filter = self._library.isa.has_avx512 and all(map(only_compresses, block))
        if is_filter or is_cheaper_than_a_branch(block, self._evaluator.is_whole_temporary):
            with self._evaluator.masked(on, has_a_lane=False):
                self._block(block, is_braced=False)
        else:
            with (
                self._braces(f"if ({self._vectors.any(on).parts[0]})"),
                self._evaluator.masked(on, has_a_lane=True),
            ):
                self._block(block)

    def _staying(self) -> Value:
        way_out = self._exits[-1]
        assert way_out.staying
        way_out.wholes.add(mask := self._vectors.made(way_out.staying, way_out.staying.parts))
        return mask

    def _break(self) -> None:
        way_out, mask = self._exits[-1], self._evaluator.mask
        if way_out.staying and mask and mask.on not in way_out.wholes:
            left = self._vectors.binary("and", self._staying(), self._vectors.negation(mask.on))
            self._evaluator.assign(way_out.staying, left)
        else:
            self._line("break;")

    def _after_masked_break(self, rest: ir.Block) -> None:
        evaluator = self._evaluator
        if not (evaluator.mask and evaluator.mask.on in self._exits[-1].wholes):
            self._under(evaluator.within_mask(self._staying()), rest)
            return
        # One test for the end of the loop serves several breaks with only arithmetic between them.
        following = next((n for n, node in enumerate(rest) if node.may_break), None)
        is_tested = following is None or not all(map(only_uses_registers, ir.nodes(rest[: following + 1])))
        if is_tested:
            self._line(f"if (!{self._vectors.any(self._staying()).parts[0]}) break;")
        with evaluator.masked(self._staying(), has_a_lane=is_tested):
            self._sequence(rest)

    # Loops

    def _bound(self, bound: Expr, variable: str) -> Expr:
        """It is evaluated first if it is long, or the loop could change it or hide its variables."""
        if not (is_index_arithmetic(bound) and self._evaluator.is_plain(bound)):
            return self._evaluator.value(bound).expr
        if variable not in bound.variables and bound.size <= _LONGEST_BOUND:
            return bound
        named = Verbatim(self._code.let(self._type_name(INDEX), self._printer.index(bound)), INDEX)
        self._printer.ranges[named] = interval(bound, self._printer.ranges)
        return named

    @contextmanager
    def _binding(self, variable: str) -> Iterator[None]:
        """A variable that hides another gets an identifier of its own."""
        ranges, visible = dict(self._printer.ranges), dict(self._visible)
        with self._names.renamed(variable) if self._names[variable] in visible else nullcontext():
            self._visible[self._names[variable]] = f"{self._type_name(INDEX)} {self._names[variable]}"
            yield
        self._printer.ranges, self._visible = ranges, visible

    def _let(self, node: ir.Let) -> None:
        value = self._evaluator.value(node.value).expr
        with self._binding(node.variable):
            super()._let(replace(node, value=value))

    def _only_iteration(self, loop: ir.For) -> None:
        start = self._bound(loop.start, loop.variable)
        if loop.variable == ir.STREAMS.name:
            self._evaluator.streams = self._code.let("int", self._printer.index(start))
            self._block(loop.body)
            self._evaluator.streams, self._has_streams = "", True
            return
        with self._binding(loop.variable):
            super()._only_iteration(replace(loop, start=start))

    def _for(self, loop: ir.For) -> None:
        start, stop = (self._bound(bound, loop.variable) for bound in (loop.start, loop.stop))
        if ir.is_parallel(loop) and not (self._in_parallel or self._evaluator.mask):
            with self._braces():
                self._fork(replace(loop, start=start, stop=stop), self._scopes.declared_by(loop))
            return
        private = self._scopes.declared_by(loop)
        with self._braces() if private else nullcontext(), self._binding(loop.variable):
            for register in private:
                self._declare_register(register)
            self._serial_for(replace(loop, start=start, stop=stop))

    def _while(self, loop: ir.While) -> None:
        vectors, evaluator, way_out = self._vectors, self._evaluator, _Exit()
        start, stop = (
            self._bound(loop.start, loop.variable),
            loop.stop and self._bound(loop.stop, loop.variable),
        )
        if loop.lanes > 1:
            tests = (n.condition for n in ir.nodes(loop.body) if isinstance(n, ir.If) and ir.is_masked(n))
            entering = evaluator.mask.on if evaluator.mask else vectors.scalar(TRUE)
            entering = vectors.mask(entering, loop.lanes, max(map(mask_size, tests)))
            names = (
                self._code.variable(vectors.type_name(entering), f" = {part}") for part in entering.parts
            )
            way_out.staying = replace(entering, parts=tuple(names), constant=None)
        self._exits.append(way_out)
        has_counter = stop or ir.uses_variable(loop.body, loop.variable)
        with (
            self._binding(loop.variable),
            self._braces(self._header(replace(loop, start=start, stop=stop)) if has_counter else "for (;;)"),
        ):
            if way_out.staying:
                with evaluator.masked(self._staying(), has_a_lane=True):
                    self._block(loop.body)
            else:
                self._block(loop.body)
        self._exits.pop()

    # Threads

    def _fork(self, loop: ir.For, private: Iterable[ir.Register]) -> None:
        assert not loop.partials, "partial results are lowered before C is written"
        printer, integer = self._printer, self._type_name(INDEX)
        count, team, turn = (self._names[f"${name}"] for name in ("count", "team", "turn"))
        if self._streams_on_one_thread:
            self._line("po_fence();")
        had_streams, self._has_streams = self._has_streams, False
        name, arguments, may_stop = self._task(loop, private)
        self._has_streams = had_streams
        self._line(f"const {integer} {count} = {printer.index(trip_count(loop))};")
        worth, grains = self._with_counts_named(loop.worth_threads, loop.grains)
        tests = [] if worth == TRUE else [printer.operand(worth, BITS)]
        if loop.grains != ir.PLENTY:
            tests.append(f"po_pays({printer.index(grains)}, {FEWEST_GRAINS if loop.is_static else 0})")

        def call(first: Expr, last: Expr, thread: str) -> str:
            ends = (
                printer.index(loop.start + each * loop.step if each != Const(0, INDEX) else loop.start)
                for each in (first, last)
            )
            return f"{name}({', '.join([*ends, thread, *arguments])})"

        shared = call(Verbatim(f"{turn}.first", INDEX), Verbatim(f"{turn}.last", INDEX), f"{turn}.thread")
        alone = call(Const(0, INDEX), Verbatim(count, INDEX), "0")
        portions = PORTIONS if loop.is_static else IRREGULAR_PORTIONS
        self._line(f"po_team {team};")
        tests.append(f"po_divide(&{team}, {count}, po_threads(), {portions})")
        with self._braces(f"if ({' && '.join(tests)})"):
            self._line("#pragma omp parallel")
            with self._braces(f"for (po_turn {turn} = {{po_thread(), 0, 0, 0}}; po_take(&{team}, &{turn});)"):
                self._line(f"po_report(&{team}, {shared});" if may_stop else f"{shared};")
        with self._braces("else"):
            self._line(f"{team}.status = {alone};" if may_stop else f"{alone};")
        if may_stop:
            self._line(f"if (({self._names['$status']} = {team}.status)) goto {self._names['$done']};")

    def _task(self, loop: ir.For, private: Iterable[ir.Register]) -> tuple[str, list[str], bool]:
        """Writes it. Gives its name, its arguments after the first three, and whether it may stop."""
        printer, integer = self._printer, self._type_name(INDEX)
        first, last, thread = (self._names[f"${name}"] for name in ("first", "last", "thread"))
        outer = self._code, self._vectors, self._evaluator, printer.pointers
        visible = dict(self._visible)
        targets = {
            t.array
            for each in assignments(loop.body)
            for t in each.targets
            if isinstance(t, Load) and not t.indices
        }
        cells = {name for name in targets if self._names[name] in visible and name not in printer.pointers}
        printer.pointers, self._in_parallel = {*printer.pointers, *cells}, True
        self._begin(Code(self._names, printer.constants))
        for register in private:
            self._declare_register(register)
        with self._binding(loop.variable):
            self._note_range(loop)
            name, sign = self._names[loop.variable], "<" if loop.step > 0 else ">"
            with self._braces(
                f"for ({integer} {name} = {first}; {name} {sign} {last}; {name} += {loop.step})"
            ):
                self._block(loop.body)
        self._fence()
        lines = [line.replace("po_thread()", thread) for line in self._code.lines()]
        self._code, self._vectors, self._evaluator, printer.pointers = outer
        self._in_parallel, self._visible = False, visible
        visible = visible | {
            x.identifier: f"{x.element_type(printer)} *restrict {x.identifier}" for x in self.buffers
        }
        used, addressed = words(lines), {self._names[name] for name in cells}
        parameters = [f"{integer} {each}" for each in (first, last, thread)]
        arguments, copies = [], []
        for identifier, declaration in visible.items():
            if identifier not in used:
                continue
            type_name = declaration.removesuffix(identifier)
            if is_vector := type_name.startswith("po_") and "*" not in type_name:
                # The team's own function knows no vectors.
                address = self._names.fresh(f"{identifier}_at")
                copies.append(f"{declaration} = *{address};")
                declaration = f"const {type_name}*{address}"
            parameters.append(
                f"{type_name}*restrict {identifier}" if identifier in addressed else declaration
            )
            arguments.append("&" * (is_vector or identifier in addressed) + identifier)
        may_stop = any("return POLYOPT_" in line for line in lines)
        name = f"{self._name}_task{len(self.tasks) + 1}"
        head = declarator(f"po_function {'int' if may_stop else 'void'} {name}", parameters)
        self.tasks.append(
            "\n".join([head, "{", *indented([*copies, *lines, *["return 0;"] * may_stop]), "}"])
        )
        return name, arguments, may_stop

    # Storage

    def _allocate(self, node: ir.Allocate) -> None:
        array, printer = node.array, self._printer
        if not array.shape or ir.is_allocated_late(array, self._sizes):
            outer = dict(self._visible)
            super()._allocate(node)
            self._visible = outer
            return
        printer.arrays = {**printer.arrays, array.name: array}
        spelled, count = self._type_name(array.dtype), constant_value(element_count(array))
        size = count * array.dtype.itemsize if count else MOST_STACK_BYTES
        on_stack = size <= min(MOST_STACK_ARRAY_BYTES, MOST_STACK_BYTES - self._stack_bytes)
        if on_stack:
            start = self._names[f"${array.name}_memory"]
            self._line(f"{spelled} {start}[{count}] __attribute__((__aligned__(64)));")
        else:
            if (key := (array, self._in_parallel)) not in self._aligned:
                identifier = self._names.fresh(f"{array.name}_memory")
                self._aligned[key] = AlignedBuffer(identifier, *key, len(self._aligned))
                self.buffers.append(self._aligned[key])
            start = self._aligned[key].start(printer)
        self._stack_bytes += size * on_stack
        self._line(f"{spelled} *const {self._names[array.name]} = {start};")
        outer = self._visible
        self._visible = outer | {self._names[array.name]: f"{spelled} *restrict {self._names[array.name]}"}
        self._block(node.body)
        self._visible = outer
        self._stack_bytes -= size * on_stack

    def _resize(self, node: ir.Resize) -> None:
        values = tuple(self._evaluator.value(extent).expr for extent in node.end.indices)
        super()._resize(replace(node, end=node.end.with_children(values)))
