"""The disk cache: never stale, and any trouble with it only costs a recompile."""

import errno
import json
import os
import pwd
import shutil
from pathlib import Path

import numpy as np
import pytest

import polyopt as po
import polyopt.compiled
from polyopt.cli.main import main
from polyopt.model.budgets.compilation import compilation
from polyopt.runtime import cache
from tests.scripts import output_of, run_script, start_script

OFFSET = 1


def shifted(x):
    return x + OFFSET


def fill(A):
    for i in range(len(A)):
        A[i] = shifted(i)


def filled(dtype=float, **options):
    A = np.zeros(3, dtype)
    po.kernel(fill, **options)(A)
    return A.tolist()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYOPT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    """Grows by one each time that code is generated."""
    made, generate = [], polyopt.compiled.generate
    monkeypatch.setattr(polyopt.compiled, "generate", lambda *args: made.append(1) or generate(*args))
    return made


def test_the_key_covers_whatever_decides_the_code(compilations, monkeypatch):
    def is_new(expected=(1, 2, 3), **options):
        before = len(compilations)
        assert filled(**options) == filled(**options) == list(expected)
        return len(compilations) == before + 1

    assert is_new()
    assert not is_new(threads=1)
    assert is_new(dtype=np.int8)
    assert is_new(strict_fp=True)
    assert is_new(schedule='split("i", 2)')
    monkeypatch.setitem(globals(), "OFFSET", 5)
    assert is_new([5, 6, 7])
    monkeypatch.setitem(globals(), "shifted", lambda x: -x)
    assert is_new([0, -1, -2])
    monkeypatch.setattr(cache, "_VERSIONS", "another release")
    assert is_new([0, -1, -2])


def test_programs_and_schedules_are_known_by_their_structure(compilations):
    def constant(value):
        return po.program([], [po.compute((3,), lambda i: po.where(i > 0, value, 1.0), name="C")])

    for _ in range(2):
        assert not np.signbit(po.compile(constant(0.0))()[1])
        assert np.signbit(po.compile(constant(-0.0))()[1])
        po.compile(po.Schedule(constant(0.0)))
        po.compile(po.Schedule(constant(0.0)).split("i", 2))
        po.compile(po.Schedule(constant(0.0), target=po.Target(l1_bytes=4096)))
        assert len(compilations) == 5


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:-900] + bytes([content[-900] ^ 1]) + content[-899:],
    ],
)
def test_a_damaged_entry_is_replaced(folder, compilations, damage):
    filled(schedule="")
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert filled(schedule="") == filled(schedule="") == [1, 2, 3]
    assert len(compilations) == 2


def test_an_entry_under_another_name_is_not_trusted():
    cache.store("one", 1)
    os.replace(cache._path("one"), cache._path("two"))
    assert cache.load("two") is None


def test_a_folder_that_cannot_be_made(folder):
    folder.write_text("a file is in the way")
    assert filled(schedule="") == [1, 2, 3]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk(folder, monkeypatch, code):
    def fail(*args):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(cache.os, "replace", fail)
    assert filled(schedule="") == [1, 2, 3]
    assert not list(folder.iterdir())


def test_the_least_recently_used_go_first(folder, monkeypatch):
    monkeypatch.setenv("POLYOPT_CACHE_BYTES", "3500")
    for age, key in enumerate("abc"):
        cache.store(key, bytes(1000))
        os.utime(cache._path(key), (age, age))
    (folder / "notes.txt").write_bytes(bytes(9000))
    cache.load("a")
    cache.store("d", bytes(1000))
    assert [key for key in "abcd" if cache.load(key)] == ["a", "c", "d"]
    cache.clear()
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_it_can_be_turned_off(folder, monkeypatch):
    monkeypatch.setenv("POLYOPT_CACHE_BYTES", "0")
    filled(schedule="")
    assert not folder.exists()
    monkeypatch.setenv("POLYOPT_CACHE_BYTES", "lots")
    with pytest.raises(po.Error, match="POLYOPT_CACHE_BYTES must be a whole number of bytes, not 'lots'"):
        filled(schedule="")


def test_code_that_was_settled_for_is_not_kept(compilations, monkeypatch):
    def hurried(program, options):
        with compilation() as current:
            current.settle("out of time", None)
        return po.Schedule(program)

    monkeypatch.setattr(polyopt.compiled, "optimise", hurried)
    for _ in range(2):
        with pytest.warns(po.FallbackWarning, match="out of time"):
            filled()
    assert len(compilations) == 2


SCRIPT = """
    import sys
    import numpy as np
    import polyopt as po

    @po.kernel(schedule='parallel("i")')
    def square(A):
        for i in range(len(A)):
            A[i] = i * i

    stages = set()
    sys.setprofile(lambda frame, *_: stages.add(frame.f_code.co_name))
    A = np.zeros(4, int)
    square(A)
    sys.setprofile(None)
    print(A, sorted(stages & {"plain_ir", "compile_object", "source_of"}))
"""
COLD, WARM = "[0 1 4 9] ['compile_object', 'plain_ir', 'source_of']", "[0 1 4 9] []"


def test_processes_share_the_cache_until_polyopt_itself_changes(tmp_path):
    package = tmp_path / "polyopt"
    shutil.copytree(Path(po.__file__).parent, package)
    racing = [start_script(tmp_path, SCRIPT) for _ in range(2)]
    assert {output_of(process)[:9] for process in racing} == {"[0 1 4 9]"}
    assert run_script(tmp_path, SCRIPT) == WARM
    with (package / "codegen" / "lower.py").open("a") as file:
        file.write("# changed\n")
    assert run_script(tmp_path, SCRIPT) == COLD


def test_the_command_shows_and_clears(folder, capsys):
    cache.store("key", bytes(2**20))
    assert main(["cache"]) == 0
    assert (
        capsys.readouterr().out == f"folder   {folder}\nentries  1\nsize     1.0 MiB of at most 256.0 MiB\n"
    )
    assert main(["cache", "--clear", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["entries"] == 0
    assert cache.load("key") is None


@pytest.mark.parametrize("chosen", ["", "~/cache"])
def test_with_no_home_directory_the_cache_is_off(chosen, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("POLYOPT_CACHE_DIR", chosen)
    for name in "HOME", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert filled() == [1, 2, 3]
    assert not list(tmp_path.iterdir())
    main(["cache", "--clear", "--json"])
    shown = json.loads(capsys.readouterr().out)
    assert (shown["directory"], shown["entries"], shown["capacity"]) == (None, 0, 0)
    main(["cache"])
    assert "there is no home directory" in capsys.readouterr().out
