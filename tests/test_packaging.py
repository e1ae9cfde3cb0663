"""Installed outside the checkout, polyopt runs with no C compiler, beside a user's own `codegen.py`."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGED = ("pyproject.toml", "README.md", "LICENSE", "polyopt", "frontends", "codegen")
MAIN_JOB = """
import shutil
import numpy as np
import codegen, frontends
import polyopt as po

@po.kernel
def matmul(A, B, C):
    for i in range(A.shape[0]):
        for j in range(B.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]

A, C = np.arange(67.0 * 67).reshape(67, 67), np.zeros((67, 67))
matmul(A, A, C)
print(np.array_equal(C, A @ A), codegen.OWNER, frontends.OWNER, shutil.which("cc"), po.__file__)
"""

pytestmark = pytest.mark.skipif(
    not os.environ.get("POLYOPT_TEST_PACKAGING"),
    reason="pip fetches setuptools; set POLYOPT_TEST_PACKAGING=1",
)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def pip(*arguments):
    return run(sys.executable, "-m", "pip", *arguments, "--no-deps", "--quiet")


def as_wheel(source):
    pip("wheel", source, "--wheel-dir", source.parent)
    return next(source.parent.glob("polyopt-*.whl"))


def as_git_url(source):
    identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for arguments in ("init",), ("add", "."), (*identity, "commit", "-m", "Snapshot"):
        run("git", *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("packaged", [as_wheel, as_git_url])
def test_the_main_job_runs_when_installed(tmp_path, packaged):
    source, site, work = (tmp_path / name for name in ("source", "site", "work"))
    source.mkdir()
    for name in PACKAGED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, True, shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, source)
    pip("install", packaged(source), "--target", site)
    shutil.rmtree(source)
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "polyopt"}

    work.mkdir()
    (work / "job.py").write_text(MAIN_JOB)
    for name in "codegen", "frontends":
        (work / f"{name}.py").write_text("OWNER = 'user'")
    # Without `site`, the dependencies are found but an editable install of the checkout is not.
    paths = os.pathsep.join([str(site), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
    options = {
        "cwd": work,
        "env": {"PATH": "", "PYTHONPATH": paths, "POLYOPT_CACHE_DIR": str(work / "cache")},
    }
    assert run(sys.executable, "-S", "job.py", **options) == f"True user user None {site}/polyopt/__init__.py"
    assert "def matmul(" in run(sys.executable, "-S", site / "bin" / "polyopt", "show", "job.py", **options)
