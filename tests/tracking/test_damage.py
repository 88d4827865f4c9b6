"""A damaged run, model, study, ledger or database is named, and stops only the commands that need it."""

import shutil
import sqlite3
from contextlib import chdir, closing
from pathlib import Path
from types import SimpleNamespace

import pytest

import foretick
from foretick.errors import StoreError
from foretick.testing import simulated_prices
from foretick.tracking.damage import DamagedItemError
from foretick.tracking.run_records import read_config, read_forecasts
from foretick.tracking.store import open_store

pytestmark = pytest.mark.integration

TABLE = simulated_prices(400, autocorrelation=0.5)
SWEEP_OVERRIDES = ("model=svr", "sweep.trials=2", "engine.workers=1", "tracking.experiment=sweeps")
DAMAGE_TYPES = ("empty", "truncated", "missing")


@pytest.fixture(scope="module")
def template_project(empty_workspace, tmp_path_factory):
    """`best` has a lower validation loss than `other`. `sweep` is in another experiment."""
    directory = tmp_path_factory.mktemp("project")
    shutil.copytree(empty_workspace, directory / "mlruns")
    with chdir(directory):
        return SimpleNamespace(
            directory=directory,
            best=foretick.train("model=arima", "model.p=1", "model.q=0", "horizon=2", data=TABLE).run_id,
            other=foretick.train("model=naive", "horizon=2", data=TABLE).run_id,
            sweep=foretick.sweep(*SWEEP_OVERRIDES, data=TABLE),
        )


@pytest.fixture
def project(template_project, tmp_path, monkeypatch):
    shutil.copytree(template_project.directory / "mlruns", tmp_path / "mlruns")
    monkeypatch.chdir(tmp_path)
    return template_project


def damage_file(path, damage_type):
    content = path.read_bytes()
    path.unlink()  # a code bundle is a hard link that other models share
    if damage_type != "missing":
        path.write_bytes(content[: len(content) // 2] if damage_type == "truncated" else b"")


def find_artifact(run_id, name):
    """Return the path of a run's artifact, or of a file of its model."""
    with open_store() as store:
        owner_id = store.get_run(run_id).model_id if name.endswith(".zip") else run_id
    return next(Path("mlruns").glob(f"artifacts/**/{owner_id}/**/{name}"))


def execute_sql(statement, *parameters):
    with closing(sqlite3.connect("mlruns/mlflow.db")) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def damage_champion():
    ((model_id,),) = execute_sql("SELECT value FROM model_version_tags WHERE key = 'foretick.model_id'")
    damage_file(next(Path("mlruns").glob(f"artifacts/**/{model_id}/**/state.zip")), "truncated")


def promote_best():
    return foretick.promote(best=True, experiment="foretick", name="m")


@pytest.mark.parametrize("damage_type", DAMAGE_TYPES)
@pytest.mark.parametrize("name", ["forecasts.csv", "recipe.json", "data.parquet", "state.zip", "code.zip"])
def test_damaged_file_is_named_and_next_best_run_is_promoted(project, name, damage_type):
    damage_file(find_artifact(project.best, name), damage_type)
    expected_message = rf"{project.best[:8]}.*its {name} is"
    with pytest.raises(DamagedItemError, match=expected_message):
        foretick.replay(project.best)
    with pytest.raises(DamagedItemError, match=expected_message):
        foretick.promote(project.best, name="m", force=True, reason="test")
    promotion = promote_best()
    assert promotion.run_id == project.other
    assert promotion.checks[0].startswith(f"Left out the damaged run {project.best[:8]}: its {name} is")


def test_missing_model_directory_is_named(project):
    shutil.rmtree(find_artifact(project.best, "state.zip").parents[2])
    assert promote_best().checks[0].endswith("its code.zip is missing.")


def test_compare_names_damaged_runs_and_ranks_the_others(project, cli):
    damage_file(find_artifact(project.best, "forecasts.csv"), "truncated")
    damage_file(find_artifact(project.other, "data.parquet"), "empty")  # compare needs it only to count the looks
    execute_sql("DELETE FROM tags WHERE run_uuid = ?", project.sweep.run_id)
    comparison = foretick.compare()
    assert list(comparison.leaderboard["run_id"]) == [project.other]
    for text in (" ".join(str(comparison).split()), comparison.files["report.html"].decode()):
        assert "its forecasts.csv is truncated" in text
        assert "its tag foretick." in text
        assert all(run_id[:8] in text for run_id in (project.best, project.sweep.run_id))
    exit_status, output = cli("compare", project.best, project.sweep.sweep_id)
    assert (exit_status, "its forecasts.csv is truncated" in " ".join(output.split())) == (1, True)


def test_run_in_a_newer_format_is_named_and_stops_no_other(project):
    file = find_artifact(project.best, "recipe.json")
    file.write_text(file.read_text().replace('"format": 1', '"format": 99'))
    comparison = foretick.compare(experiment="foretick")
    assert list(comparison.leaderboard["run_id"]) == [project.other]
    assert "format 99" in " ".join(str(comparison).split())
    assert promote_best().run_id == project.other


def test_forecasts_truncated_at_any_byte_of_the_last_rows_are_rejected(project):
    path = find_artifact(project.best, "forecasts.csv")
    content = path.read_bytes()
    with open_store() as store:
        run = store.get_run(project.best)
        assert len(read_forecasts(store, run)) == 2 * (79 + 79)
        for length in [*range(len(content) - 400, len(content)), content.index(b"\n") + 1]:
            path.write_bytes(content[:length])
            with pytest.raises(DamagedItemError, match=r"forecasts\.csv is truncated"):
                read_forecasts(store, run)


@pytest.mark.parametrize("is_duplicated", [True, False])
def test_forecasts_with_repeated_rows_or_a_missing_column_are_not_scored(project, is_duplicated):
    path = find_artifact(project.best, "forecasts.csv")
    text = path.read_text()
    path.write_text(text + text.partition("\n")[2] if is_duplicated else text.replace("lower", "low"))
    assert list(foretick.compare(project.best, project.other).leaderboard["run_id"]) == [project.other]


def test_config_truncated_inside_a_line_is_rejected(project):
    path = find_artifact(project.best, "config.yaml")
    path.write_bytes(path.read_bytes()[:-2])
    with open_store() as store, pytest.raises(DamagedItemError, match=r"config\.yaml is truncated"):
        read_config(store, project.best)


@pytest.mark.parametrize(
    ("table", "key"),
    [("params", "%"), ("params", "horizon"), ("tags", "%"), ("tags", "foretick.kind"), ("tags", "foretick.verdict")],
)
def test_run_with_deleted_tags_or_params_is_named_and_left_out(project, table, key):
    execute_sql(f"DELETE FROM {table} WHERE run_uuid = ? AND key LIKE ?", project.best, key)
    with pytest.raises(DamagedItemError, match=f"{project.best[:8]} is damaged: its {table[:-1]} .* is missing"):
        foretick.promote(project.best, name="m")
    promotion = promote_best()
    assert (promotion.run_id, project.best[:8] in promotion.checks[0]) == (project.other, True)


def test_damaged_champion_is_named_and_repaired_by_promoting_its_run(project):
    foretick.promote(project.best, name="m")
    expected = foretick.forecast("m", TABLE).table
    damage_champion()
    with pytest.raises(DamagedItemError, match=r"state\.zip is truncated"):
        foretick.forecast("m", TABLE)
    assert len(foretick.history("m")) == 1
    assert promote_best().version == 2
    assert foretick.forecast("m", TABLE).table.equals(expected)


def test_damaged_champion_is_replaced_through_the_gate_and_never_restored(project):
    foretick.promote(project.other, name="m")
    damage_champion()
    assert foretick.promote(project.best, name="m").replaced == 1
    with pytest.raises(DamagedItemError, match=r"state\.zip"):
        foretick.rollback("m")
    assert foretick.forecast("m", TABLE).version == 2


def test_force_replaces_champion_whose_backtest_is_damaged_too(project):
    foretick.promote(project.other, name="m")
    damage_champion()
    damage_file(find_artifact(project.other, "state.zip"), "missing")
    with pytest.raises(foretick.ForetickError, match="cannot be compared with the champion"):
        foretick.promote(project.best, name="m")
    assert foretick.promote(project.best, name="m", force=True, reason="damaged").version == 2


@pytest.mark.parametrize("part", ["recipe.json", "config.yaml", "study journal", "param", "tag"])
def test_damaged_sweep_does_not_block_a_new_one(project, part):
    sweep_id = project.sweep.sweep_id
    if part == "study journal":
        journal = Path(f"mlruns/studies/{sweep_id}.log")
        journal.write_bytes(b"\0" * 50 + journal.read_bytes()[50:])
    elif part in ("param", "tag"):
        execute_sql(f"DELETE FROM {part}s WHERE run_uuid = ? AND key != 'foretick.lineage'", sweep_id)
    else:
        damage_file(find_artifact(sweep_id, part), "truncated")
    result = foretick.sweep(*SWEEP_OVERRIDES, data=TABLE)
    assert result.notes[0].startswith(f"Started a new study. The stored sweep {sweep_id[:8]} is damaged: its {part}")
    assert result.metrics == project.sweep.metrics


def test_trials_lost_from_a_truncated_journal_run_again(project):
    damage_file(Path(f"mlruns/studies/{project.sweep.sweep_id}.log"), "empty")
    result = foretick.sweep(*SWEEP_OVERRIDES, data=TABLE)
    assert "truncated to 0 of its 2 trials" in result.notes[0]
    assert list(result.trials["value"]) == list(project.sweep.trials["value"])


@pytest.mark.parametrize("name", ["summary.json", "config.yaml", "forecasts.csv", "state.zip"])
def test_damaged_winner_is_scored_again(project, caplog, name):
    damage_file(find_artifact(project.sweep.run_id, name), "truncated")
    result = foretick.sweep(*SWEEP_OVERRIDES, data=TABLE)
    assert f"{project.sweep.run_id[:8]}: its {name} is truncated" in caplog.text
    assert (result.sweep_id, result.metrics) == (project.sweep.sweep_id, project.sweep.metrics)
    assert foretick.replay(result.sweep_id).run_id == result.run_id != project.sweep.run_id


def test_sweep_resumes_after_its_winner_was_replaced(project):
    winner_id = project.sweep.run_id
    for _ in range(2):  # the order of outputs with equal steps depends on their random ids
        with open_store() as store:
            store.client.delete_run(winner_id)
        winner_id = foretick.sweep(*SWEEP_OVERRIDES, data=TABLE).run_id
        assert foretick.sweep(*SWEEP_OVERRIDES, data=TABLE).run_id == winner_id
        with open_store() as store:
            assert store.get_run(project.sweep.sweep_id).model_id == store.get_run(winner_id).model_id


def test_trial_is_scored_again_if_its_backtest_is_damaged(project):
    damage_file(find_artifact(project.sweep.run_id, "state.zip"), "missing")
    best_trial_id = project.sweep.trials.sort_values("value")["run_id"].iloc[0]
    assert foretick.promote(best_trial_id, name="m", force=True, reason="test").run_id != project.sweep.run_id


@pytest.mark.parametrize("content", [b"", b'{"form', b"[]", b"\xff\0"])
def test_damaged_marker_is_named_and_rewritten(project, caplog, content):
    (marker := Path("mlruns/foretick.json")).write_bytes(content)
    assert foretick.replay(project.other).matches
    assert "foretick.json was empty or corrupt" in caplog.text
    assert marker.read_text() == '{"format": 1}'


def test_damaged_ledger_is_named_and_kept_and_does_not_stop_forecasts(project):
    foretick.promote(project.other, name="m")
    expected = foretick.forecast("m", TABLE).table
    ledger = Path("mlruns/ledger.db")
    for content in (ledger.read_bytes()[:5000], b"not SQLite" * 100):
        ledger.write_bytes(content)
        result = foretick.forecast("m", TABLE)
        assert result.table.equals(expected)
        assert any("not recorded" in note and "ledger.db is damaged" in note for note in result.notes)
        with pytest.raises(DamagedItemError, match=r"ledger\.db is damaged"):
            foretick.monitor("m", TABLE)
        assert ledger.read_bytes() == content


@pytest.mark.parametrize("length", [0, 50, 5000, 200_000])
def test_damaged_database_is_named_and_kept(workspace, cli, length):
    database = workspace / "mlruns" / "mlflow.db"
    database.write_bytes(content := database.read_bytes()[:length])
    with pytest.raises(StoreError, match=r"mlflow\.db is damaged: .* Restore it"):
        foretick.train("model=naive", data=TABLE)
    assert cli("compare")[0] == 1
    assert database.read_bytes() == content


def test_corrupt_history_tag_is_named(project):
    foretick.promote(project.other, name="m")
    execute_sql("UPDATE registered_model_tags SET value = '{'")
    with pytest.raises(DamagedItemError, match=r"m is damaged: its tag foretick\.move\.000000"):
        foretick.history("m")
