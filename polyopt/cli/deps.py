"""Print domains, accesses and dependences, and which loops are parallel or permutable.

The loops are those of the source, unless --schedule is given. With --size it also counts operations and
footprints.
"""

from __future__ import annotations

import argparse
import dataclasses
from typing import Any

from polyopt.cli.loading import load
from polyopt.cli.options import add_shared_options, script
from polyopt.cli.output import columns, print_json, styled
from polyopt.frontends.c import Assume
from polyopt.model.analysis.members import listing
from polyopt.model.display import Listed, access_texts
from polyopt.model.polyhedra.affine import user_text
from polyopt.model.program import Program
from polyopt.tools.check.sizing import sizes_text
from polyopt.tools.counting import Counts, counts
from polyopt.tools.explain import LoopFacts, analyse_loops, distance, permutable_bands

add_arguments = add_shared_options


def run(options: argparse.Namespace) -> None:
    subject = load(options.file, options, Assume.NAMES)
    program = subject.program
    schedule = subject.as_written if script(options) is None else subject.schedule
    listed = list(listing(program))
    statements, dependences = list(map(_statement, listed)), _dependences(program, listed)
    loops, bands = analyse_loops(schedule), permutable_bands(schedule)
    counted = (
        None if subject.sizes is None else counts(schedule if schedule.script else program, subject.sizes)
    )
    if options.json:
        totals = counted and {**dataclasses.asdict(counted), "flops": counted.flops}
        found = {"statements": statements, "dependences": dependences, "loops": loops, "permutable": bands}
        print_json(**subject.heading(), sizes=program.sizes, **found, counts=totals)
        return
    sections = {
        "Statements": "\n".join(map(_statement_text, statements)),
        "Dependences": _dependences_text(dependences),
        "Loops": columns([_loop_row(loop) for loop in loops]),
        "Permutable, so they can be tiled together": "\n".join(f"  {', '.join(band)}" for band in bands),
    }
    if counted:
        sections[f"{'Counts' if counted.exact else 'Upper bounds'} at {sizes_text(counted.sizes)}"] = (
            _counts_text(counted)
        )
    print("\n\n".join(f"{styled(title, 'bold')}\n{text or '  none'}" for title, text in sections.items()))


def _statement(listed: Listed) -> dict[str, Any]:
    statement, at = listed.statement, listed.statement.location
    return {
        "name": statement.name,
        "inside": listed.inside or None,
        "iterators": statement.iterators,
        "file": at and at.file,
        "line": at and at.line,
        "source": at and at.text.strip(),
        "domain": user_text(statement.domain),
        "reads": access_texts(statement, listed.accesses, is_write=False),
        "writes": access_texts(statement, listed.accesses, is_write=True),
    }


def _statement_text(statement: dict[str, Any]) -> str:
    place = f"  line {statement['line']}: {statement['source']}" if statement["source"] else ""
    rows = [["domain", statement["domain"]]]
    rows += [
        [kind * (n == 0), text] for kind in ("reads", "writes") for n, text in enumerate(statement[kind])
    ]
    inside = f" in {statement['inside']}" * bool(statement["inside"])
    return f"  {styled(statement['name'], 'green')}{inside}{place}\n{columns(rows, '    ')}"


def _dependences(program: Program, listed: list[Listed]) -> list[dict[str, Any]]:
    statements = {each.statement.name: each.statement for each in listed}
    return [
        {
            **{field: getattr(dependence, field) for field in ("kind", "array", "source", "sink")},
            "distance": distance(statements, dependence),
            "relation": user_text(dependence.relation),
        }
        for dependence in program.dependences()
    ]


def _dependences_text(dependences: list[dict[str, Any]]) -> str:
    """Kinds that have the same pairs share an entry."""
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for found in dependences:
        groups.setdefault((found["array"], found["relation"]), []).append(found)
    lines = []
    for (array, relation), group in groups.items():
        kinds, first = styled(", ".join(found["kind"] for found in group), "green"), group[0]
        steps = ", ".join(f"{name} {_range_text(*ends)}" for name, ends in first["distance"].items())
        title = f"  {first['source']} -> {first['sink']} on {array}: {kinds}"
        lines += [title + f"; distance {steps}" * bool(steps), f"    {relation}"]
    return "\n".join(lines)


def _range_text(low: int | None, high: int | None) -> str:
    if low is None:
        return "any" if high is None else f"<= {high}"
    return f">= {low}" if high is None else f"= {low}" if low == high else f"from {low} to {high}"


def _loop_row(loop: LoopFacts) -> list[str]:
    if not loop.parallel.legal:
        return ["  " * loop.depth + loop.name, f"serial: {loop.parallel.reason}"]
    return ["  " * loop.depth + loop.name, " ".join(["parallel", loop.parallel.reason])]


def _counts_text(counted: Counts) -> str:
    totals = {f"instances of {name}": count for name, count in counted.instances.items()}
    totals |= {**counted.operations, "floating-point operations": counted.flops}
    arrays = [
        [name, *(f"{n:,}" for n in dataclasses.astuple(each))] for name, each in counted.footprints.items()
    ]
    head = ["array", "elements read", "written", "touched", "bytes"]
    table = (
        columns([[name, f"{count:,}"] for name, count in totals.items()]) + "\n\n" + columns([head, *arrays])
    )
    rest = f"\n\n  Not counted, since only data limits them: {', '.join(counted.uncounted)}"
    return table + rest * bool(counted.uncounted)
