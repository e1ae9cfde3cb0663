"""A program's statements as readable text."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from polyopt.model.budgets.lock import locked
from polyopt.model.polyhedra.affine import user_text
from polyopt.model.statement import Access, Statement


class Listed(NamedTuple):
    """A statement as dependences speak of it."""

    statement: Statement
    accesses: tuple[Access, ...]  # with the subscripts of the source
    inside: str  # the statement whose body it is in, if any


def access_texts(statement: Statement, accesses: Iterable[Access], is_write: bool) -> list[str]:
    """In isl's notation, without what the statement's domain already says."""
    relations = (access.relation for access in accesses if access.is_write == is_write)
    brief = (relation.gist_domain(statement.domain).drop_unused_params() for relation in relations)
    return list(dict.fromkeys(map(user_text, brief)))


def _code_in_cell(text: str) -> str:
    """Markdown that shows any text as it is, inside one cell of a table."""
    fence = "`" * max([2, *(len(run) + 1 for run in re.findall("`+", text))])
    # Renderers disagree on whether a backslash undoes the escape of a bar, so the span ends between them.
    parts = re.split(r"(?<=\\)(?=\|)", " ".join(text.splitlines()))
    return "<wbr>".join(f"{fence} {part} {fence}".replace("|", r"\|") for part in parts)


@locked
def program_markdown(signature: str, statements: Iterable[Listed]) -> str:
    """A table with a row for each statement, as a notebook shows it."""

    def code(*texts: str) -> str:
        return "<br>".join(map(_code_in_cell, filter(None, texts)))

    rows = [["statement", "source", "domain", "reads", "writes"], ["---"] * 5]
    for statement, own, inside in statements:
        source = statement.location.text.strip() if statement.location else ""
        accesses = (code(*access_texts(statement, own, is_write)) for is_write in (False, True))
        name = code(statement.name) + f" in {code(inside)}" * bool(inside)
        rows.append([name, code(source), code(user_text(statement.domain)), *accesses])
    return "\n".join([f"Program {code(signature)}", "", *(f"| {' | '.join(row)} |" for row in rows)])
