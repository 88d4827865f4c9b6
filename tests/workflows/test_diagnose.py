import pandas as pd
import pytest

import foretick
from foretick.testing import simulated_prices


def test_diagnosis_describes_all_bars_and_recovers_the_simulated_order(cli, workspace):
    table = simulated_prices(1500, autocorrelation=0.5)
    table.to_csv("prices.csv", index=False)
    code, output = cli("diagnose", "data=file", "data.path=prices.csv", "target=log_return", "output_dir=out")
    assert code == 0
    assert "Try model.p=1 model.d=0 model.q=0." in output
    pd.testing.assert_frame_equal(pd.read_csv("out/prices.csv"), pd.read_csv("prices.csv"))
    close = pd.read_csv("out/description.csv").iloc[0]
    assert close[["n", "mean", "sd", "min", "q1", "median", "q3", "max"]].tolist() == pytest.approx(
        table["close"].describe().tolist()
    )
    assert pd.read_csv("out/orders.csv")["model"].tolist()[-1] == "garch"
    assert (workspace / "out" / "correlograms.png").read_bytes().startswith(b"\x89PNG")


def test_tests_and_orders_exclude_the_test_span(workspace):
    table = simulated_prices()
    changed = table.copy()
    changed.iloc[-72:, 1:] *= 1.3
    first, second = (foretick.diagnose(data=prices) for prices in (table, changed))
    pd.testing.assert_frame_equal(first.tests, second.tests)
    pd.testing.assert_frame_equal(first.orders, second.orders)
    assert second.description["max"][0] > first.description["max"][0]


def test_too_few_bars_give_only_the_price_table(workspace):
    diagnosis = foretick.diagnose(data=simulated_prices(5))
    assert list(diagnosis.files) == ["prices.csv"]
    assert "10 values or more" in diagnosis.notes[-1]


@pytest.mark.integration
def test_diagnoses_in_workers_equal_single_symbol_diagnoses(workspace, monkeypatch):
    monkeypatch.setattr("foretick.execution.engines._MIN_POOL_WORKLOAD_SECONDS", 0)
    tables = {f"S{seed}": simulated_prices(200, seed) for seed in range(4)}
    long_table = pd.concat([table.assign(symbol=name) for name, table in tables.items()])
    batch = foretick.diagnose("data.symbol=S0,S1,NONE,S2,S3", "engine.workers=2", data=long_table, output_dir="out")
    assert (list(batch.results), list(batch.errors)) == (list(tables), ["NONE"])
    pd.testing.assert_frame_equal(batch.results["S3"].tests, foretick.diagnose(data=tables["S3"]).tests)
    assert pd.read_csv("out/summary.csv")["max"][3] == pytest.approx(tables["S3"]["close"].max())
