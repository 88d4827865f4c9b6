"""Commands in an unusual environment either work, or are rejected before the backtest."""

import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from processes import start_command, wait_for_exit

import foretick
from foretick.errors import ConfigError, FitError, ForetickError, StoreError
from foretick.models.base import Findings, StatelessForecaster, collect_requirements
from foretick.models.naive import Naive
from foretick.testing import simulated_prices

pytestmark = pytest.mark.integration

PRICES = simulated_prices(100)


class TupleRequirements(Naive):
    requirements = ("scipy",)


class MethodRequirements(Naive):
    def requirements(self):
        return ["scipy"]


class MethodMemory(Naive):
    def memory(self):
        return 5


class NumPyHooks(Naive):
    def describe(self, past):
        return Findings(choices={"lag": np.int64(3), "cutoff": np.nan})

    def tally(self, bars, origins, horizon):
        return {"origin_count": (origins >= 0).sum()}

    def idle_settings(self):
        return None


@dataclass
class Inflated(StatelessForecaster):
    factor: float = 2.0
    slow = True

    def forecast(self, bars, origins, horizon):
        return np.repeat(self.factor * bars.y[origins, None], horizon, axis=1) if self.factor else 1 / 0


def test_symbol_outside_the_stdout_encoding_is_escaped(workspace):
    PRICES.to_csv("平安.csv", index=False)
    process = start_command(
        "train", "model=naive", "data=file", "data.path=平安.csv", env={"PYTHONIOENCODING": "cp1252"}, encoding="cp1252"
    )
    assert r"naive on \u5e73\u5b89" in wait_for_exit(process)


def test_s3_experiment_without_boto3_is_rejected_before_any_run(workspace, client, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    experiment_id = client.create_experiment("remote", "s3://bucket/runs")
    with pytest.raises(StoreError, match=r"s3://bucket/runs, which needs boto3"):
        foretick.train("model=naive", "tracking.experiment=remote", data=PRICES)
    assert not client.search_runs([experiment_id])


@pytest.mark.parametrize("lock_mode", ["IMMEDIATE", "EXCLUSIVE"])
def test_locked_sweep_storage_is_named_and_the_sweep_resumes_afterwards(workspace, lock_mode):
    settings = ("model=gm11", "engine.workers=1", "sweep.storage=sqlite:///studies.db?timeout=0.1")
    foretick.sweep(*settings, "sweep.trials=1", data=PRICES)
    with closing(sqlite3.connect("studies.db")) as connection:
        connection.execute(f"BEGIN {lock_mode}")
        with pytest.raises(ForetickError, match=r"sweep\.storage .*database is locked"):
            foretick.sweep(*settings, "sweep.trials=2", data=PRICES)
    assert "had 1 of its 2 trials" in foretick.sweep(*settings, "sweep.trials=2", data=PRICES).notes[0]


@pytest.mark.parametrize("declared", [("scipy",), ["scipy"], {"scipy"}, "scipy"])
def test_requirements_may_be_any_collection_or_one_name(declared):
    assert collect_requirements(type("Model", (Naive,), {"requirements": declared})()) == frozenset({"scipy"})


def test_tuple_requirements_are_saved_and_invalid_ones_are_rejected(workspace):
    foretick.promote(foretick.train(model=TupleRequirements, data=PRICES), name="m", force=True, reason="test")
    foretick.refit("m", simulated_prices(110), force=True)
    files = list(Path("mlruns").rglob("requirements.txt"))
    assert len(files) >= 2
    assert all("scipy==" in file.read_text() for file in files)
    with pytest.raises(ConfigError, match=r"MethodRequirements\.requirements=.* must be"):
        foretick.train(model=MethodRequirements, data=PRICES)


def test_optional_hooks_may_return_numpy_scalars(workspace):
    result = foretick.train(model=NumPyHooks, data=PRICES)
    assert result.choices == {"lag": "3", "cutoff": "nan"}
    assert result.metrics["origin_count"] == len(result.forecasts)


def test_property_declared_as_method_is_rejected_before_the_backtest(workspace):
    with pytest.raises(ConfigError, match=r"MethodMemory\.memory is a method"):
        foretick.train(model=MethodMemory, data=PRICES)


def test_sweep_without_a_complete_trial_counts_failed_and_pruned_trials(workspace):
    settings = {"model": Inflated, "model.space.factor.choices": [0.0, 3.0], "model.space.factor.first": 0.0}
    with pytest.raises(FitError, match=r"1 failed, and pruning stopped 1\..*ZeroDivisionError"):
        foretick.sweep(settings, "engine.workers=1", data=simulated_prices())
