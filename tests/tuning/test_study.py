import random

import numpy as np
import optuna
import pytest
from optuna.trial import TrialState

from foretick.config.settings import load_settings
from foretick.errors import ConfigError
from foretick.tuning.study import Study, Trial, open_journal_storage
from foretick.workflows.sweep import make_search_options


def load_options(*overrides):
    return make_search_options(load_settings("sweep", overrides, None, None))


def compute_loss(point):
    return (point.get("p", 3) - 3) ** 2 + point.get("q", 0) + abs(point.get("epsilon", 0) - 0.3)


def simulate_sweep(study, worker_count=1, stop_after=None, rng=None):
    """Simulate a sweep. With `rng`, the running trials finish in a random order."""
    running = []
    while stop_after is None or len(study.trials) < stop_after:
        while len(running) < worker_count and (number := study.propose_trial()) is not None:
            running.append(number)
        if not running:
            break
        number = running.pop(rng.randrange(len(running)) if rng else 0)
        point = study.points[number]
        study.record_trial(Trial(number, point, TrialState.COMPLETE, f"run{number}", float(compute_loss(point))))
    return [study.trials[number].point for number in sorted(study.trials)]


def sample_points(*overrides, seed=0, **options):
    return simulate_sweep(Study("s", optuna.storages.InMemoryStorage(), load_options(*overrides), seed), **options)


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_small_space_is_exhausted_without_duplicates(sampler):
    points = sample_points("model.d=1", "sweep.trials=100", f"sweep.sampler={sampler}")
    assert sorted((point["p"], point["q"]) for point in points) == [(p, q) for p in range(5) for q in range(5)]


def test_d_is_searched_only_for_level_targets():
    assert {point["d"] for point in sample_points("sweep.sampler=grid")} == {0, 1, 2}
    assert [dimension.name for dimension in load_options("target=return").space.dimensions] == ["p", "q"]


def test_conditional_dimension_is_sampled_only_where_active():
    points = sample_points("model=svr", "sweep.sampler=random")
    assert {point["kernel"] for point in points} == {"rbf", "linear", "poly", "sigmoid"}
    assert all(("gamma" in point) == (point["kernel"] != "linear") for point in points[1:])
    assert not any("gamma" in point for point in sample_points("model=svr", "model.kernel=linear", "sweep.trials=3"))


def test_overrides_change_replace_and_remove_ranges():
    overrides = ["model=svr", "model.space.C.low=10", "model.space.C.high=100", "model.space.lags.choices=[2,7]"]
    points = sample_points(*overrides, "~model.space.epsilon", "sweep.trials=12")
    assert all(10 <= point["C"] <= 100 and type(point["C"]) is float and "epsilon" not in point for point in points)
    assert {point["lags"] for point in points} == {2, 7}


def test_both_components_of_a_hybrid_are_searched():
    names = {dimension.name for dimension in load_options("hybrid=arima_svr").space.dimensions}
    assert names >= {"base.p", "base.d", "base.q", "residual.C", "residual.epsilon", "residual.gamma"}


def test_initial_trials_use_each_models_defaults():
    options = load_options("sweep.models=[naive,arima,arima_svr]", "models.arima.d=1", "sweep.trials=10")
    points = simulate_sweep(Study("s", optuna.storages.InMemoryStorage(), options, 0))
    assert [point["model"] for point in points[:3]] == ["naive", "arima", "arima_svr"]
    assert options.space.make_model_spec(points[1]) == options.space.specs["arima"]
    assert [point["model"] for point in points].count("naive") == 1


def test_initial_trial_is_independent_of_the_seed():
    assert all(sample_points("sweep.trials=1", seed=seed) == [{"p": 1, "q": 0, "d": 1}] for seed in range(5))


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_default_config_and_baseline_point_come_first_and_are_never_pruned(sampler):
    options = load_options("sweep.models=[arima,svr]", f"sweep.sampler={sampler}", "sweep.trials=8")
    study = Study("s", optuna.storages.InMemoryStorage(), options, 3)
    points = simulate_sweep(study)
    assert options.space.make_model_spec(points[1]) == options.space.specs["svr"]  # with gamma=scale
    assert points[2] == {"model": "arima", "arima.p": 0, "arima.d": 1, "arima.q": 0}
    assert points[3]["svr.C"] == 0.001
    assert [study.compute_pruning_thresholds(number) for number in range(5)] == [None] * 4 + [()]


def test_reference_point_outside_the_space_is_skipped():
    assert load_options("model.space.p.low=1").reference_points == [{"p": 1, "q": 0, "d": 1}]
    assert load_options("model.space.p.low=2").reference_points == []
    assert all("gamma" in point for point in load_options("model=svr", "model.space.gamma.high=0.1").reference_points)
    assert len(load_options("sweep.metric=direction_accuracy").reference_points) == 1
    with pytest.raises(ConfigError, match=r"model\.space\.p\.baseline=9 is outside the range \(0 to 4\)"):
        load_options("model.space.p.baseline=9")


def test_grid_includes_a_default_that_is_not_a_number():
    points = sample_points(
        "hybrid=garch_har", "target=volatility", "~hybrid.first.space", "~hybrid.second.space", "sweep.sampler=grid"
    )
    assert points[0] == {}
    assert sorted(point["weight"] for point in points[1:]) == [0, 0.25, 0.5, 0.75, 1]


def test_stored_losses_are_read_back_exactly(tmp_path):
    losses, path = np.random.default_rng(0).normal(size=126), tmp_path / "study.log"
    trial = Trial(0, {"p": 1, "d": 1, "q": 0}, TrialState.COMPLETE, "run", 1.0, excess_losses=losses)
    Study("s", open_journal_storage(path), load_options(), 0).record_trial(trial)
    assert (Study("s", open_journal_storage(path), load_options(), 0).trials[0].excess_losses == losses).all()
    assert path.stat().st_size < 3000


def test_tpe_converges_faster_than_random_search():
    late_points = {
        sampler: sample_points("model=svr", "sweep.trials=60", f"sweep.sampler={sampler}")[30:]
        for sampler in ("tpe", "random")
    }
    assert sum(map(compute_loss, late_points["tpe"])) < 0.6 * sum(map(compute_loss, late_points["random"]))


def test_trials_depend_on_the_seed_but_not_on_worker_count_or_completion_order():
    expected = sample_points("model=svr")
    assert sample_points("model=svr", worker_count=6, rng=random.Random(1)) == expected
    assert sample_points("model=svr", seed=1) != expected


@pytest.mark.parametrize("stop_after", [3, 17])
def test_resumed_and_extended_study_equals_an_uninterrupted_one(tmp_path, stop_after):
    path = tmp_path / "study.log"
    first = Study("s", open_journal_storage(path), load_options("model=svr", "sweep.trials=20"), 0)
    simulate_sweep(first, worker_count=4, stop_after=stop_after, rng=random.Random(2))
    with path.open("a") as file:
        file.write('{"op_code": 4, "half a li')
    assert simulate_sweep(Study("s", open_journal_storage(path), load_options("model=svr"), 0)) == sample_points(
        "model=svr"
    )
