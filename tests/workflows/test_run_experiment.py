from pathlib import Path

import pandas as pd
import pytest

import foretick
from foretick.config.compose import list_group_options
from foretick.testing import simulated_prices
from foretick.workflows import run_experiment

PRESET = """\
# @package _global_
defaults:
  - override /data: file
data:
  path: prices.csv
backtest:
  test: 40
plan:
  - train model=naive,drift backtest.mode=rolling,fixed
  - sweep model=arima sweep.trials=50
"""


@pytest.fixture
def preset(prices_csv, workspace):
    (workspace / "conf" / "experiment").mkdir(parents=True)
    (workspace / "conf" / "experiment" / "custom.yaml").write_text(PRESET)
    return ["--config-dir", "conf", "experiment=custom"]


def test_plan_applies_overrides_to_every_command_and_writes_a_report(cli, preset):
    status, output = cli("train", *preset, "backtest.mode=rolling", "sweep.trials=2", "output_dir=out")
    assert status == 0, output
    assert sorted(pd.read_csv("out/leaderboard.csv")["model"]) == ["arima", "drift", "naive"]
    assert len(pd.read_csv("out/2-sweep-arima/trials.csv")) == 2
    assert sorted(path.name for path in Path("out").glob("*-train-*")) == ["0-train-naive", "1-train-drift"]
    assert "Report: out/report.html" in output


def test_selecting_a_model_skips_the_plan_and_keeps_preset_settings(cli, preset):
    assert cli("train", *preset, "model=drift", "output_dir=out")[0] == 0
    assert (pd.read_csv("out/forecasts.csv")["split"] == "test").sum() == 40


def test_missing_data_stops_a_plan_with_one_message(cli, preset):
    status, output = cli("sweep", *preset, "data.path=absent.csv")
    assert (status, len(output.splitlines())) == (1, 1)


@pytest.mark.parametrize("name", list_group_options("experiment"))
def test_built_in_plan_is_valid(name):
    steps = run_experiment.plan_experiment([{"experiment": name}], None)[1]
    assert steps[0].command == "diagnose"
    assert {"backtest.mode=rolling", "backtest.mode=fixed"} <= {
        argument for step in steps for argument in step.label.split()
    }


def test_preset_directories_show_how_the_steps_of_a_line_differ(preset, workspace):
    line = "  - train model.p=2,3 model.q=1 backtest.mode=fixed tracking.run_name=a/b\n"
    (workspace / "conf" / "experiment" / "custom.yaml").write_text(PRESET.partition("  - train")[0] + line)
    steps = run_experiment.plan_experiment([{"experiment": "custom", "output_dir": "out"}], "conf")[1]
    assert [step.overrides[-1]["output_dir"].name for step in steps] == ["0-train-a_b-p=2", "1-train-a_b-p=3"]


def test_suspended_days_are_dropped_by_default(workspace):
    table = simulated_prices(9)[["date", "close", "volume"]]
    table.loc[4:6, ["close", "volume"]] = [table["close"][3], 0]
    assert len(foretick.diagnose(data=table).prices.table) == 6
    assert len(foretick.diagnose("data.suspended=keep", data=table).prices.table) == 9


def test_colombian_preset_reproduces_published_descriptive_statistics(shared, workspace):
    overrides = ["experiment=colombian_returns", "data.start=null", "data.suspended=keep", "data.symbol=TGLS"]
    close = foretick.diagnose(*overrides, data=shared / "papers").description.iloc[0]
    published = [2492, 10.7590, 4.6862, 2.29, 8.2975, 9.94, 11.56, 33.7]
    assert close[["n", "mean", "sd", "min", "q1", "median", "q3", "max"]].tolist() == pytest.approx(published, abs=1e-3)


def test_fixed_origin_arima_on_aapl_matches_reference_rmse(shared, workspace):
    arima = ["experiment=big_tech_fusion", "data.symbol=AAPL", "backtest.mode=fixed", "model.p=1", "model.q=1"]
    assert foretick.train(*arima, data=shared / "papers").metrics["test_rmse"] == pytest.approx(18.51, abs=0.05)
