"""User-defined models that are edited between runs, or defined in a notebook."""

import importlib
import subprocess
import sys

import mlflow.pyfunc
import nbformat
import pytest
from nbclient import NotebookClient
from user_models import Shrunk

import foretick
from foretick.testing import check_forecaster, simulated_prices
from foretick.tracking.workspace import Workspace

BARS = simulated_prices()
MODEL_SOURCE = """
@dataclass
class Scaled(Forecaster):
    extra: float = 0.0

    def fit(self, past): ...
    def state(self): return {}
    def restore(self, state): ...

    def forecast(self, bars, origins, horizon):
        return repeat_columns((SCALE + self.extra) * bars.y[origins], horizon)
"""
PREAMBLE_SOURCE = """
from dataclasses import dataclass
import numpy as np
from foretick import Forecaster

def repeat_columns(values, count):
    return np.repeat(values[:, None], count, axis=1)
"""


def compute_forecast_ratio(run):
    return (run.forecasts["forecast"] / run.forecasts["baseline"]).mean()


def test_edited_module_is_reloaded_for_backtest_and_saved_model(workspace, monkeypatch):
    monkeypatch.syspath_prepend(workspace)
    (workspace / "scaled.py").write_text(f"{PREAMBLE_SOURCE}from scale_constant import SCALE{MODEL_SOURCE}")
    (workspace / "scale_constant.py").write_text("SCALE = 1.05")
    module = importlib.import_module("scaled")
    try:
        assert compute_forecast_ratio(foretick.train(data=BARS, model=module.Scaled)) == pytest.approx(1.05)
        (workspace / "scale_constant.py").write_text("SCALE = 1.0001")
        edited_run = foretick.train(data=BARS, model=module.Scaled)
        assert (compute_forecast_ratio(edited_run), sys.modules["scaled"]) == (pytest.approx(1.0001), module)
        foretick.promote(edited_run, name="m")
        assert foretick.forecast("m", BARS).table["forecast"].item() == pytest.approx(1.0001 * BARS["close"].iloc[-1])
        assert foretick.replay(edited_run).matches
    finally:
        del sys.modules["scaled"], sys.modules["scale_constant"]


def test_modules_of_the_same_name_are_isolated_by_config_dir_and_saved_model(workspace, client, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    lazy = MODEL_SOURCE.replace(
        "        return repeat_columns", "        from lazy_scale import SCALE\n        return repeat_columns"
    )
    loaded_models = {}
    for scale in (1.01, 1.02):
        (model_directory := workspace / str(scale) / "model").mkdir(parents=True)
        (model_directory / "lazy.yaml").write_text("_target_: lazy.Scaled\nname: lazy\n")
        (model_directory.parent / "lazy.py").write_text(PREAMBLE_SOURCE + lazy)
        (model_directory.parent / "lazy_scale.py").write_text(f"SCALE = {scale}")
        run = foretick.train(data=BARS, model="lazy", config_dir=model_directory.parent)
        assert compute_forecast_ratio(run) == pytest.approx(scale)
        model_id = client.get_run(run.run_id).outputs.model_outputs[0].model_id
        loaded_models[scale] = mlflow.pyfunc.load_model(client.get_logged_model(model_id).artifact_location)
    for scale, model in loaded_models.items():
        assert model.predict(BARS)["forecast"].item() == pytest.approx(scale * BARS["close"].iloc[-1])


def test_edit_during_sweep_affects_neither_workers_nor_saved_models(workspace, monkeypatch):
    monkeypatch.syspath_prepend(workspace)
    (workspace / "swept_model.py").write_text(f"{PREAMBLE_SOURCE}SCALE = 1.01{MODEL_SOURCE}")
    model, initialize_storage = importlib.import_module("swept_model").Scaled(), Workspace.initialize_storage

    def edit_module_and_initialize_storage(self):
        (workspace / "swept_model.py").write_text(f"{PREAMBLE_SOURCE}SCALE = 2{MODEL_SOURCE}")
        initialize_storage(self)

    monkeypatch.setattr("foretick.tracking.workspace.Workspace.initialize_storage", edit_module_and_initialize_storage)
    best = foretick.sweep("model.space.extra={choices:[0.0,0.01]}", "engine.workers=2", data=BARS, model=model)
    assert (compute_forecast_ratio(best), foretick.replay(best).matches) == (pytest.approx(1.01), True)


def test_model_instance_works_standalone_in_a_hybrid_and_in_check_forecaster(workspace):
    standalone = foretick.train(data=BARS, model=Shrunk(0.5))
    blended = foretick.train({"model@hybrid.first": Shrunk(0.5), "hybrid.weight": 1.0}, data=BARS, hybrid="arima_gm")
    assert (standalone.model, standalone.params["share"], blended.params["first"]) == ("shrunk", 0.5, "shrunk")
    assert blended.metrics["test_rmse"] == pytest.approx(standalone.metrics["test_rmse"])
    check_forecaster(Shrunk(0.5))
    with pytest.raises(foretick.ForetickError, match="Shrunk needs share"):
        foretick.train(data=BARS, model=Shrunk)


@pytest.mark.integration
def test_notebook_class_is_swept_displayed_and_saved(workspace):
    sweep = 'foretick.sweep("model.space.extra={choices:[0.0,0.01]}", data=bars, model=Scaled())'
    cells = {
        "start": f"{PREAMBLE_SOURCE}import foretick, foretick.testing\n"
        "bars = foretick.testing.simulated_prices()\nSCALE = 1.0",
        "helper": "import xml.dom.minidom\nfrom numpy.typing import NDArray\n"
        "def repeat_columns(values: NDArray, count):\n"
        "    xml.dom.minidom.Text()\n    return np.repeat(values[:, None], count, axis=1)",
        "class": MODEL_SOURCE,
        "sweep": f"first = {sweep}\nfirst",
        "promote": "foretick.promote(first, name='m')",
        "edited": f"SCALE = 1.05\nprint({sweep}.metrics['val_relative_rmse'] > 4)",
        "forecast": "foretick.forecast('m', bars)",
        "patched": f"Scaled.slow = True\n{sweep}",
        "dataframe_global": f"SCALE = bars\n{sweep}",
    }
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in cells.values()])
    NotebookClient(notebook, allow_errors=True, resources={"metadata": {"path": workspace}}).execute()
    outputs = dict(zip(cells, (cell.outputs for cell in notebook.cells), strict=True))

    assert [output.output_type for output in outputs["sweep"]] == ["display_data", "execute_result"]
    html = outputs["sweep"][-1].data["text/html"]
    assert all(part in html for part in ("2 trials", "<table", "Verdict: no better", "data:image/png"))
    assert outputs["edited"][-1].text == "True\n"
    last_close = f"{BARS['close'].iloc[-1]:.5g}"
    assert last_close in outputs["forecast"][-1].data["text/plain"]
    (message,) = outputs["dataframe_global"][-1].traceback
    assert "uses SCALE, a DataFrame" in message

    assert "no longer matches its source" in outputs["patched"][-1].traceback[0]

    BARS.to_csv("bars.csv", index=False)
    command = [sys.executable, "-m", "foretick", "forecast", "m", "--data", "bars.csv"]
    assert last_close in subprocess.check_output(command, text=True)
