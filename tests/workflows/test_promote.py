import numpy as np
import pytest
from user_models import write_config_directory

import foretick
from foretick.errors import LookAheadError
from foretick.testing import simulated_prices
from foretick.tracking.registry_records import SqlRegistry

# Returns have a lag-1 autocorrelation of 0.5, so the loss is lowest at model.share=0.5.
TABLE = simulated_prices(500, autocorrelation=0.5)


@pytest.fixture
def train(workspace):
    def train_model(share, *overrides, table=TABLE, model="shrunk"):
        settings = {"model": model, "model.share": share}
        return foretick.train(settings, *overrides, data=table, config_dir=write_config_directory(workspace))

    return train_model


def get_champion(client):
    return client.get_model_version_by_alias("m", "champion")


def get_registry_state(client):
    registered_model = client.get_registered_model("m")
    runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    return registered_model.aliases, registered_model.tags, len(client.search_model_versions()), len(runs)


def test_version_is_fitted_on_all_bars_and_tagged_with_backtest_results(workspace, client):
    run = foretick.train("model=drift", data=TABLE)
    initial_state = client.get_run(run.run_id).to_dictionary()
    first, repeated = (foretick.promote(run.run_id[:8], name="m") for _ in range(2))
    assert (first.changed, repeated.changed, len(client.search_model_versions())) == (True, False, 1)
    assert client.get_run(run.run_id).to_dictionary() == initial_state
    version = get_champion(client)
    assert version.run_id == run.run_id
    assert version.tags["foretick.fingerprint"] == initial_state["data"]["tags"]["foretick.fingerprint"]
    assert (version.tags["foretick.verdict"], version.tags["foretick.replaced"]) == (run.verdict, "none")
    assert float(version.tags["foretick.test_rmse"]) == run.metrics["test_rmse"]
    close = TABLE["close"].to_numpy()
    expected = close[-1] + (close[-1] - close[0]) / (len(close) - 1)
    assert foretick.forecast("m", TABLE).table["forecast"].item() == pytest.approx(expected)


def test_champion_is_compared_on_dates_after_both_validation_spans(train, client, cli):
    foretick.promote(train(0.5, "backtest.test=40"), name="m")
    worse_run = train(0.1)
    initial_state = get_registry_state(client)
    exit_status, output = cli("promote", worse_run.run_id, "--name", "m")
    assert (exit_status, get_registry_state(client)) == (1, initial_state)
    changes = np.diff(TABLE["close"])
    for share in (0.1, 0.5):
        assert f"{np.sqrt(np.mean((changes[-40:] - share * changes[-41:-1]) ** 2)):.8g}" in output
    assert "40 test origins" in output

    assert "--reason" in cli("promote", worse_run.run_id, "--name", "m", "--force")[1]
    assert cli("promote", worse_run.run_id, "--name", "m", "--force", "--reason", "[bold]desk's call")[0] == 0
    assert (
        get_champion(client).tags.items() >= {"foretick.forced": "[bold]desk's call", "foretick.replaced": "1"}.items()
    )
    assert "[bold]desk's call" in cli("history", "m")[1]


def test_tie_or_fewer_than_20_origins_requires_force(train):
    foretick.promote(train(0.1), name="m")
    with pytest.raises(foretick.GateError, match=r"19 test origins.*too few"):
        foretick.promote(train(0.5, "backtest.test=19"), name="m")
    with pytest.raises(foretick.GateError, match="the champion's is"):
        foretick.promote(train(0.1), name="m")
    with pytest.raises(foretick.GateError, match="none of its test dates follows"):
        foretick.promote(train(0.5, table=TABLE[:350]), name="m")


def test_minimum_sample_counts_origins_not_forecast_dates(train):
    foretick.promote(train(0.1, "horizon=20"), name="m")
    with pytest.raises(foretick.GateError, match=r"6 test origins.*too few"):
        foretick.promote(train(0.5, "horizon=20", "backtest.test=25"), name="m")


def test_unforced_repromotion_removes_forced_tag(train, client):
    good_run = train(0.5)
    foretick.promote(good_run, name="m", force=True, reason="a trial")
    foretick.promote(train(0.1), name="m", force=True, reason="a mistake")
    assert foretick.promote(good_run, name="m").version == 1
    assert "foretick.forced" not in get_champion(client).tags


def test_champion_features_are_loaded_when_candidate_lacks_them(workspace, train):
    table_with_noise = TABLE.assign(noise=np.random.default_rng(0).normal(size=len(TABLE)))
    weak_run = foretick.train("model=svr", "model.C=0.001", "data.features=[noise]", data=table_with_noise[:480])
    foretick.promote(weak_run, name="m")
    assert "80 test origins" in foretick.promote(train(0.5), name="m").checks[-1]


def test_run_worse_than_baseline_is_rejected(train, client):
    with pytest.raises(foretick.GateError, match=r"worse than the naive forecast \(relative RMSE"):
        foretick.promote(train(-1.0), name="m")
    assert not client.search_registered_models()


def test_force_does_not_override_failed_audit_or_fixed_origin(train, client):
    with pytest.raises(LookAheadError):
        train(0.0, model="centred")
    (leaky_run,) = client.search_runs([client.get_experiment_by_name("foretick").experiment_id])
    for run, message in {
        leaky_run.info.run_id: "look-ahead audit",
        train(0.0, "backtest.mode=fixed").run_id: "fixed",
    }.items():
        with pytest.raises(foretick.GateError, match=message):
            foretick.promote(run, name="m", force=True, reason="test")


def test_different_series_or_horizon_is_rejected_despite_force(train):
    foretick.promote(train(0.1), name="m")
    for run, message in [
        (train(0.5, "horizon=2"), "horizon 2"),
        (train(0.0, table=simulated_prices(500, 1)), "another"),
    ]:
        with pytest.raises(foretick.GateError, match=message):
            foretick.promote(run, name="m", force=True, reason="test")


def test_best_selects_on_validation_and_has_no_fallback_candidate(train, client):
    # The autocorrelation changes sign after validation, so the best run on validation is the worst on the test span.
    returns = np.random.default_rng(0).normal(0, 0.01, 500)
    for index in range(1, 500):
        returns[index] += (0.6 if index < 400 else -0.6) * returns[index - 1]
    table = TABLE[["date"]].assign(close=100 * np.exp(np.cumsum(returns)))
    selected_run, _ = train(0.5, table=table), train(-0.5, table=table)
    with pytest.raises(foretick.GateError, match=selected_run.run_id[:8]):
        foretick.promote(best=True, name="m")
    assert not client.search_registered_models()
    train(0.5, "horizon=2", table=table)
    with pytest.raises(foretick.ForetickError, match=r"2 groups.*put \{horizon\} in --name") as error:
        foretick.promote(best=True, name="m")
    assert "--experiment" not in str(error.value)
    train(0.5, "tracking.experiment=other", table=table)
    with pytest.raises(foretick.ForetickError, match="pass --experiment"):
        foretick.promote(best=True, name="m")


def test_trial_is_scored_on_test_span_once_and_winner_is_reused(workspace, client):
    space = "model.space.share.low=0.25", "model.space.share.high=0.5", "engine.workers=1"
    sweep = foretick.sweep("model=shrunk", *space, data=TABLE, config_dir=write_config_directory(workspace))
    winning_trial, other_trial = sweep.trials.sort_values("value")["run_id"]
    first, second = (foretick.promote(other_trial, name=name) for name in ("a", "b"))
    assert first.run_id == second.run_id != other_trial
    scored, trial = client.get_run(first.run_id).data, client.get_run(other_trial).data
    assert (scored.params["share"], scored.metrics["val_rmse"]) == (trial.params["share"], trial.metrics["val_rmse"])
    assert "test_rmse" in scored.metrics.keys() - trial.metrics.keys()
    assert foretick.promote(winning_trial, name="c").run_id == sweep.run_id
    assert not foretick.promote(sweep.sweep_id, name="c").changed
    assert foretick.promote(best=True, name="d").changed > foretick.promote(best=True, name="d").changed


def test_rollback_skips_refits_and_repromotion_reuses_version(train, client):
    first, second = train(0.1, table=TABLE[:450]), train(0.5, table=TABLE[:450])
    foretick.promote(first, name="m")
    foretick.refit("m", TABLE[:470])
    foretick.promote(second, name="m")
    foretick.refit("m", TABLE)
    assert foretick.rollback("m").version == 2
    with pytest.raises(foretick.ForetickError, match=r"no earlier champion.*cannot undo a refit alone"):
        foretick.rollback("m")
    assert foretick.promote(second, name="m").version == 4
    client.set_registered_model_alias("m", "champion", "1")
    assert foretick.rollback("m").version == 4
    moves = foretick.history("m")
    assert " ".join(moves["action"]) == "promote refit promote refit rollback promote outside rollback"
    assert list(moves["version"]) == [1, 2, 3, 4, 2, 4, 1, 4]


@pytest.mark.parametrize("interrupted_method", ["create_version", "set_model_tag", "set_champion_alias"])
def test_interrupted_promotion_is_atomic(train, client, monkeypatch, interrupted_method):
    foretick.promote(train(0.1), name="m")
    better_run, original_method = train(0.5), getattr(SqlRegistry, interrupted_method)

    def call_and_interrupt(*args, **kwargs):
        original_method(*args, **kwargs)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SqlRegistry, interrupted_method, call_and_interrupt)
        foretick.promote(better_run, name="m")
    expected = [1, 2] if interrupted_method.endswith("alias") else [1]
    assert (list(foretick.history("m")["version"]), foretick.forecast("m", TABLE).version) == (expected, expected[-1])
    assert foretick.promote(better_run, name="m").version == 2
    assert foretick.rollback("m").version == 1
    assert list(foretick.history("m")["action"]) == ["promote", "promote", "rollback"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["promote", "--name", "m"], "or else --best"),
        (["promote", "abcdef", "--name", "m"], "No run has the id"),
        (["promote", "--best", "--name", "a/b"], "cannot name a model"),
        (["promote", "--best", "--name", "m"], "no finished rolling backtest"),
        (["forecast", "m"], "has no champion"),
        (["forecast", "m", "--output", "out.xlsx"], ".csv or .json"),
        (["serve", "m"], "has no champion"),
    ],
)
def test_invalid_arguments_print_one_error_line(workspace, cli, arguments, message):
    exit_status, output = cli(*arguments)
    assert (exit_status, output.count("\n")) == (1, 1)
    assert message in output


def test_refit_does_not_restore_rolled_back_run(train):
    first, second = train(0.1, table=TABLE[:450]), train(0.5, table=TABLE[:450])
    foretick.promote(first, name="m")
    for _ in range(2):
        foretick.promote(second, name="m")
        foretick.refit("m", TABLE)
        foretick.rollback("m")
    assert foretick.refit("m", TABLE).refitted
    assert foretick.history("m")["run_id"].iloc[-1] == first.run_id


def test_leak_warning_is_reported_and_recorded_at_promotion(train, client):
    run = train(0.8, table=simulated_prices(500, autocorrelation=0.8))
    assert foretick.promote(run, name="m").checks[-1].startswith("Probable leak")
    assert "Probable leak" in get_champion(client).tags["foretick.gate"]


def test_best_error_lists_group_with_too_few_shared_validation_dates(train):
    for spans in (["backtest.test=50"], ["backtest.test=200"], ["horizon=2"]):
        train(0.5, *spans)
    with pytest.raises(foretick.ForetickError, match="none of 2 runs on unnamed, which share too few validation dates"):
        foretick.promote(best=True, name="m")


def test_history_tolerates_tags_and_versions_deleted_in_mlflow(train, client):
    for share in (0.1, 0.5):
        foretick.promote(train(share), name="m")
    client.delete_model_version("m", "1")
    client.delete_model_version_tag("m", "2", "foretick.verdict")
    history = foretick.history("m")
    assert (list(history["version"]), list(history["model"].isna())) == ([1, 2], [True, False])
    assert history["verdict"].isna().all()


def test_best_applies_the_one_standard_error_rule_unless_selection_is_best(train):
    # The least-squares share has the lowest validation loss. A slightly lower one is closer to the naive forecast.
    changes, spans = np.diff(TABLE["close"]), ("backtest.validation=100", "backtest.test=100")
    share = float(changes[-200:-100] @ changes[-201:-101] / (changes[-201:-101] @ changes[-201:-101]))
    lowest_run, close_run = train(share, *spans), train(share - 0.05, *spans)
    promotion = foretick.promote(best=True, name="m")
    assert (promotion.run_id, "within one standard error" in promotion.checks[0]) == (close_run.run_id, True)
    assert foretick.promote(best=True, selection="best", name="n").run_id == lowest_run.run_id
