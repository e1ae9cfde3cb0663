"""Finds loops and statements by their names or handles."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from polyopt.model.statement import Statement
from polyopt.model.tree import Loop
from polyopt.schedule.arguments import Misuse
from polyopt.schedule.handles import LoopRef, forward
from polyopt.schedule.nest import Nest


def loop_names(nest: Nest) -> dict[Loop, str]:
    """For each loop, in the order printed, the shortest name that means it alone."""
    uses = Counter(name for loop in nest.loops for name in {loop.name, *loop.aliases})
    return {loop: loop.name if uses[loop.name] == 1 else qualified_name(loop) for loop in nest.loops}


def qualified_name(loop: Loop) -> str:
    return f"{loop.statements[0]}.{loop.name}"


def script_name(nest: Nest, handle: Loop) -> str:
    """The name under which a script records a handle."""
    found = matching_loops(nest, handle)
    if matching_loops(nest, found[0].name) == found:
        return found[0].name
    loop = _only(handle.name, found)
    owner = next((name for name in loop.statements if name not in nest.copies), loop.statements[0])
    return f"{owner}.{loop.name}"


def find_loop(nest: Nest, name: LoopRef) -> Loop:
    """The one loop that "i", "S1.i" or a handle means."""
    return _only(name, matching_loops(nest, name))


def find_nested_loops(nest: Nest, names: Sequence[LoopRef]) -> list[Loop]:
    """Loops that lie one inside another, in the order named. One name may settle which another means."""
    matches = [matching_loops(nest, name) for name in names]
    chains = {
        tuple(next(loop for loop in path if loop in found) for found in matches)
        for path in (nest.paths[name] for loop in matches[0] for name in loop.statements)
        if all(any(loop in found for loop in path) for found in matches)
    }
    if len(chains) > 1:
        for n, name in enumerate(names):
            _only(name, [loop for loop in matches[n] if any(chain[n] is loop for chain in chains)])
    if not chains:
        raise Misuse(f"the loops {listed(names)} do not lie one inside another", loop_names(nest).values())
    return distinct(names, chains.pop())


def distinct(names: Sequence[LoopRef], loops: Sequence[Loop]) -> list[Loop]:
    for n, loop in enumerate(loops):
        if loop in loops[:n]:
            raise Misuse(f"the loop {names[n]!r} is named twice")
    return list(loops)


def matching_loops(nest: Nest, name: LoopRef) -> list[Loop]:
    """Every loop that answers to a name. There is at least one."""
    if isinstance(name, Loop):
        if found := forward(nest, name):
            return found
        problem = f"the handle {name!r} is of a loop that was split or removed, or of another program"
        raise unknown(problem, "loops", loop_names(nest).values())
    if not isinstance(name, str):
        raise unknown(f"a loop is named by a string, not {name!r}", "loops", loop_names(nest).values())
    owner, _, variable = name.rpartition(".")
    if owner:
        for statements in _statement_matches(nest, owner):
            around = (_loop_on_path(nest.paths[statement], variable) for statement in statements)
            if found := [loop for loop in dict.fromkeys(around) if loop is not None]:
                return found
    elif found := [loop for loop in nest.loops if name == loop.name or name in loop.aliases]:
        return [loop for loop in found if not nest.copies.issuperset(loop.statements)] or found
    raise unknown(f"there is no loop {name!r}", "loops", loop_names(nest).values(), name)


def _loop_on_path(path: tuple[Loop, ...], variable: str) -> Loop | None:
    named = [loop for loop in path if loop.name == variable]
    return next(iter(named or [loop for loop in path if variable in loop.aliases]), None)


def _only(name: LoopRef, found: Sequence[Loop]) -> Loop:
    if len(found) > 1:
        choices = [qualified_name(loop) for loop in found]
        raise Misuse(f"the loop name {name!r} is ambiguous: say {listed(choices, 'or')}", choices)
    return found[0]


def _statement_matches(nest: Nest, name: str) -> Iterator[list[str]]:
    """What a name may mean, best first: a statement, those that answer to it, those that write it."""
    statements = nest.program.by_name
    yield [name] if name in nest.paths else []
    yield [other for other in nest.paths if name in statements[other].aliases]
    yield [other for other in nest.paths if name in statements[other].arrays_written]


def find_statements(nest: Nest, name: str) -> list[Statement]:
    """The statements that answer to a name, in the order printed. There is at least one."""
    if isinstance(name, str):
        for found in _statement_matches(nest, name):
            if found:
                return [nest.program.by_name[statement] for statement in found]
    raise unknown(f"there is no statement {name!r}", "statements", nest.paths, str(name))


def names_near(nest: Nest, loop: Loop) -> set[str]:
    """The arrays, sizes, and loops round or inside `loop`, which a loop in its place must not hide."""
    nearby = {other.name for name in loop.statements for other in nest.paths[name] if other is not loop}
    return {*nearby, *nest.program.arrays, *nest.program.sizes}


def listed(names: Iterable[LoopRef], conjunction: str = "and") -> str:
    *others, last = (repr(name) for name in names)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def unknown(problem: str, kind: str, valid: Iterable[str], name: str = "") -> Misuse:
    names = list(valid)
    close = difflib.get_close_matches(name, names, n=1, cutoff=0.7)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    choices = f"the {kind} are {', '.join(names)}" if names else f"the program has no {kind}"
    return Misuse(f"{problem}{hint}; {choices}", names)
