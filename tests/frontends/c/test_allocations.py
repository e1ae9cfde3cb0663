"""`malloc` and `calloc` in a region give temporaries."""

import re
from pathlib import Path

import pytest

import polyopt as po
from polyopt.cli.main import main
from polyopt.model.program import Role
from tests.c_reference import as_reference, call_c
from tests.c_runner import load_c, needs_gcc
from tests.frontends.c.test_control_flow import assert_agree

SOURCE = Path(__file__).with_name("allocations.c")
NAMES = re.findall(r"^F\((\w+)\)", SOURCE.read_text(), re.MULTILINE)


@needs_gcc
def test_the_jit_and_cc_match_gcc(tmp_path, capsys):
    marked = re.sub(
        r"(?ms)^(F\(\w+\) \{)$(.*?)^(    return 0;\n)?\}",
        r"\1\n#pragma scop\2#pragma endscop\n\3}",
        SOURCE.read_text(),
    )
    (tmp_path / "in.c").write_text(marked)
    assert main(["cc", str(tmp_path / "in.c"), "-o", str(tmp_path / "out.c")]) == 0
    assert not capsys.readouterr().err
    theirs, ours = as_reference(marked), load_c((tmp_path / "out.c").read_text(), ("-O0",))
    for name in NAMES:
        assert_agree(po.compile(po.Schedule(po.from_c(SOURCE, name))), theirs[name], name)
        assert_agree(lambda *given, name=name: call_c(ours[name], given, "int32"), theirs[name], name)


def test_a_flat_allocation_gets_rows():
    arrays = po.from_c(SOURCE, "transposed").arrays.values()
    assert [array.rank for array in arrays if array.role is Role.TEMPORARY and array.rank] == [2]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("float *t = malloc(4 * n); t[0] = 1; a[0] = t[0];", "a count times the sizeof"),
        ("float *t = malloc(x[0] * sizeof *t); t[0] = 1; a[0] = t[0];", "only on sizes"),
        ("free(a);", "only memory that was allocated in the region"),
        (
            "float *old = a; while (n--) { float *t = malloc(sizeof *t); *t = 2; *t += *old; old = t; }",
            "must be freed later in the same block",
        ),
    ],
)
def test_refusals(tmp_path, body, message):
    (tmp_path / "f.c").write_text(f"#include <stdlib.h>\nvoid f(int n, int *x, float *a) {{ {body} }}")
    with pytest.raises(po.SourceError, match=message):
        po.from_c(tmp_path / "f.c")


@pytest.mark.parametrize("after", ["return t;", "*kept = t; return 0;"])
def test_memory_that_outlives_a_region_is_not_replaced(tmp_path, capsys, after):
    region = "t = malloc(n * sizeof *t);\nfor (int i = 0; i < n; i++) t[i] = i;"
    text = f"float *f(int n, float **kept) {{\nfloat *t;\n#pragma scop\n{region}\n#pragma endscop\n{after} }}"
    (tmp_path / "f.c").write_text(f"#include <stdlib.h>\n{text}")
    assert main(["cc", str(tmp_path / "f.c")]) == 1
    assert "f.c:" in capsys.readouterr().err
