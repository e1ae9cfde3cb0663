"""Scripts: chains of primitives as text, such as `split("i", 8).parallel("i_outer")`.

A script is parsed, never evaluated. Its arguments are literals.
"""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from polyopt import limits
from polyopt.errors import ScheduleError

_MAX_NESTING = 8
_TOKEN = re.compile(
    r"""#[^\n]*|"{3}.*?"{3}|'{3}.*?'{3}|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[^#"'()\[\]{}]+|.""",
    re.DOTALL,
)


@dataclass(frozen=True)
class Step:
    """One call of a primitive."""

    name: str
    args: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        keywords = (f"{name}={_literal_text(value)}" for name, value in self.keywords.items())
        return f"{self.name}({', '.join([*map(_literal_text, self.args), *keywords])})"


def format_script(steps: Iterable[Step]) -> str:
    return ".".join(map(str, steps))


def _literal_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal_text(k)}: {_literal_text(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal_text, value))}]"
    value = getattr(value, "name", value)  # an intrinsic goes by its name
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def parse_script(script: str) -> list[Step]:
    """The steps of a script. Line breaks and `#` comments may stand anywhere between tokens."""
    if not isinstance(script, str):
        raise ScheduleError(f"a script is a string, not {type(script).__name__}")
    if len(script) > limits.MAX_SOURCE_BYTES:
        raise ScheduleError(f"the script is longer than the limit of {limits.MAX_SOURCE_BYTES} characters")
    texts = list(islice(_step_texts(script), limits.MAX_SCRIPT_STEPS + 1))
    if len(texts) > limits.MAX_SCRIPT_STEPS:
        raise ScheduleError(f"the script has more than the limit of {limits.MAX_SCRIPT_STEPS} steps")
    return [_parse_step(text) for text in texts]


def _step_texts(script: str) -> Iterator[str]:
    """Cut after each call, since Python's parser would recurse once for each link of the chain."""
    depth, tokens = 0, []
    for token in _TOKEN.findall(script):
        if token.startswith("#"):
            continue
        tokens.append(token)
        depth += (token in "([{") - (token in ")]}")
        if depth > _MAX_NESTING:
            raise _malformed("".join(tokens), "its brackets are nested too deeply")
        if depth <= 0 and token == ")":
            yield "".join(tokens)
            tokens = []
    if "".join(tokens).strip():
        yield "".join(tokens)


def _parse_step(text: str) -> Step:
    text = text.strip().removeprefix(".").strip()
    call = parse_python(text)
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise _malformed(text, 'a step is a call of a primitive, such as split("i", 8)')
    keywords = {keyword.arg or "": _literal(keyword.value, text) for keyword in call.keywords}
    if "" in keywords or len(keywords) < len(call.keywords):
        raise _malformed(text, "each keyword is written out, once")
    return Step(call.func.id, tuple(_literal(arg, text) for arg in call.args), keywords)


def parse_python(text: str) -> ast.expr | None:
    """The syntax tree of an expression, or None if the text is not one."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _literal(node: ast.expr | None, step: str) -> Any:
    match node:
        case ast.Constant(str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.List(elements) | ast.Tuple(elements):
            return [_literal(element, step) for element in elements]
        case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
            pairs = {_literal(k, step): _literal(v, step) for k, v in zip(keys, values, strict=True)}
            if len(pairs) < len(keys):
                raise _malformed(step, "a key is given twice")
            return pairs
        case ast.Name(name):
            raise _malformed(step, f'names go in quotes, as in "{name}"')
    raise _malformed(step, "arguments are literal strings, numbers, lists and dictionaries")


def _malformed(step: str, reason: str) -> ScheduleError:
    shown = step if len(step) <= 80 else f"{step[:77]}..."
    return ScheduleError(f"cannot read `{shown}` in the script: {reason}")
