"""show, deps, check, bench and plot, as a user calls them."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from polyopt.cli.main import COMMANDS, main

MATMUL = str(Path(__file__).parents[2] / "examples" / "matmul.py")
FILES = {
    "two.py": """\
print("loading")


def diagonal(A):
    m, n = A.shape
    for i in range(1, m):
        for j in range(n - 1):
            A[i, j] = A[i - 1, j + 1] + 1


def total(x):
    s = 0.0
    for i in range(len(x)):
        s += x[i]
    return s
""",
    "own.py": """\
import polyopt as po


@po.kernel(schedule='split("i", 5)')
def double(x):
    for i in range(len(x)):
        x[i] *= 2
""",
    "scale.c": "void scale(int n, float a[n]) { for (int i = 0; i < n; i++) a[i] *= FACTOR; }\n",
    "line.isl": "domain = [n] -> { S[i] : 0 < i < n }\nreads = { S[i] -> A[i - 1] }\n"
    "writes = { S[i] -> A[i] }\nschedule = { S[i] -> [i] }\n",
    "syntax.py": "def f(:\n",
    "raises.py": "x = 1\ny = x / 0\n",
    "exits.py": "raise SystemExit(3)\n",
    "loop.py": "def f(A):\n    with A[0]:\n        pass\n",
    "nan.py": "import numpy as np\ndef f(A):\n    for i in range(len(A)):\n        A[i] = np.nan\n",
    "empty.py": "",
    "data.py": """\
def collatz(starts, lengths):
    for i in range(len(starts)):
        n = starts[i]
        while n != 1:
            n = n >> 1 if n & 1 == 0 else 3 * n + 1
            lengths[i] += 1


def move(particles, dt):
    for i in range(len(particles)):
        particles[i]["x"] += dt * particles[i]["v"]


def jitter(rng, x):
    x += rng.random(len(x))


def example(n):
    import numpy as np

    return np.ones(n, [("x", "f8"), ("v", "f8")]), 0.5
""",
    "steps.txt": '# by hand\nreorder("k", "j")\n  .vectorize("j", 2)\n',
}


@pytest.fixture
def polyopt(tmp_path, monkeypatch, capsys):
    """Runs a command among the files above, and gives its exit code, stdout and stderr."""
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return lambda *args: (main(args), *capsys.readouterr())


def test_show_prints_a_module_that_runs(polyopt):
    code, out, err = polyopt("show", MATMUL, "--dtype", "float32")
    assert (code, err) == (0, "assuming matmul(A: float32[:, :], B: float32[:, :], C: float32[:, :])\n")
    namespace, (A, B), C = {}, np.arange(18, dtype="f").reshape(2, 3, 3), np.zeros((3, 3), "f")
    exec(out, namespace)
    namespace["matmul"](A, B, C)
    np.testing.assert_array_equal(C, A @ B)


def test_the_schedule_comes_from_the_command_line_then_the_file(polyopt):
    assert polyopt("show", "own.py", "--emit", "script")[1] == 'split("i", 5)\n'
    assert polyopt("show", "own.py", "--emit", "script", "--as-written")[1] == "\n"
    out = polyopt("show", MATMUL, "--emit", "script", "--schedule", "@steps.txt")[1]
    assert out == 'reorder("k", "j").vectorize("j", 2)\n'


def test_what_a_file_prints_is_not_a_result(polyopt):
    code, out, err = polyopt("show", "two.py:total", "--json", "--as-written")
    assert code == 0 and "loading" in err
    assert json.loads(out)["assumed"] == {"x": "float64[:]"}


def test_c_and_isl_text(polyopt):
    assert "a[i] *= 3.0" in polyopt("show", "scale.c", "-DFACTOR=3", "--as-written")[1]
    assert "matches the source compiled as written" in polyopt("check", "scale.c", "-D", "FACTOR=3")[1]
    assert "S(i)" in polyopt("show", "line.isl", "--as-written")[1]
    assert "S -> S on A: flow; distance i = 1" in polyopt("deps", "line.isl", "--size", "9")[1]


def test_steps_before_a_refused_one_are_shown(polyopt):
    script = 'split("j", 2).parallel("i")'
    code, out, err = polyopt("show", "two.py:diagonal", "--steps", "--schedule", script)
    assert code == 1 and "# as written" in out and '# step 1: split("j", 2)' in out and "step 2" not in out
    assert 'error: parallel("i") would change the result' in err


def test_explain(polyopt):
    out = " ".join(
        polyopt("show", "two.py:diagonal", "--explain", "--as-written")[1].replace("#", "").split()
    )
    assert "i is not parallel: S0(" in out and "writes A[1, 1], and later S0(i=2, j=0) reads it" in out
    assert 'j is not parallel, but could be: parallel("j")' in out
    assert (
        "with partial results for its sum" in polyopt("show", "two.py:total", "--explain", "--as-written")[1]
    )
    assert "reassociate" in polyopt("show", "two.py:total", "--explain", "--strict-fp")[1]
    assert json.loads(polyopt("show", MATMUL, "--explain", "--json")[1])["explanation"]["reasons"]


def test_deps(polyopt):
    found = json.loads(polyopt("deps", "two.py:diagonal", "--json", "--size", "m=4", "--size", "11")[1])
    (dependence,) = found["dependences"]
    assert (dependence["kind"], dependence["distance"]) == ("flow", {"i": [1, 1], "j": [-1, -1]})
    assert [loop["parallel"]["legal"] for loop in found["loops"]] == [False, True]
    assert found["permutable"] == [] and found["counts"]["flops"] == 30
    skewed = polyopt("deps", "two.py:diagonal", "--json", "--schedule", 'skew("j", "i")')[1]
    assert json.loads(skewed)["permutable"] == [["i", "j"]]


def test_check(polyopt):
    code, out, _ = polyopt("check", "two.py:total", "--size", "37")
    assert code == 0 and out.startswith(
        "ok: total matches the source in plain Python on random data at x_dim0=37"
    )


def test_bench_times_each_function_of_each_file(polyopt):
    code, out, _ = polyopt("bench", "two.py", "own.py", "--size", "20", "--seconds", "0.01", "--json")
    results = json.loads(out)["results"]
    assert code == 0 and [(r["program"], r["flops"]) for r in results] == [
        ("diagonal", 361),
        ("total", 20),
        ("double", 20),
    ]
    assert all(r["speedup"] == r["as_written_seconds"] / r["seconds"] and r["comparisons"] for r in results)
    assert "GFLOP/s" in polyopt("bench", "own.py", "--size", "20", "--seconds", "0")[1]


def test_plot(polyopt):
    arguments = "plot", "two.py:diagonal", "--size", "4", "--schedule"
    assert polyopt(*arguments, 'split("j", 2)', "-o", "legal.svg")[0] == 0
    assert polyopt(*arguments, 'reorder("j", "i")', "-o", "refused.svg")[0] == 1
    assert ElementTree.parse("legal.svg").getroot().tag.endswith("svg")
    assert ["#d00000" in Path(name).read_text() for name in ("legal.svg", "refused.svg")] == [False, True]


def test_a_refusal_as_json(polyopt):
    code, out, _ = polyopt("show", "two.py:diagonal", "--json", "--schedule", 'reorder("j", "i")')
    error = json.loads(out)["error"]
    assert (code, error["type"], error["witness"]["array"]) == (1, "IllegalTransform", "A")
    assert polyopt("show", "two.py:diagonal", "--schedule", error["repair"])[0] == 0


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        ("", 2, "required: COMMAND"),
        ("show missing.py", 2, "there is no file missing.py"),
        ("show .", 2, ". is a folder"),
        ("show steps.txt", 2, "steps.txt is not a .py, .c or .isl file"),
        ("show two.py", 2, "say which, as in two.py:NAME: diagonal, total"),
        ("show two.py:sum", 2, "has no function or program sum; it has diagonal, total"),
        ("show empty.py", 2, "defines no function"),
        ("show own.py --schedule @missing", 2, "cannot read the script missing"),
        ("show own.py --schedule x --as-written", 2, "not allowed with"),
        ("check own.py --size n=3", 2, "double has no size n; its sizes are x_dim0"),
        ("check own.py --size big", 2, "--size takes a whole number or NAME=NUMBER, not 'big'"),
        ("check own.py --threads 0", 2, "must be from 1"),
        ("check own.py --dtype complex", 2, "invalid choice"),
        ("plot own.py -o out.txt", 2, "must end in .svg, .png or .pdf"),
        ("plot own.py -o missing/out.svg", 1, "missing/out.svg: No such file"),
        ("show syntax.py", 1, "syntax.py:1:"),
        ("show raises.py", 1, "raises.py:2: running the file raised ZeroDivisionError"),
        ("show exits.py", 1, "running the file raised SystemExit"),
        ("show loop.py", 1, "loop.py:2:"),
        ("show own.py --schedule tile(3", 1, "cannot read `tile(3`"),
        ("check nan.py", 1, "all NaN"),
        ("check line.isl", 1, "have no bodies"),
        ("bench own.py --size 999999999999", 1, "not enough memory"),
    ],
)
def test_mistakes(polyopt, args, code, message):
    status, out, err = polyopt(*args.split())
    assert (status, out) == (code, "") and message in err


@pytest.mark.parametrize("command", COMMANDS)
def test_help(polyopt, command):
    code, out, _ = polyopt(command, "--help")
    assert code == 0 and out.startswith(f"usage: polyopt {command}")


def test_colour(polyopt, monkeypatch):
    assert "\033" not in polyopt("show", "own.py")[1]
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\033[35mfor\033[0m" in polyopt("show", "own.py")[1]


def test_as_a_module_with_a_reader_that_stops():
    command = [sys.executable, "-m", "polyopt", "show", MATMUL, "--as-written"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        assert "Error" not in process.stderr.read()
    assert process.returncode == 0


@pytest.mark.parametrize(("keyword", "name"), [("", "twice"), (', name="scale"', "scale")])
def test_a_compute_program_without_a_name_takes_its_variable(tmp_path, capsys, keyword, name):
    (tmp_path / "k.py").write_text(
        'import polyopt as po\nX = po.placeholder((4,), name="X")\n'
        f"twice = po.program([X], [po.compute((4,), lambda i: 2 * X[i])]{keyword})\n"
    )
    assert main(["show", str(tmp_path / "k.py"), "--as-written"]) == 0
    assert f"def {name}(X):" in capsys.readouterr().out


def test_commands_on_a_loop_that_may_never_end(polyopt):
    found = json.loads(polyopt("deps", "data.py:collatz", "--size", "5", "--json")[1])
    assert [each["inside"] for each in found["statements"]] == [None, None, "S1", "S1"]
    assert [loop["parallel"]["legal"] for loop in found["loops"]] == [True, False]
    assert found["counts"]["uncounted"] == ["S2", "S3"]
    assert polyopt("plot", "data.py:collatz", "-o", "out.svg", "--as-written")[0] == 0
    code, out, _ = polyopt("bench", "data.py:collatz", "--size", "50", "--seconds", "0.01", "--json")
    (result,) = json.loads(out)["results"]
    assert (code, result["flops"], result["comparisons"][0]["data"]) == (0, None, "positive data")


def test_example_arguments_give_the_types_and_the_data(polyopt):
    code, _, err = polyopt("show", "data.py:move")
    assert code == 1 and "--args" in err
    code, out, err = polyopt("check", "data.py:move", "--args", "example(7)", "--as-written")
    assert (code, err) == (0, "") and "on these arguments at particles_dim0=7" in out
    code, _, err = polyopt("check", "data.py:move", "--args", "example()")
    assert code == 2 and "--args raised TypeError" in err


def test_a_generator_is_known_by_its_methods(polyopt):
    code, out, _ = polyopt("check", "data.py:jitter", "--size", "9", "--as-written", "--json")
    assert (code, json.loads(out)["assumed"]) == (0, {"rng": "Generator", "x": "float64[:]"})
