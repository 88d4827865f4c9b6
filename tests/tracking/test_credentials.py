import sys
from pathlib import Path

import pytest
import yaml
from processes import find_free_port
from sqlalchemy import make_url

import foretick
from foretick.tracking.store import open_store
from foretick.tracking.urls import normalize_url

pytestmark = pytest.mark.integration

PASSWORDS = [f"hunter{separator}zebra" for separator in [*"/@?#%:,= &[", "${", "%2F", "{", "@/"]]


def build_urls(password, scheme="postgresql"):
    address = f"127.0.0.1:{find_free_port()}"
    return [f"{scheme}://team:{password}@{address}/db", f"{scheme}://{address}/db?password={password}"]


def assert_no_password(text):
    assert "hunter" not in text
    assert "zebra" not in text


@pytest.mark.parametrize("password", PASSWORDS)
def test_storage_password_is_not_printed(cli, workspace, password):
    for url in build_urls(password):
        for arguments in [
            ["model=svr", f"sweep.storage={url}"],
            ["model=svr", f"sweep.storage={url}", "--cfg", "job"],
            ["-m", "model=svr", "seed=1,2", f"sweep.storage={url}"],
            ["sweep.storage", url],
            [url],
            [f"--sweep.storage={url}"],
            [f"sweep.storag={url}"],
            ["-m", f"sweep.storag={url}"],
        ]:
            assert_no_password(cli("sweep", *arguments)[1])


def test_usage_error_does_not_print_password(cli):
    status, output = cli("history", "name", build_urls("hunter/zebra")[0])
    assert status == 2
    assert_no_password(output)


@pytest.mark.parametrize("scheme", ["postgresql", "http"])
@pytest.mark.parametrize("password", PASSWORDS)
def test_tracking_uri_password_is_not_printed(cli, workspace, monkeypatch, scheme, password):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    for url in build_urls(password, scheme):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        status, output = cli("compare")
        assert status == 1
        assert_no_password(output)
        assert "foretick[postgres]" not in output


@pytest.mark.parametrize("prefix", ["", "postgresql:/", "postgresql:"])
def test_password_of_tracking_uri_with_malformed_scheme_is_not_printed(cli, workspace, monkeypatch, prefix):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{prefix}team:hunter@127.0.0.1:{find_free_port()}/db")
    _, output = cli("compare")
    assert "MLFLOW_TRACKING_URI is not a valid URL" in output
    assert_no_password(output)


@pytest.mark.parametrize("password", ["a/b", "a?b", "a#b", "a:b", "a%b", "a{b}", "a[b"])
def test_url_normalization_preserves_password(password):
    assert make_url(normalize_url(build_urls(password)[0], "sweep.storage")).password == password


def test_missing_driver_error_names_the_extra(cli, workspace, monkeypatch):
    for module in ("psycopg", "psycopg2"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "install foretick[postgres]" in cli("sweep", "model=svr", f"sweep.storage={build_urls('x')[0]}")[1]


@pytest.mark.parametrize("stored_url", ["postgresql://team:hunter/zebra@host/db", "postgresql://team:hunter/"])
def test_password_in_stored_config_is_not_copied_to_new_runs(prices_csv, workspace, stored_url):
    overrides = [*prices_csv, "model=svr", "sweep.trials=2", "engine.workers=1"]
    result = foretick.sweep(*overrides)
    old_files = set(workspace.glob("mlruns/artifacts/**/config.yaml"))
    for file in old_files:
        config = yaml.safe_load(file.read_text())
        config["sweep"]["storage"] = stored_url
        file.write_text(yaml.safe_dump(config, sort_keys=False))
    with open_store() as store:
        winner = store.get_run(result.run_id)
        trials = store.find_tagged_runs(winner.experiment_id, {"foretick.kind": "trial"})
    trial = next(run for run in trials if run.tags["foretick.trial"] != winner.tags["foretick.trial"])
    foretick.promote(trial.id, name="model", force=True, reason="test")
    foretick.sweep(*overrides, "output_dir=out")
    new_files = set(workspace.glob("**/config.yaml")) - old_files
    assert len(new_files) == 2
    assert_no_password("".join(map(Path.read_text, new_files)))
