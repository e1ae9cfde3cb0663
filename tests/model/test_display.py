"""A program's table shows a user's text as text."""

import html
import re

import numpy as np
import pytest
from markdown_it import MarkdownIt

from tests.frontends.python.agreement import defined, program


@pytest.mark.parametrize(
    "comment",
    [
        "`a`",
        "`` <b>bold</b> ``",
        "``` <img src=x> ```` [link](page) `",
        "a | b || c",
        r"a \| <i>b</i> \\| c \\",
        "</code></td> &amp; *stars* $x$",
        "one\u2028| two |",
    ],
)
def test_a_comment_stays_in_its_cell(comment):
    line = f"A[0] = 1  # {comment}"
    table = program(defined(f"def f(A):\n    {line}"), np.ones(1))._repr_markdown_()
    cells = re.findall("<td>(.*?)</td>", MarkdownIt().enable("table").render(table))
    assert len(cells) == 5
    spans = [re.fullmatch("<code>([^<]*)</code>", span)[1] for span in cells[1].split("<wbr>")]
    assert html.unescape("".join(spans)) == " ".join(line.splitlines())
