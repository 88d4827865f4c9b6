"""The inputs that the Python API accepts, and the display of its results."""

import pandas as pd
import pytest

import foretick
from foretick.testing import simulated_prices

FIRST_PRICES, SECOND_PRICES = (simulated_prices(seed=seed).set_index("date") for seed in (0, 1))


def test_result_string_equals_cli_output_and_html_is_escaped(cli, prices_csv):
    run = foretick.train(*prices_csv, "model=drift", "data.symbol=<b>[red]")
    output = cli("train", *prices_csv, "model=drift", "data.symbol=<b>[red]")[1]
    assert str(run).splitlines()[:-1] == output.splitlines()[:-1]
    assert (
        f"Tested on {FIRST_PRICES.index[-72]:%Y-%m-%d} to 2011-05-23. Adjustment: the table's close, as given."
        in output
    )
    assert "drift on &lt;b&gt;[red]" in run._repr_html_()


def test_dict_of_frames_gives_a_batch_that_supports_indexing_and_compare(workspace):
    frames = {
        "7203.T": FIRST_PRICES.tz_localize("Asia/Tokyo"),
        "KO": SECOND_PRICES["close"].tz_localize("America/New_York"),
        "X": FIRST_PRICES[:9],
    }
    batch = foretick.train(data=frames, model="drift")
    series_run = foretick.train(data=SECOND_PRICES["close"].rename("KO"), model="drift")
    assert (list(batch), series_run.symbol, series_run.metrics) == (["7203.T", "KO"], "KO", batch["KO"].metrics)
    assert batch["7203.T"].test_span == series_run.test_span
    with pytest.raises(foretick.ForetickError, match="only 9 bars"):
        batch["X"]
    assert sorted(foretick.compare(batch, [series_run]).leaderboard["symbol"]) == ["7203.T", "KO", "KO"]


def test_unnamed_frames_with_different_prices_have_separate_test_evaluation_counts(workspace):
    runs = [foretick.train(data=frame, model="drift") for frame in (FIRST_PRICES, FIRST_PRICES[5:], SECOND_PRICES)]
    evaluation_counts = foretick.compare().leaderboard.set_index("run_id")["looks"]
    assert [evaluation_counts[run.run_id] for run in runs] == [2, 2, 1]


@pytest.mark.parametrize(
    ("invalid_call", "hint"),
    [
        (lambda: foretick.train(FIRST_PRICES), "Pass prices as data="),
        (lambda: foretick.train(data=FIRST_PRICES["close"].to_numpy()), "not a ndarray"),
        (lambda: foretick.train(data=FIRST_PRICES, p=2), "Use model.p"),
        (lambda: foretick.train(data=FIRST_PRICES, symbol="KO"), "Use data.symbol"),
        (lambda: foretick.train(experiment="mine"), "use tracking.experiment=mine"),
        (lambda: foretick.train(model="arima+svr"), "Use hybrid=arima_svr"),
        (lambda: foretick.train("--model", "svr"), "not of the form key=value"),
        (lambda: foretick.train("model=svr", "model.kernel=linear", "model.gamma=0.5"), "no effect with kernel=linear"),
        (lambda: foretick.train("hybrid=arima_svr", "hybrid.base.d=2", "hybrid.base.drift=true"), "base.drift has no"),
        (lambda: foretick.train("data.feature_lag=0", data=FIRST_PRICES), "no effect without data.features"),
        (lambda: foretick.forecast(FIRST_PRICES, "m"), "the string that was passed to `promote`"),
    ],
)
def test_invalid_call_raises_an_error_that_names_the_fix(workspace, invalid_call, hint):
    with pytest.raises(foretick.ForetickError, match=hint):
        invalid_call()


def test_printed_parameters_are_valid_overrides_and_unused_inputs_are_reported(workspace):
    bars, overrides = FIRST_PRICES.assign(flat=1.0), ["model=svr", "data.features=[flat]"]
    run = foretick.train(*overrides, "model.kernel=linear", "model.epsilon=10", data=bars)
    printed_overrides = [f"model.{assignment}" for assignment in str(run).splitlines()[2].split()]
    assert foretick.train(*overrides, *printed_overrides, data=bars).metrics == run.metrics
    assert run.choices["unused_inputs"].startswith("flat (constant")
    assert any("the forecast is a constant" in note for note in run.notes)


def test_narrow_terminal_does_not_split_numbers_and_control_characters_are_stripped(cli, workspace, monkeypatch):
    pd.concat([FIRST_PRICES.assign(symbol="A\x1b]0;x"), SECOND_PRICES.assign(symbol="B")]).to_csv("two.csv")
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    output = cli("diagnose", "data=file", "data.path=two.csv")[1]
    assert all(f"{value:.5g}" in output for value in FIRST_PRICES["close"].describe()[1:])
    assert "\x1b]" not in output
