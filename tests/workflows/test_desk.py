"""Promotion by name template, the commands on a name pattern, and forecasts from a model directory."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow.artifacts import download_artifacts
from scipy.stats import binom

import foretick
from foretick.errors import ConfigError, DataError
from foretick.orchestration.name_templates import fill_name_template
from foretick.serving.predictor import Predictor
from foretick.testing import simulated_prices
from foretick.tracking import ledger
from foretick.tracking.registry import Registry, is_valid_name
from foretick.tracking.store import open_store

TABLES = {symbol: simulated_prices(480, seed) for seed, symbol in enumerate("ABC")}
NAMES = ["desk-A", "desk-B", "desk-C"]


def write_prices(bar_count):
    Path("prices").mkdir(exist_ok=True)
    for symbol, table in TABLES.items():
        table[:bar_count].to_csv(f"prices/{symbol}.csv", index=False)


@pytest.fixture(scope="module")
def template(empty_workspace, tmp_path_factory):
    """A project with a champion for each symbol, and the `Batch` that they were promoted from."""
    directory = tmp_path_factory.mktemp("desk")
    shutil.copytree(empty_workspace, directory / "mlruns")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        write_prices(400)
        batch = foretick.train("model=naive", "horizon=2", "engine.workers=1", data=Path("prices"))
        assert list(foretick.promote(batch, name="desk-{symbol}")) == NAMES
    return directory, batch


@pytest.fixture
def workspace(template, tmp_path, monkeypatch):
    shutil.copytree(template[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_template_gives_each_name_its_own_run_and_gate(template, workspace, cli):
    _, batch = template
    desk = foretick.promote(best=True, name="desk-{symbol}")
    assert [(result.run_id, result.changed) for result in desk.results.values()] == [
        (batch[symbol].run_id, False) for symbol in TABLES
    ]
    assert foretick.promote(batch["A"], name="{symbol} {interval} {target} h{horizon}").name == "A daily close h2"
    foretick.promote(batch["C"], name="new-B")
    exit_status, output = cli("promote", "--best", "--name", "new-{symbol}")
    assert (exit_status, "Error: new-B: " in output, "1 of 3 names failed" in output) == (1, True, True)
    assert list(foretick.forecast("new-*").summary["symbol"]) == ["A", "C", "C"]
    assert "put {symbol} in --name" in cli("promote", "--best", "--name", "one")[1]


def test_rejected_or_untrained_symbol_of_a_batch_stops_no_other(template, workspace):
    _, batch = template
    foretick.promote(batch["C"], name="new-A")
    desk = foretick.promote(foretick.Batch(batch.results, {"D": DataError("No bars.")}), name="new-{symbol}")
    assert (list(desk), list(desk.errors)) == (["new-B", "new-C"], ["new-A", "new-D"])
    with pytest.raises(foretick.GateError, match="new-A holds C's"):
        desk["new-A"]
    assert (desk.summary["error"].iloc[-1], desk.summary["version"].dtype) == ("No bars.", "Int64")
    with pytest.raises(ConfigError, match="name='one' cannot hold a Batch's symbols"):
        foretick.promote(batch, name="one")


@pytest.mark.parametrize(
    ("symbol", "expected"),
    [
        *((symbol, symbol) for symbol in ("^GSPC", "BRK-B", "EURUSD=X", "000001.SZ", "贵州茅台")),
        ("*ST康美", "_ST康美"),
        ("BTC/USD", "BTC_USD"),
        ("S&P 500 (TR)", "S&P 500 _TR_"),
        ("=Apple Inc.", "_Apple Inc_"),
    ],
)
def test_template_gives_any_symbol_a_valid_name(symbol, expected):
    assert fill_name_template("{symbol}", {"symbol": symbol}) == expected
    assert is_valid_name(expected)


def test_symbols_with_one_name_are_reported(workspace):
    table = pd.concat([TABLES["A"].assign(symbol="X/Y"), TABLES["B"].assign(symbol="X:Y")])
    batch = foretick.train("model=naive", "engine.workers=1", "tracking.experiment=pairs", data=table)
    desk = foretick.promote(batch, name="{symbol}")
    assert (desk.results, "gives one name to X/Y, X:Y" in str(desk.errors["X_Y"])) == ({}, True)
    with pytest.raises(ConfigError, match=r"differ in symbol \(X/Y, X:Y\). Promote each by its id"):
        foretick.promote(best=True, experiment="pairs", name="{symbol}")["X_Y"]
    assert foretick.promote(batch["X:Y"], name="{symbol}").name == "X_Y"
    assert foretick.forecast("X_Y", table).symbol == "X:Y"


def test_runs_of_another_horizon_under_one_name_are_reported(template, workspace):
    foretick.train("model=naive", "horizon=1", data=Path("prices/A.csv"))
    message = "differ in horizon (1, 2). Add {horizon} to --name"
    existing = foretick.promote(best=True, name="desk-{symbol}")
    assert (existing["desk-A"].run_id, existing["desk-B"].notes) == (template[1]["A"].run_id, [])
    assert message in existing["desk-A"].notes[0]
    new = foretick.promote(best=True, name="new-{symbol}")
    assert (list(new), message in str(new.errors["new-A"])) == (["new-B", "new-C"], True)


def test_brackets_make_a_pattern_unless_the_name_is_registered(workspace, client):
    assert list(foretick.forecast("desk-[AC]")) == ["desk-A", "desk-C"]
    client.rename_registered_model("desk-B", name := "desk-B [old]?")
    assert [command(name).symbol for command in (foretick.forecast, foretick.refit, foretick.monitor)] == ["B"] * 3


def test_pattern_forecasts_refits_and_monitors_every_name(workspace, cli):
    for bar_count in (400, 430):  # the second command replaces the file of the first
        write_prices(bar_count)
        assert cli("forecast", "desk-*", "--output", "next.csv")[0] == 0
    table = pd.read_csv("next.csv")
    assert " ".join(table) == "name symbol origin date step forecast lower upper"
    assert set(table["origin"]) == {f"{TABLES['A']['date'][429]:%F}"}
    np.testing.assert_allclose(table["forecast"], np.repeat([bars["close"][429] for bars in TABLES.values()], 2))
    np.testing.assert_allclose(table["upper"][2:4], foretick.forecast("desk-B").table["upper"])
    assert list(foretick.refit("desk-[AB]*").summary["version"]) == [2, 2]
    assert list(foretick.refit("desk-?", TABLES).summary["version"]) == [3, 3, 2]
    for _ in range(2):
        exit_status, output = cli("monitor", "desk-*", "--output", "ledger.csv")
    assert (exit_status, "3 too early to judge" in output) == (0, True)
    scored = pd.read_csv("ledger.csv").dropna(subset="actual")
    assert list(scored)[:4] == ["name", "symbol", "origin", "date"]
    np.testing.assert_allclose(scored["actual"], np.ravel([bars["close"][400:402] for bars in TABLES.values()]))


@pytest.mark.parametrize("command", ["forecast", "refit", "monitor"])
def test_failed_names_stop_no_other_and_exit_with_status_1(workspace, client, cli, command):
    Path("prices/A.csv").unlink()
    client.delete_registered_model_alias("desk-B", "champion")
    exit_status, output = cli(command, "desk-*")
    assert (exit_status, "2 of 3 names failed" in output) == (1, True)
    assert all(text in output for text in ("Error: desk-A: ", "Error: desk-B: desk-B has no champion", "\ndesk-C "))


def test_exception_in_one_model_is_reported_in_the_json_and_stops_no_other(workspace, cli, monkeypatch):
    forecast = Predictor.forecast_with_risk
    monkeypatch.setattr(
        Predictor, "forecast_with_risk", lambda self, prices: forecast(self, prices.symbol != "A" and prices)
    )
    exit_status, output = cli("forecast", "desk-*", "--format", "csv", "--output", "next.json")
    record = json.loads(Path("next.json").read_text())
    assert [result["name"] for result in record["results"]] == NAMES[1:]
    assert (exit_status, record["errors"]["desk-A"].startswith("AttributeError")) == (1, True)
    assert len(pd.read_csv(io.StringIO(output), nrows=4).dropna()) == 4


def test_output_keeps_no_earlier_forecast_when_every_name_fails(workspace):
    foretick.forecast("desk-*", output="next.csv")
    assert list(foretick.forecast("desk-*", "absent", output="next.csv").errors) == NAMES
    assert pd.read_csv("next.csv").empty


def test_alarm_level_is_corrected_for_the_names_and_an_alarm_outranks_an_error(workspace, cli):
    miss_counts = {"A": 17, "B": 30}
    assert 0.001 / 3**2 < binom.sf(16, 60, 0.12) < 0.001
    with open_store() as store:
        for symbol, miss_count in miss_counts.items():
            champion, table = Registry(store, f"desk-{symbol}").require_champion(), TABLES[symbol]
            origins, steps = np.repeat(np.arange(400, 460), 2), np.tile([1, 2], 60)
            dates, closes = table["date"].to_numpy(), table["close"].to_numpy()[origins]
            rows = pd.DataFrame({"origin": dates[origins], "date": dates[origins + steps], "step": steps})
            upper = np.where((steps == 1) & (origins < 400 + miss_count), 0, 10 * closes)
            rows = rows.assign(forecast=closes, baseline=closes, lower=0.0, upper=upper)
            ledger.insert_forecast(store.workspace, f"desk-{symbol}", champion, rows)
    write_prices(480)
    Path("prices/C.csv").unlink()
    assert foretick.monitor("desk-A").status == "alarm"
    assert list(foretick.monitor("desk-*").summary["status"][:2]) == ["healthy", "alarm"]
    exit_status, output = cli("monitor", "desk-*")
    assert (exit_status, "Alarm: desk-B: Its 90% intervals" in output, "Error: desk-C" in output) == (3, True, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["forecast", "other-*"], "No champion's name matches 'other-*'. Models with a champion: desk-A, desk-B"),
        (["promote", "--best", "--name", "desk-{ticker}"], "Use the fields {symbol}, {interval}"),
        (["promote", "abcdef", "--name", "m", "--selection", "best"], "--selection best has no effect without --best"),
        (["rollback", "desk-*"], "'desk-*' is a pattern, but this command takes one name"),
        (["forecast", "./prices"], "prices is not a foretick model"),
    ],
)
def test_invalid_arguments_print_one_error_line(workspace, cli, arguments, message):
    exit_status, output = cli(*arguments)
    assert (exit_status, output.count("\n"), message in output) == (1, 1, True)


def test_model_directory_forecasts_without_a_workspace(workspace, client, cli, tmp_path_factory, monkeypatch):
    write_prices(410)
    expected, other_directory = foretick.forecast("desk-A").table, tmp_path_factory.mktemp("other")
    download_artifacts(client.get_model_version_download_uri("desk-A", "1") + "/", dst_path=str(other_directory / "m"))
    shutil.copytree(other_directory / "m", "desk-B")
    assert [foretick.forecast(name).symbol for name in ("desk-B", "./desk-B")] == ["B", "A"]
    monkeypatch.chdir(other_directory)
    assert cli("forecast", "m", "--data", workspace / "prices" / "A.csv", "--output", "next.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("next.csv").iloc[:, 1:], expected.iloc[:, 1:])
    assert sorted(path.name for path in other_directory.iterdir()) == ["m", "next.csv"]
    with pytest.raises(DataError, match="not A's"):
        foretick.forecast(Path("m"), TABLES["B"])
