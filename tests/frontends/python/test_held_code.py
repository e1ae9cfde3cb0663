"""A kernel runs the code that Python holds, or is refused, whatever has become of its text."""

import ast
import builtins
import dataclasses
import functools
import importlib
import inspect
import linecache
import os
import pickle
import runpy
import subprocess
import sys
import types

import numpy as np
import pytest

import polyopt as po
from polyopt.frontends.python.source.function import source_of
from tests.frontends.python.agreement import agrees, data, defined, refusal
from tests.scripts import run_script

X = np.array([3.0, -2.0])
# Bodies of `f(x)` that differ by little, and give different results for X.
EDITS = [
    ("return x[0] > 0 and x[1] > 0", "return x[0] > 0 or  x[1] > 0"),
    ("return x[0] + x[1]", "return x[0] - x[1]"),
    ("return x[0] if x[1] > 0 else x[1]", "return x[0] if not x[1] > 0 else x[1]"),
    ("return 1 if 3 in (1, 3) else 2", "return 1 if 3 not in (1, 3) else 2"),
    ("return x[0] in {1, 3} if 0 else np.copysign(x[0], 0.0)", "return np.copysign(x[0], -0.0)"),
    ("return x[0] in (1, 3)", "return x[0] in (1, 4)"),
    ("y = None\n    return 1 if y is None else 2", "y = None\n    return 1 if y is not None else 2"),
    ("return x[:1].sum()", "return x[1:].sum()"),
    ("return np.clip(x[0], a_min=1, a_max=2)", "return np.clip(x[0], a_max=1, a_min=2)"),
    ("return (lambda a, b: a - b)(x[0], x[1])", "return (lambda b, a: a - b)(x[0], x[1])"),
    (
        "s = 0.0\n    for v in x:\n        s += v\n        s *= 2\n    return s",
        "s = 0.0\n    for v in x:\n        s += v\n    s *= 2\n    return s",
    ),
    (
        "s = 0.0\n    for v in x:\n        if v < 0: continue\n        s += v\n    return s",
        "s = 0.0\n    for v in x:\n        if v < 0: pass\n        s += v\n    return s",
    ),
]
HEAD = "import numpy as np\nimport polyopt as po\n"


def text_of(body, decorator=""):
    return f"{HEAD}{decorator}\ndef f(x):\n    {body}\n"


def overwrite(path, text):
    """An edit that the time of the file does not show."""
    before = path.stat()
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """imported(name, text) writes a module and imports it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = []

    def load(name, text):
        (tmp_path / f"{name}.py").write_text(text)
        names.append(name)
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield load
    for name in names:
        del sys.modules[name]


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_a_reload_runs_the_new_code_and_the_old_kernel_the_old(old, new, imported, tmp_path):
    width = max(len(old), len(new))
    module = imported("edited", text_of(old.ljust(width), "@po.kernel"))
    linecache.getlines(module.__file__)
    before = module.f
    overwrite(tmp_path / "edited.py", text_of(new.ljust(width), "@po.kernel"))
    after = importlib.reload(module).f
    assert after(X) == after.py_func(X) != before.py_func(X) == before(X)


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_a_function_whose_text_is_lost_is_refused(old, new, tmp_path):
    path = tmp_path / "kernels.py"
    path.write_text(text_of(old))
    f = runpy.run_path(str(path))["f"]
    overwrite(path, text_of(new))
    assert "the file has changed since f was defined" in refusal(f, X).reason


@pytest.mark.parametrize("new", ["def f(x:", "", "f = 1", "async def f(x):\n    return x[0] + 1", "\0"])
def test_a_file_that_no_longer_defines_it_is_refused(new, tmp_path):
    path = tmp_path / "kernels.py"
    path.write_text("def f(x):\n    return x[0] + 1\n")
    f = runpy.run_path(str(path))["f"]
    path.write_text(new)
    assert refusal(f, X).location.file == str(path)


def test_a_function_without_source_is_refused():
    namespace = {}
    exec("def f(A): A[0] = 1", namespace)
    assert "the source of f cannot be found" in refusal(namespace["f"], data(1)).reason


def test_a_helper_in_another_file(imported, tmp_path):
    helpers = imported("helpers", "def g(x):\n    return x[0] > 0 and x[1] > 0\n")
    f = imported("user", text_of("return helpers.g(x)", "import helpers\n@po.kernel")).f
    overwrite(tmp_path / "helpers.py", "def g(x):\n    return x[0] > 0 or  x[1] > 0\n")
    with pytest.raises(po.SourceError, match="the file has changed since g was defined"):
        f(X)
    importlib.reload(helpers)
    assert f(X)


def test_an_edit_elsewhere_in_the_file_does_no_harm(tmp_path):
    path = tmp_path / "kernels.py"
    path.write_text("def f(x):\n    return x[5]\n")
    f = runpy.run_path(str(path))["f"]
    path.write_text("def f(x):\n    return x[0]\n\n\ndef f(x):\n    # moved\n    return x[5]\n")
    assert po.kernel(f)(np.arange(6)) == 5
    with pytest.raises(IndexError, match=r"kernels\.py:7"):
        po.kernel(f)(X)


def test_bytecode_that_differs_only_in_padding_is_the_same():
    body = "def f(x):\n    for v in x:\n        if v > 0:\n{}            x[0] = 1\n    return x[0]"
    padded, plain = (defined(body.format(line)).__code__ for line in ("            pass\n", ""))
    assert padded.co_code != plain.co_code
    assert po.kernel(types.FunctionType(padded.replace(co_filename=plain.co_filename), {}))(X.copy()) == 1


def test_a_huge_function_is_refused_before_it_is_read():
    f = defined("def f(x):\n" + "    x[0] += x[1] * 2\n" * 10_000)
    assert "more than 100000 bytecode instructions" in refusal(f, X).reason


def test_encodings_and_line_ends(tmp_path):
    path = tmp_path / "kernels.py"
    body = "if True:\r\n\tdef f(A):\r\n\t\t'''é\r\n\fx'''\r\n\t\tA[0] += 2"
    for content in f"\ufeff{body}".encode(), f"# coding: latin-1\n{body}0".encode("latin-1"):
        path.write_bytes(content)
        agrees(runpy.run_path(str(path))["f"], (data(1),))


def test_the_disk_cache_holds_what_its_key_says(tmp_path):
    """The first process edits the file under a function, and the others must not find the wrong code."""
    old, new = (text_of(body) for body in EDITS[0])
    script = """
        import pathlib, sys
        sys.dont_write_bytecode = True
        import numpy as np, polyopt as po, edited
        pathlib.Path("edited.py").write_text({!r})
        try:
            print(po.kernel(edited.f)(np.array([3.0, -2.0])))
        except po.SourceError:
            print("refused")
    """
    for held, on_disk, expected in (old, new, "refused"), (old, old, "False"), (new, new, "True"):
        (tmp_path / "edited.py").write_text(held)
        assert run_script(tmp_path, script.format(on_disk)) == expected


def test_stale_bytecode_is_never_taken_for_the_text(imported, tmp_path, monkeypatch):
    """Python itself misses an edit that keeps the size and the time, if it has a `.pyc`."""
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    old, new = (text_of(body) for body in EDITS[1])
    module = imported("stale", old)
    overwrite(tmp_path / "stale.py", new)
    f = importlib.reload(module).f
    assert f(X) == 1
    assert "__pycache__ is stale" in refusal(f, X).reason


@pytest.mark.parametrize(
    "line",
    [
        "fs = lambda x: x[0], lambda x: x[1], lambda x: x[0], lambda y: y[1] * 2",
        "a = lambda x: x[0] + 1; b = lambda x: x[0] + 1.5; fs = a, b",
        "fs = [(lambda k: lambda x: x[0] * k)(k) for k in (2, 3)] + [lambda x: (lambda x: -x)(x[1])]",
        "fs = (lambda x: lambda x: x[1])(0), (lambda x, g=lambda x: x[0] - 7: g)(0), lambda x: x[0]",
        "fs = [(lambda x: x[0]) if 0 else (lambda x: x[1]), lambda x: np.abs(x[1])]",
    ],
)
def test_several_lambdas_on_a_line(line):
    for function in defined(f"import numpy as np\n{line}\nf = fs"):
        agrees(function, (X,))


def test_functions_of_one_name_are_told_apart():
    text = """
def make(k):
    if k > 1:
        def f(x):
            def g(v): return v * k
            return g(x[0])
    else:
        def f(x):
            def g(v): return v + k
            return g(x[0])
    return f
f = make(1), make(2), make(3)
"""
    assert [po.kernel(f)(X) for f in defined(text)] == [4, 6, 9]


def test_private_names_in_a_class():
    text = """
__gain, _Filter__gain = 2, 10
class Filter:
    __bias = 1
    @staticmethod
    def f(__x):
        __y = __x[0] * __gain
        return __y + Filter.__bias
f = Filter.f
"""
    assert po.kernel(defined(text))(X) == 31


def test_constants_that_do_not_equal_themselves():
    agrees(defined("def f(x):\n    return x + (1e999 - 1e999)"), (X,))


def test_future_imports_are_followed():
    text = "def f(x):\n    def g(v: float) -> float:\n        return v + 1\n    return g(x[0])\n"
    assert po.kernel(defined(f"from __future__ import annotations\n{text}"))(X) == 4


def test_an_assertion_that_pytest_rewrote_is_checked_like_the_rest(monkeypatch):
    def f(x):
        assert len(x) == 2, "a pair"
        return x[0] > 0 and x[1] > 0

    with open(__file__, encoding="utf-8") as file:
        lines = file.readlines()
    line = f.__code__.co_firstlineno + 1
    lines[line] = lines[line].replace("and", "or")
    monkeypatch.setitem(linecache.cache, "<edited>", (0, None, lines, "<edited>"))
    moved = types.FunctionType(f.__code__.replace(co_filename="<edited>"), globals())
    assert "the file has changed" in refusal(moved, X).reason
    assert not po.kernel(f)(X)
    with pytest.raises(po.ArgumentError, match="a pair"):
        po.kernel(f)(np.ones(3))


def test_assertions_are_left_out_when_python_leaves_them_out(tmp_path):
    (tmp_path / "main.py").write_text(
        f'''{HEAD}
@po.kernel
def f(x):
    """Its docstring goes with -OO."""
    assert len(x) == 2
    return x[0] + (1 if __debug__ else 2)
try:
    print(f(np.ones(2)), f(np.ones(3)))
except po.ArgumentError:
    print(f(np.ones(2)), "refused")
'''
    )
    for options, expected in ([], "2.0 refused"), (["-OO"], "3.0 3.0"):
        command = [sys.executable, "-B", *options, "main.py"]
        assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == expected


def test_code_that_was_rewritten_is_refused():
    text = "def f(x):\n    return x[0] + 1\n"
    tree, namespace = ast.parse(text), {}
    tree.body[0].body[0].value.op = ast.Sub()
    exec(compile(tree, defined(text).__code__.co_filename, "exec"), namespace)
    assert "a tool has rewritten the code of f" in refusal(namespace["f"], X).reason


def test_every_function_of_real_modules_is_recognised():
    for module in dataclasses, inspect, po.model.expr:
        functions = [value for value in vars(module).values() if inspect.isfunction(value)]
        own = [function for function in functions if function.__code__.co_filename == module.__file__]
        assert len(own) > 3
        for function in own:
            assert source_of(function).definition.name == function.__code__.co_name


def test_a_helper_is_followed_when_its_code_or_defaults_are_replaced():
    g = defined("def f(v, k=1, *, m=1):\n    return v * k + m")
    f = po.kernel(defined("def f(x):\n    return g(x[0])", g=g))
    for change in (
        lambda: None,
        lambda: setattr(g, "__defaults__", (5,)),
        lambda: setattr(g, "__kwdefaults__", {"m": 7}),
        lambda: g.__kwdefaults__.update(m=9),
        lambda: setattr(g, "__code__", defined("def f(v, k=0, *, m=0):\n    return v - k - m").__code__),
    ):
        change()
        assert f(X) == f.py_func(X)


def test_a_wrapper_is_not_mistaken_for_the_kernel_inside():
    inner = po.kernel(lambda x: x[0])

    @functools.wraps(inner)
    def doubled(x):
        return 2 * inner(x)

    assert po.kernel(doubled)(X) == po.kernel(lambda x: doubled(x))(X) == 6


@dataclasses.dataclass
class Mode:
    name: str


def test_objects_that_are_only_compared_are_followed_too(monkeypatch):
    fast, slow, mode = object(), object(), Mode("a")
    text = "def f(x):\n    return (CHOICE is FAST) + 2 * (MODE == WANTED) + 4 * (TAG == b'a') + 8 * SHARED"
    monkeypatch.setattr(builtins, "SHARED", 0, raising=False)
    f = po.kernel(defined(text, CHOICE=fast, FAST=fast, MODE=mode, WANTED=Mode("a"), TAG=b"a"))
    for change in (
        lambda: None,
        lambda: f.py_func.__globals__.update(CHOICE=slow),
        lambda: setattr(mode, "name", "b"),
        lambda: f.py_func.__globals__.update(TAG=b"b"),
        lambda: monkeypatch.setattr(builtins, "SHARED", 1),
    ):
        change()
        assert f(X) == f.py_func(X)


def test_versions_of_one_file_travel_side_by_side(tmp_path):
    path, pickles = tmp_path / "kernels.py", []
    for body in EDITS[0]:
        path.write_text(text_of(body))
        linecache.getlines(str(path))
        pickles.append(pickle.dumps(po.kernel(runpy.run_path(str(path))["f"])))
    path.write_text(text_of("return 7"))
    (tmp_path / "pickles").write_bytes(pickle.dumps(pickles))
    script = """
        import pathlib, pickle, numpy as np
        kernels = [pickle.loads(each) for each in pickle.loads(pathlib.Path("pickles").read_bytes())]
        print(*(kernel(np.array([3.0, -2.0])) for kernel in kernels))
    """
    assert run_script(tmp_path, script) == "False True"


def test_a_pickle_from_another_python_is_refused(monkeypatch):
    pickled = pickle.dumps(po.kernel(lambda x: x))
    monkeypatch.setattr("polyopt.model.pickling.MAGIC_NUMBER", b"next")
    with pytest.raises(po.Error, match="pickled by another version of Python"):
        pickle.loads(pickled)


CELLS = [
    "from __future__ import annotations\nimport asyncio, numpy as np, polyopt as po",
    "X = np.array([3.0, -2.0])",
    "def g(v):\n    return v[0] > 0 and v[1] > 0",
    "@po.kernel\ndef f(x):\n    def h(v: Undefined): return g(v)\n    return h(x)\nprint(f(X))",
    "def g(v):\n    return v[0] > 0 or v[1] > 0\nprint(f(X))",
    "import math\n%time pass\nawait asyncio.sleep(0)\n@po.kernel\ndef f(x):\n    return math.fabs(x[1])\n"
    "print(f(X))",
    "%%capture\nimport math\n@po.kernel\ndef f(x):\n    return math.floor(x[1])",
    "print(f(X))",
    "import math\nfs = lambda x: math.fabs(x[0]), lambda x: math.fabs(x[1])\n"
    "print(*(po.kernel(f)(X) for f in fs))",
    "%load_ext autoreload\n%autoreload 2\nimport helpers\n@po.kernel\ndef f(x):\n    return helpers.g(x)\n"
    "print(f(X))",
    "import os\nwith open('helpers.py', 'w') as file:\n"
    "    file.write('import math\\n\\ndef g(x):\\n    # edited\\n    return math.fabs(x[1])\\n')\n"
    "os.utime('helpers.py', (4e9, 4e9))",
    "print(f(X))",
]


def test_notebook_cells(tmp_path):
    pytest.importorskip("IPython")
    (tmp_path / "helpers.py").write_text("import math\n\ndef g(x):\n    return math.fabs(x[0])\n")
    script = f"""
        import os
        os.environ["IPYTHONDIR"] = "ipython"
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        for cell in {CELLS!r}:
            shell.run_cell(cell, store_history=True).raise_error()
    """
    printed = [line for line in run_script(tmp_path, script).splitlines() if " time" not in line]
    assert printed == ["False", "True", "2.0", "-2", "3.0 2.0", "3.0", "2.0"]


@pytest.mark.skipif(sys.version_info < (3, 13), reason="older Pythons keep no text of a command")
def test_a_command_line_program():
    program = f"{text_of('return np.abs(x)', '@po.kernel')}print(f(-2))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "2"
