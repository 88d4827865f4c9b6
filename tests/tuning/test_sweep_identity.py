"""Which changes to code, settings and releases resume a sweep, and which start a new study."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

import foretick
from foretick.models.drift import Drift
from foretick.tuning import code_digest

pytestmark = pytest.mark.integration

USER_MODULE = '''from dataclasses import dataclass

import numpy as np

from foretick import Forecaster


@dataclass
class Scaled(Forecaster):
    """Scales the last value."""

    factor: float

    def fit(self, past):
        pass

    def forecast(self, bars, origins, horizon):
        return np.repeat(self.factor * bars.y[origins, None], horizon, axis=1)

    def state(self):
        return {}

    def restore(self, state):
        pass
'''
USER_CONFIG = "_target_: scaled.Scaled\nname: scaled\nfactor: 1.0\nspace:\n  factor: {choices: [1.0, 1.01]}\n"


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def append_source(tmp_path, monkeypatch):
    """A function that appends text to a module, in a copy of the package that the digest reads."""
    package = shutil.copytree(code_digest._PACKAGE_DIRECTORY, tmp_path / "package", ignore=lambda *_: ["__pycache__"])
    monkeypatch.setattr(code_digest, "_PACKAGE_DIRECTORY", package)

    def append_text(module_path, text):
        file = package / module_path
        file.write_text(file.read_text() + text)
        code_digest._read_module.cache_clear()

    yield append_text
    code_digest._read_module.cache_clear()


@pytest.fixture
def run_sweep(prices_csv):
    return lambda *overrides, **keys: foretick.sweep(
        *prices_csv, "sweep.trials=1", "engine.workers=1", *overrides, **keys
    )


def set_stored_release(client, sweep, version):
    client.set_tag(sweep.sweep_id, "foretick.identity", json.dumps({"code": "other", "version": version}))


def get_artifact_path(client, run_id, name):
    return Path(client.get_run(run_id).info.artifact_uri.removeprefix("file://"), name)


@pytest.mark.parametrize(
    ("module_path", "text", "is_changed"),
    [
        ("models/arima/model.py", "\n# A comment.\n", False),
        ("models/arima/model.py", '\n"""An attribute\'s docstring,\non "two" lines."""\n', False),
        ("data/sources/yahoo.py", "\nEDITED = True\n", False),
        ("models/svr.py", "\nEDITED = True\n", False),
        ("models/arima/model.py", "\nEDITED = True\n", True),
        ("models/arima/likelihood.py", "\nEDITED = True\n", True),
        ("evaluation/metrics.py", "\nEDITED = True\n", True),
        ("execution/pruning.py", "\nEDITED = True\n", True),
    ],
)
def test_digest_covers_only_code_that_affects_trials(append_source, module_path, text, is_changed):
    original = code_digest.compute_trial_code_digest(["foretick.models.arima.Arima"], {})
    append_source(module_path, text)
    assert (code_digest.compute_trial_code_digest(["foretick.models.arima.Arima"], {}) != original) == is_changed


def test_digest_covers_a_built_in_model_that_the_users_module_imports(append_source):
    sources = {"custom.py": "from foretick.models import svr"}
    original = code_digest.compute_trial_code_digest(["custom.Model"], sources)
    append_source("models/svr.py", "\nEDITED = True\n")
    assert code_digest.compute_trial_code_digest(["custom.Model"], sources) != original


def test_comment_and_yahoo_edits_resume_and_a_model_edit_starts_a_new_study(run_sweep, append_source):
    first = run_sweep("model=drift")
    append_source("models/drift.py", "\n# A comment.\n")
    append_source("data/sources/yahoo.py", "\nEDITED = True\n")
    assert run_sweep("model=drift").sweep_id == first.sweep_id
    append_source("models/drift.py", "\nEDITED = True\n")
    expected = f"Started a new study, because the code changed since the sweep {first.sweep_id[:8]}."
    assert expected in run_sweep("model=drift").notes


def test_docstring_edit_in_a_users_model_resumes_and_a_code_edit_does_not(run_sweep, workspace, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # config_dir adds to it
    (workspace / "conf" / "model").mkdir(parents=True)
    (workspace / "conf" / "model" / "scaled.yaml").write_text(USER_CONFIG)
    (source := workspace / "conf" / "scaled.py").write_text(USER_MODULE)
    first = run_sweep("model=scaled", config_dir="conf")
    replace_text(source, "Scales the last value.", "Multiplies the last value by `factor`.")
    assert run_sweep("model=scaled", config_dir="conf").sweep_id == first.sweep_id
    replace_text(source, "self.factor *", "2 * self.factor *")
    assert run_sweep("model=scaled", config_dir="conf").sweep_id != first.sweep_id


def test_upgrade_that_reproduces_the_best_trial_resumes_and_stores_the_new_digest(run_sweep, client):
    first = run_sweep("model=drift")
    identity = client.get_run(first.sweep_id).data.tags["foretick.identity"]
    set_stored_release(client, first, "0.0.1")
    assert run_sweep("model=drift").sweep_id == first.sweep_id
    assert client.get_run(first.sweep_id).data.tags["foretick.identity"] == identity


def test_upgrade_that_changes_results_starts_a_new_study(run_sweep, client, monkeypatch):
    first = run_sweep("model=drift")
    set_stored_release(client, first, "0.0.1")
    forecast = Drift.forecast
    monkeypatch.setattr(Drift, "forecast", lambda *arguments: forecast(*arguments) + 0.1)
    second = run_sweep("model=drift")
    assert second.sweep_id != first.sweep_id
    assert f"Started a new study, because the code changed since the sweep {first.sweep_id[:8]}." in second.notes


def test_sweep_resumes_after_a_data_key_and_a_hyperparameter_with_defaults_are_added(run_sweep, client, workspace):
    (workspace / "conf" / "model").mkdir(parents=True)
    config = {"_target_": "user_models.Shrunk", "name": "shrunk", "share": 0.0, "failure_trigger": None, "space": {}}
    (workspace / "conf" / "model" / "shrunk.yaml").write_text(yaml.safe_dump(config))
    first = run_sweep("model=shrunk", config_dir="conf")
    # Make the stored sweep look as if data.duplicates and the model's `when` did not exist yet.
    replace_text(get_artifact_path(client, first.sweep_id, "config.yaml"), "  failure_trigger: null\n", "")
    run_spec_path = get_artifact_path(client, first.sweep_id, "recipe.json")
    stored = json.loads(run_spec_path.read_text())
    del stored["request"]["duplicates"], stored["spec"]["failure_trigger"]
    run_spec_path.write_text(json.dumps(stored))
    assert run_sweep("model=shrunk", config_dir="conf").sweep_id == first.sweep_id
    assert run_sweep("model=shrunk", "model.failure_trigger=0.5", config_dir="conf").sweep_id != first.sweep_id
