"""The trading section of `compare`."""

import io

import pandas as pd
import pytest

import foretick

pytestmark = pytest.mark.integration


def test_report_orders_simulations_by_validation_and_deflates_them_by_later_trials(prices_csv):
    run = foretick.train(*prices_csv, "tracking.run_name=<b>AR</b>", "strategy=long_flat", "strategy.cost_bps=100")
    simulation = foretick.simulate(run, "strategy=long_short", "strategy.delay=0")
    foretick.simulate(run, "strategy=long_short", "strategy.delay=0")
    foretick.simulate(foretick.train(*prices_csv, "model=drift"), "strategy=long_flat")

    comparison = foretick.compare(simulation, figures="png")
    table = pd.read_csv(io.BytesIO(comparison.files["trading.csv"]))
    assert table["strategy"].tolist() == ["long_short", "long_flat"]
    assert table["trials"].tolist() == [3, 3]
    assert table["test_sharpe"].tolist() == pytest.approx(
        [simulation.metrics["test_sharpe"], run.metrics["test_sharpe"]]
    )
    assert table["test_deflated_sharpe"][1] < run.metrics["test_deflated_sharpe"]
    report = comparison.files["report.html"].decode()
    assert "&lt;b&gt;AR&lt;/b&gt; with long_short delay=0, the best of 2 in validation Sharpe ratio" in report
    assert "<b>AR</b>" not in report
    assert {f"figures/trading-1/{name}.png" for name in ("equity", "drawdowns", "cost_sensitivity")} < set(
        comparison.files
    )
    assert "buy and hold" in str(comparison)


def test_labels_name_the_horizons_that_differ(prices_csv):
    for horizon in (1, 2):
        foretick.train(*prices_csv, model="drift", horizon=horizon, strategy="long_flat")
    comparison = foretick.compare()
    assert all(f"drift h{horizon} with long_flat" in str(comparison) for horizon in (1, 2))
    assert sorted(pd.read_csv(io.BytesIO(comparison.files["trading.csv"]))["horizon"]) == [1, 2]


def test_damaged_simulation_is_omitted_with_a_note(prices_csv, workspace, caplog):
    simulation = foretick.simulate(foretick.train(*prices_csv, "model=drift"), "strategy=long_flat")
    (path,) = workspace.glob(f"mlruns/artifacts/*/{simulation.run_id}/artifacts/returns.csv")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    assert "trading.csv" not in foretick.compare().files
    assert f"the trading of the run {simulation.run_id[:8]} is omitted" in caplog.text
