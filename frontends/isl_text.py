"""Programs written in isl's notation: a domain, accesses and a schedule. Their statements have no bodies."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import islpy as isl

from polyopt import limits
from polyopt.errors import Location, SourceError
from polyopt.frontends.files import read_source
from polyopt.model.budgets.lock import locked
from polyopt.model.budgets.work import allow_for_statements, reading
from polyopt.model.dtypes import DType
from polyopt.model.expr import Var
from polyopt.model.polyhedra.affine import IN, OUT, SET, isl_name, size_names
from polyopt.model.polyhedra.text_limits import TooLarge, parsed
from polyopt.model.program import Array, Parameter, Program, Role, fresh_name
from polyopt.model.statement import Access, Statement
from polyopt.model.tree_from_isl import tree_from_times

_EXAMPLES = {
    "domain": "[n] -> { S[i] : 0 <= i < n }",
    "reads": "{ S[i] -> A[i - 1] }",
    "writes": "{ S[i] -> A[i] }",
    "schedule": "{ S[i] -> [i] }",
}
_ENTRY = re.compile(r"^[ \t]*(\w+)[ \t]*:?=|^(\w+)[ \t]*:|[{}]", re.MULTILINE)


@dataclass(frozen=True)
class _Part:
    name: str
    text: str
    location: Location | None = None

    def error(self, reason: str) -> SourceError:
        return SourceError(f"{self.name}: {reason}", self.location)

    def parsed(self, kind: Any) -> Any:
        # isl stops at the end of the first object, and would ignore whatever follows.
        is_whole = kind is isl.Schedule or re.fullmatch(r"[^{}]*\{[^{}]*\}\s*", self.text)
        try:
            if is_whole and self.text.isascii() and "\0" not in self.text:
                return parsed(kind, self.text)
        except TooLarge as error:
            raise self.error(str(error)) from None
        except isl.Error:
            pass
        raise self.error(
            f"this is not in isl's notation, such as {_EXAMPLES[self.name]}. Every size must be listed "
            "before the first ->, and every expression must be affine"
        )

    def position(self, statement: str) -> int:
        found = re.search(rf"\b{re.escape(statement)}\s*\[", self.text)
        return found.start() if found else 0


@locked
def from_isl(domain: Any, reads: Any = None, writes: Any = None, schedule: Any = None) -> Program:
    """A program for analysis and printing, from isl text or islpy objects.

    `domain` is a union of sets, one for each statement. `reads` and `writes` map instances to elements.
    `schedule` is a map to times or a schedule tree; without one, each statement has a nest of its own.
    """
    given = {"domain": domain, "reads": reads, "writes": writes, "schedule": schedule}
    parts = {name: _Part(name, _text(name, value)) for name, value in given.items() if value is not None}
    return _program("kernel", parts, None)


def load_isl(path: str | os.PathLike[str]) -> Program:
    """The program in a file of entries such as `domain := ...;`, named as the arguments of `from_isl`."""
    file = os.fspath(path)
    parts: dict[str, _Part] = {}
    for part in _entries(file):
        if part.name not in _EXAMPLES:
            raise part.error(f"the entries of a file are {', '.join(_EXAMPLES)}")
        if parts.setdefault(part.name, part) is not part:
            raise part.error("it is given twice")
    name = re.sub(r"\W|^(?=\d)", "_", Path(file).stem)
    return _program(name, parts, Location(file, 1))


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str) and not hasattr(value, "to_str"):
        raise SourceError(f"{name} must be text such as {_EXAMPLES[name]!r}, not {type(value).__name__}")
    return value if isinstance(value, str) else str(value.to_str())


def _entries(file: str) -> Iterator[_Part]:
    text = re.sub(r"\r\n?", "\n", read_source(file).removeprefix("\ufeff"))
    text = re.sub(r"(#|//).*", "", text).encode(errors="replace").decode()
    heads, depth = [], 0
    for found in _ENTRY.finditer(text):
        depth += {"{": 1, "}": -1}.get(found[0], 0)
        if found.lastindex and not depth:
            heads.append(found)

    def location(offset: int) -> Location:
        number = text.count("\n", 0, offset)
        return Location(file, number + 1, 0, text.split("\n")[number])

    if stray := re.search(r"\S", text[: heads[0].start() if heads else None]):
        raise SourceError(
            f"expected an entry such as domain := {_EXAMPLES['domain']};", location(stray.start())
        )
    for head, end in zip(heads, [*(head.start() for head in heads[1:]), None], strict=False):
        name = (head[1] or head[2]).lower()
        value = text[head.end() : end].rstrip().removesuffix(";")
        yield _Part(f"{name}s" if name in ("read", "write") else name, value, location(head.start()))


def _program(name: str, parts: Mapping[str, _Part], location: Location | None) -> Program:
    with reading(name, location):
        return _assembled(name, parts, location)


def _assembled(name: str, parts: Mapping[str, _Part], location: Location | None) -> Program:
    if "domain" not in parts:
        raise SourceError(f"a domain is needed, such as {_EXAMPLES['domain']}", location)
    domains = _domains(parts["domain"])
    allow_for_statements(len(domains))
    accesses: dict[str, list[Access]] = {statement: [] for statement in domains}
    ranks: dict[str, int] = {}
    for part in (parts[kind] for kind in ("reads", "writes") if kind in parts):
        for statement, access in _accesses(part, domains, ranks):
            accesses[statement].append(access)
    times = _times(parts.get("schedule"), domains)
    used = [*domains.values(), *times.values(), *(each.relation for own in accesses.values() for each in own)]
    sizes = list(dict.fromkeys(size for each in used for size in size_names(each)))
    for clash in ranks.keys() & {*sizes, *domains}:
        raise SourceError(f"{clash} names both an array and a size or a statement", location)
    statements = [
        _statement(each, domain, accesses[each], {*sizes, *ranks}, parts["domain"].location)
        for each, domain in domains.items()
    ]
    parameters = tuple(map(Parameter, (*sizes, *ranks)))
    arrays = {array: _array(array, rank, sizes) for array, rank in ranks.items()}
    order = tree_from_times({each: times[each.name] for each in statements}, {*sizes, *arrays})
    return Program(name, parameters, arrays, tuple(sizes), tuple(statements), order, location=location)


def _array(name: str, rank: int, sizes: list[str]) -> Array:
    """Its extents are new sizes, which are added to `sizes`."""
    extents = [fresh_name(f"{name}_dim{axis}", sizes) for axis in range(rank)]
    sizes += extents
    return Array(name, DType.FLOAT64, tuple(map(Var, extents)), Role.ARGUMENT)


def _domains(part: _Part) -> dict[str, isl.Set]:
    is_too_many = len(set(re.findall(r"\b(\w+)\s*\[", part.text))) > limits.MAX_STATEMENTS
    sets = None if is_too_many else part.parsed(isl.UnionSet).get_set_list()
    if sets is None or not 0 < sets.n_set() <= limits.MAX_STATEMENTS:
        raise part.error(f"there must be between 1 and {limits.MAX_STATEMENTS} statements with instances")
    domains: dict[str, isl.Set] = {}
    for points in map(sets.get_at, range(sets.n_set())):
        name = _tuple_name(part, points, "each statement needs a name, as in S[i]")
        if points.dim(SET) > limits.MAX_LOOP_DEPTH:
            raise part.error(f"{name} has more than {limits.MAX_LOOP_DEPTH} dimensions")
        if not points.is_bounded():
            raise part.error(f"{name} has infinitely many instances: bound each variable on both sides")
        if domains.setdefault(name, points) is not points:
            raise part.error(f"{name} has two different numbers of dimensions")
    return dict(sorted(domains.items(), key=lambda item: part.position(item[0])))


def _tuple_name(part: _Part, points: isl.Set, advice: str) -> str:
    name = None if points.is_params() or points.is_wrapping() else points.get_tuple_name()
    if not name or isl_name(name) != name:
        raise part.error(f"{name} cannot be used as a name" if name else advice)
    return str(name)


def _by_statement(
    part: _Part, union: isl.UnionMap, domains: Mapping[str, isl.Set]
) -> Iterator[tuple[str, isl.Map]]:
    maps = union.get_map_list()
    for relation in sorted(map(maps.get_at, range(maps.n_map())), key=str):
        name = _tuple_name(part, relation.domain(), "each map must start from a statement, as in S[i] -> ...")
        if name not in domains:
            raise part.error(f"there is no statement {name}; the domain has {', '.join(domains)}")
        if relation.dim(IN) != domains[name].dim(SET):
            raise part.error(
                f"{name} has {relation.dim(IN)} dimensions, but {domains[name].dim(SET)} in the domain"
            )
        yield name, relation


def _accesses(
    part: _Part, domains: Mapping[str, isl.Set], ranks: dict[str, int]
) -> Iterator[tuple[str, Access]]:
    for name, relation in _by_statement(part, part.parsed(isl.UnionMap), domains):
        array = _tuple_name(part, relation.range(), "each array needs a name, as in S[i] -> A[i]")
        if ranks.setdefault(array, relation.dim(OUT)) != relation.dim(OUT):
            raise part.error(f"{array} has {relation.dim(OUT)} subscripts here and {ranks[array]} elsewhere")
        yield name, Access(array, relation.intersect_domain(domains[name]), part.name == "writes")


def _statement(
    name: str, domain: isl.Set, accesses: list[Access], taken: set[str], location: Location | None
) -> Statement:
    iterators: list[str] = []
    for n in range(domain.dim(SET)):
        wanted = (domain.get_dim_name(SET, n) or f"i{n}").replace("'", "_")
        iterators.append(fresh_name(wanted, {*taken, *iterators}))
        domain = domain.set_dim_name(SET, n, isl_name(iterators[-1]))
    return Statement(name, tuple(iterators), domain, location=location, declared_accesses=tuple(accesses))


def _times(part: _Part | None, domains: Mapping[str, isl.Set]) -> dict[str, isl.Map]:
    """Instances at one time run in the order of the domain's text, and then of their own coordinates."""
    given = {name: isl.Map.from_domain(domain) for name, domain in domains.items()}
    if part is not None:
        given = _scheduled(part, domains)
    depth = max(time.dim(OUT) for time in given.values())
    times = {}
    for number, (name, domain) in enumerate(domains.items()):
        padding = ", ".join(["0"] * (depth - given[name].dim(OUT)) + [str(number)])
        time = given[name].flat_range_product(
            isl.Map.from_domain_and_range(domain.universe(domain.space), isl.Set(f"{{ [{padding}] }}"))
        )
        for n in range(domain.dim(SET)):
            if not time.intersect_domain(domain).is_injective():
                coordinate = isl.PwAff.var_on_domain(isl.LocalSpace.from_space(domain.space), SET, n)
                time = time.flat_range_product(isl.Map.from_pw_aff(coordinate))
        times[name] = time
    return times


def _scheduled(part: _Part, domains: Mapping[str, isl.Set]) -> dict[str, isl.Map]:
    is_tree = re.match(r"\s*(#.*\s*)*\{?\s*domain\s*:", part.text)
    try:
        union = part.parsed(isl.Schedule).get_map() if is_tree else part.parsed(isl.UnionMap)
    except isl.Error:
        raise part.error("a tree with extension or expansion nodes is not supported") from None
    times: dict[str, isl.Map] = {}
    for name, relation in _by_statement(part, union, domains):
        time = relation.flatten_range().reset_tuple_id(OUT)
        if name in times or not time.intersect_domain(domains[name]).is_single_valued():
            raise part.error(f"it gives an instance of {name} more than one time")
        times[name] = time
    for name, domain in domains.items():
        if name not in times or not domain.is_subset(times[name].domain()):
            raise part.error(f"it gives no time to {'some instances of ' if name in times else ''}{name}")
    return times
