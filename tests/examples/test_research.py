"""The experiments, and the kernel over a Dask array."""

import csv
import importlib

import pytest


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize(("name", "rows"), [("tile_sizes", 4), ("fusion", 2)])
def test_an_experiment_gives_a_figure_and_its_table(name, rows, tmp_path):
    pytest.importorskip("matplotlib")
    importlib.import_module(f"examples.experiments.{name}").main(["--quick", "-o", str(tmp_path / "out.svg")])
    assert "po.auto" in (tmp_path / "out.svg").read_text(encoding="utf-8")
    table = [row for path in tmp_path.glob("*.csv") for row in csv.DictReader(path.read_text().splitlines())]
    assert [row["status"] for row in table] == ["ok"] * rows


def test_every_fusion_strategy_is_legal():
    pytest.importorskip("matplotlib")
    from examples.experiments import fusion

    assert len({str(fusion.schedule(strategy)) for strategy in fusion.STRATEGIES}) == 5


def test_a_kernel_over_a_dask_array(capsys):
    pytest.importorskip("dask.array")
    importlib.import_module("examples.dask_stencil").main()
    assert "match the plain loops" in capsys.readouterr().out
