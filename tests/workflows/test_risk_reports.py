"""Value-at-risk in a run's files and verdict, in live forecasts and in a served model."""

import io
import json
from dataclasses import replace

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

import foretick
from foretick.config.settings import Settings
from foretick.errors import ConfigError
from foretick.testing import prices_from, simulated_prices

TABLE = simulated_prices(460)
MEASURES = ["value_at_risk", "expected_shortfall"]
FORECAST_COLUMNS = ["date", "step", "forecast", "lower", "upper"]


def read_risk_table(run):
    return pd.read_csv(io.BytesIO(run.files["risk.csv"]), parse_dates=["origin", "date"])


def promote_run(run, name="m"):
    foretick.promote(run, name=name, force=True, reason="test")


@pytest.mark.parametrize(
    "settings",
    [
        ["model=har", "target=volatility"],
        pytest.param(["model=drift"], marks=pytest.mark.integration),
        pytest.param(["model=drift", "target=return"], marks=pytest.mark.integration),
    ],
)
def test_live_and_served_risk_equal_backtested_risk(workspace, client, cli, settings):
    settings = [*settings, "horizon=5", "backtest.validation=80", "backtest.refit_every=20"]
    promote_run(foretick.train(*settings, "backtest.test=40", data=TABLE[:400]))
    backtest = read_risk_table(foretick.train(*settings, "backtest.test=100", data=TABLE))
    assert " ".join(backtest) == "origin date split level value_at_risk expected_shortfall actual"
    expected = backtest[backtest["origin"] == TABLE["date"][414]]
    TABLE[:415].to_csv("bars.csv", index=False)

    result = foretick.forecast("m", "bars.csv")
    assert list(result.table) == FORECAST_COLUMNS
    assert list(result.risk["date"]) == list(expected["date"])
    assert "Risk over the 5 bars" in str(result)
    assert ("one bar's log return" in str(result)) == (result.target == "volatility")
    for _ in range(2):  # the second command replaces the file
        assert cli("forecast", "*", "--data", "bars.csv", "--risk", "--output", "risk.csv")[0] == 0
    foretick.export_model("m", "exported")
    exported = foretick.forecast("./exported", "bars.csv")
    for risk in (
        result.risk,
        pd.DataFrame(json.loads(result.to_json())["risk"]),
        pd.read_csv("risk.csv"),
        exported.risk,
    ):
        np.testing.assert_allclose(risk[["level", *MEASURES]], expected[["level", *MEASURES]], rtol=1e-9)

    model = mlflow.pyfunc.load_model("exported")
    served, risk_columns = model.predict(TABLE[:415]), [f"{name}_{n}" for n in ("97_5", "99") for name in MEASURES]
    assert list(served) == model.metadata.signature.outputs.input_names() == FORECAST_COLUMNS + risk_columns
    assert served.to_dict("records")[0]["value_at_risk_99"] is None
    np.testing.assert_allclose(served[risk_columns].to_numpy()[-1].tolist(), np.ravel(expected[MEASURES]), rtol=1e-9)
    # Only the stored scores cover the origins before these bars.
    np.testing.assert_allclose(foretick.forecast("m", TABLE[300:415]).risk[MEASURES], expected[MEASURES], rtol=5e-3)


def test_failure_is_in_console_summary_tag_and_comparison(workspace, client):
    returns = np.random.default_rng(0).normal(0, 0.01, 700)
    returns[450::40], returns[451::40], returns[452::40] = -0.05, -0.1, -0.2
    run = foretick.train("model=naive", "backtest.test=260", data=prices_from(returns))
    assert (run.verdict, run.risk_verdict) == ("no_better", "failed")
    assert json.loads(run.files["summary.json"])["risk_verdict"] == "failed"
    assert client.get_run(run.run_id).data.tags["foretick.risk_verdict"] == "failed"
    verdict_line = next(line for line in str(run).splitlines() if line.startswith("Verdict"))
    assert all(phrase in verdict_line for phrase in ("value-at-risk failed", "too often", "cluster", "understates"))
    rows = read_risk_table(run).query("split == 'test' and level == 0.99")
    assert run.metrics["test_risk_99_breach_rate"] == (rows["actual"] < -rows["value_at_risk"]).mean()
    comparison = foretick.compare(run)
    assert "The value-at-risk of naive failed" in comparison.verdicts[0]
    assert "VaR failed" in str(comparison)
    assert list(comparison.leaderboard["risk_verdict"]) == ["failed"]
    assert "value-at-risk failed" in str(foretick.promote(best=True, name="desk-{symbol}"))


def test_run_without_levels_serves_only_forecast_columns(workspace, client):
    run = foretick.train("model=naive", "backtest.var_levels=[]", data=TABLE)
    assert (run.risk_verdict, "risk.csv" in run.files) == (None, False)
    promote_run(run)
    model = mlflow.pyfunc.load_model(client.get_model_version_download_uri("m", "1"))
    assert list(model.predict(TABLE)) == model.metadata.signature.outputs.input_names() == FORECAST_COLUMNS
    assert foretick.forecast("m", TABLE).risk.empty
    with pytest.raises(ConfigError, match="m has no value-at-risk"):
        foretick.forecast("m", TABLE, risk=True)


@pytest.mark.parametrize("levels", ["[0.025]", "[97.5]", "0.99", "[high]"])
def test_invalid_levels_raise_config_error(workspace, levels):
    with pytest.raises(ConfigError, match=r"backtest.var_levels=.*such as \[0.975,0.99\]"):
        foretick.train(f"backtest.var_levels={levels}", data=TABLE)


@pytest.mark.integration
def test_only_sweep_winner_has_risk_and_other_levels_start_new_study(workspace, client):
    settings = ["model=ewma", "target=volatility", "sweep.trials=2", "engine.workers=1"]
    sweep = foretick.sweep(*settings, data=TABLE)
    assert client.get_run(sweep.sweep_id).data.tags["foretick.risk_verdict"] == sweep.risk_verdict
    assert "test_risk_99_breach_rate" in sweep.metrics
    assert not any("risk" in name for name in client.get_run(sweep.trials["run_id"][0]).data.metrics)
    assert foretick.sweep(*settings, data=TABLE).sweep_id == sweep.sweep_id
    assert "test_risk_95_breach_rate" in foretick.sweep(*settings, "backtest.var_levels=[0.95]", data=TABLE).metrics


@pytest.mark.integration
def test_run_stored_without_adaptive_intervals_replays_and_serves_its_own_intervals(workspace, monkeypatch):
    settings, table = ["model=ewma", "target=volatility", "backtest.validation=900"], simulated_prices(1400)
    adaptive, make_run_spec = foretick.train(*settings, data=table), Settings.make_run_spec
    monkeypatch.setattr(
        Settings,
        "make_run_spec",
        lambda *arguments: replace(make_run_spec(*arguments), adapt_volatility_intervals=False),
    )
    earlier = foretick.train(*settings, data=table)
    assert earlier.forecasts["lower"].iloc[-1] != adaptive.forecasts["lower"].iloc[-1]
    for name, run in {"earlier": earlier, "adaptive": adaptive}.items():
        assert foretick.replay(run).matches
        promote_run(run, name)
        assert foretick.forecast(name, table[:-1]).table["lower"][0] == pytest.approx(run.forecasts["lower"].iloc[-1])


def test_replay_detects_altered_risk(workspace):
    run = foretick.train("model=naive", data=TABLE)
    (path,) = workspace.glob("mlruns/**/risk.csv")
    pd.read_csv(path).assign(value_at_risk=1.0).to_csv(path, index=False)
    assert foretick.replay(run).differences == ["value_at_risk differs in 368 of 368 rows."]
