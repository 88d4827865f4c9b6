import pytest
from scored_run_factory import BACKTEST_PARAMS, make_scored_run

from foretick.comparison.grouping import RunGroup, SweepRecord
from foretick.comparison.ranking import rank_group
from foretick.comparison.summary import GroupSummary
from foretick.reporting.comparison.methods import describe_methods
from foretick.testing import model_spec

SVR, ARIMA = model_spec("svr"), model_spec("arima")


def describe_runs(*runs):
    return describe_methods(GroupSummary(1, rank_group(RunGroup(runs)), 1))


@pytest.mark.parametrize(
    ("spec", "params", "expected"),
    [
        (ARIMA, {}, "was refitted every 8 bars on an expanding window."),
        (SVR, {}, "was refitted every 8 bars on at most the last 2,000 bars."),
        ({"_target_": SVR["_target_"]}, {}, "was refitted every 8 bars on at most the last 2,000 bars."),
        (SVR | {"window": None}, {}, "was refitted every 8 bars on an expanding window."),
        (SVR, {"backtest.window": "500"}, "was refitted every 8 bars on at most the last 500 bars."),
        (ARIMA, {"backtest.validation_refit_every": "84"}, "was refitted every 8 bars (every 84 on validation) on an"),
        (model_spec("gm11"), {}, "was estimated at each origin on the last 30 bars."),
        (model_spec("naive"), {}, "estimated no parameters."),
        (
            model_spec("arima_svr"),
            {},
            "was refitted every 8 bars, with arima on an expanding window and svr on at most the last 2,000 bars.",
        ),
        (
            {"_target_": "absent_module.Average", "window": 20},
            {},
            "was refitted every 8 bars on an expanding window, with the model's own argument window=20.",
        ),
    ],
)
def test_training_window_is_that_of_the_model(spec, params, expected):
    run = make_scored_run("a", model_spec=spec, backtest_params=BACKTEST_PARAMS | params)
    assert f"The run a {expected}" in describe_runs(run)


def test_each_sweep_has_its_own_trial_count_and_rule():
    methods = describe_runs(
        make_scored_run("a", trial_count=4, sweep=SweepRecord("1", "best", "a", "val_rmse", "grid")),
        make_scored_run("b", trial_count=14, sweep=SweepRecord("2", "one_se", "b", "val_mae", "tpe")),
    )
    assert "The run a was chosen from 4 trials of a grid search, by the best RMSE on the 100 bars" in methods
    assert "The run b was chosen from 14 trials of a TPE search, by the one-standard-error rule for MAE" in methods
    assert "The runs a and b were refitted every 8 bars" in methods


def test_volatility_sweep_states_the_margin_of_the_default_config():
    sweep = SweepRecord("1", "one_se", "a", "val_qlike", "tpe")
    run = make_scored_run("a", trial_count=4, sweep=sweep, task_fields={"target": "volatility"})
    assert "lead by 2.5 standard errors to replace a default configuration" in describe_runs(run)
    assert "2.5 standard errors" not in describe_runs(make_scored_run("a", trial_count=4, sweep=sweep))


def test_drift_test_names_both_of_its_references():
    methods = describe_runs(make_scored_run("a", skill=0.3))
    assert "the forecast's own mean drift" in methods
    assert "the drift with the lowest loss in hindsight" in methods


def test_validation_span_without_a_standard_error_is_ranked_by_the_lowest_loss():
    runs = (make_scored_run(name, noise=1, test_size=399) for name in "ab")
    assert "The run with the lowest loss on 1 shared validation origin was ranked first." in describe_runs(*runs)
