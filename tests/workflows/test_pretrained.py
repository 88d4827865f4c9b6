"""Chronos through the commands, on a planted season that it forecasts far better than the baseline."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foretick
from foretick.errors import ConfigError, ForetickError
from foretick.models.chronos import _find_checkpoint
from foretick.testing import prices_from

pytestmark = pytest.mark.integration

TINY = "amazon/chronos-bolt-tiny"
RETURNS = 0.02 * np.sin(np.arange(160) * np.pi / 6) + np.random.default_rng(0).normal(0, 0.005, 160)
EARLY_PRICES = prices_from(RETURNS)
LATE_PRICES = EARLY_PRICES.assign(date=pd.bdate_range("2025-01-01", periods=len(RETURNS)))
SPANS = ("backtest.validation=24", "backtest.test=40", "backtest.refit_every=40", "data.symbol=A")
CHRONOS = ("model=chronos", f"model.checkpoint={TINY}", "model.context=64", *SPANS)


def test_run_after_the_release_is_better_and_replays_with_its_stored_revision(workspace):
    run = foretick.train(*CHRONOS, data=LATE_PRICES)
    assert (run.verdict, run.metrics["test_pretraining_overlap"]) == ("better", 0)
    assert run.params["revision"] == _find_checkpoint(TINY, None).directory.name
    assert foretick.replay(run).matches
    foretick.promote(run, name="m")
    assert max(file.stat().st_size for file in workspace.rglob("state.zip")) < 100_000


def test_run_before_the_release_is_never_better(workspace):
    foretick.promote(foretick.train("model=naive", *SPANS, data=EARLY_PRICES), name="taken")
    run = foretick.train(*CHRONOS, data=EARLY_PRICES)
    assert (run.verdict, run.metrics["test_dm_p"] < 0.001) == ("no_better", True)
    assert any("before the checkpoint's release (2024-11-26)" in note for note in run.notes)
    assert foretick.replay(run).matches
    assert set(foretick.compare().leaderboard["verdict"]) == {"no_better"}
    verdict_line, *warnings = foretick.promote(run, name="new").checks
    assert verdict_line.startswith("Verdict: no better")
    assert any("before the checkpoint's release" in warning for warning in warnings)
    with pytest.raises(ForetickError, match="cannot be compared with the champion: its pretraining data"):
        foretick.promote(run, name="taken")


def test_hybrid_with_a_pretrained_component_is_pinned_and_marked(workspace):
    component = ("model@hybrid.base=chronos", f"hybrid.base.checkpoint={TINY}", "hybrid.base.context=64")
    run = foretick.train("hybrid=arima_svr", *component, *SPANS, data=EARLY_PRICES)
    assert (run.verdict, run.metrics["test_dm_p"] < 0.001, len(run.params["base.revision"])) == ("no_better", True, 40)


def test_sweep_before_the_release_is_never_better_also_when_resumed(workspace):
    search = ("sweep.models=[naive,chronos]", "models.chronos.context=64", "sweep.trials=2", "engine.workers=1")
    for _ in range(2):
        sweep = foretick.sweep(*search, *SPANS, data=EARLY_PRICES)
        assert (sweep.model, sweep.verdict, len(sweep.params["revision"])) == ("chronos", "no_better", 40)
        assert sweep.selection.spa_p is None
    assert any("Continued the sweep" in note for note in sweep.notes)
    with pytest.raises(ConfigError, match=r"model\.space\.checkpoint cannot be searched"):
        foretick.sweep(*CHRONOS, f"+model.space.checkpoint.choices=[{TINY}]", data=EARLY_PRICES)


def test_champion_keeps_its_revision_and_can_be_replaced_when_its_directory_changes(workspace):
    shutil.copytree(_find_checkpoint(TINY, None).directory, "weights")
    run = foretick.train(*CHRONOS, "model.checkpoint=weights", data=LATE_PRICES[:-1])
    assert run.verdict == "no_better"
    assert any("release date is unknown" in note for note in run.notes)
    foretick.promote(run, name="m")
    expected = foretick.forecast("m", LATE_PRICES).table["forecast"]
    foretick.refit("m", LATE_PRICES, force=True)
    pd.testing.assert_series_equal(foretick.forecast("m", LATE_PRICES).table["forecast"], expected)
    Path("weights/config.json").write_text(Path("weights/config.json").read_text() + "\n")
    for command in (lambda: foretick.forecast("m", LATE_PRICES), lambda: foretick.replay(run)):
        with pytest.raises(ConfigError, match=f"not revision={run.params['revision']}"):
            command()
    successor = foretick.train("model=naive", *SPANS, data=LATE_PRICES)
    assert foretick.promote(successor, name="m", force=True, reason="the checkpoint changed").version == 3
