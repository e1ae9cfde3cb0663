import gc
import signal
from collections import Counter

import pytest


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files")
    parser.addoption("--all", action="store_true", help="run every case of the sweeps")


def pytest_collection_modifyitems(config, items):
    """Every Nth case of a `sweep(one_in=N)` runs, unless all are asked for or some are named."""
    if config.getoption("--all") or config.option.keyword or any("::" in each for each in config.args):
        return
    seen, kept, left_out = Counter(), [], []
    for item in items:
        test, mark = item.nodeid.partition("[")[0], item.get_closest_marker("sweep")
        (left_out if mark and seen[test] % mark.kwargs["one_in"] else kept).append(item)
        seen[test] += 1
    items[:] = kept
    config.hook.pytest_deselected(items=left_out)


def pytest_collection_finish():
    """Full collections would otherwise walk every test and module again and again."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never read or fill the user's disk cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POLYOPT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def verified_ir():
    """Whatever a test compiles, in any process, is verified after each pass."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POLYOPT_VERIFY_IR", "1")
        yield


@pytest.fixture(scope="session", autouse=True)
def ctrl_c():
    """A shell's background job ignores SIGINT, and so would the processes that the tests start."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def golden(request):
    """golden(name, text) compares text with the file golden/NAME.txt beside the test."""

    def compare(name, text):
        path = request.path.parent / "golden" / f"{name}.txt"
        if request.config.getoption("--update-golden"):
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, encoding="utf-8")
        assert text == path.read_text(encoding="utf-8")

    return compare
