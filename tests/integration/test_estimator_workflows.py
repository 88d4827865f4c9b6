"""The tabular learners from a sweep to a forecast. test_serving.py covers the model server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet

import foretick
from foretick.testing import simulated_prices

pytestmark = pytest.mark.integration

TABLE = simulated_prices(700, autocorrelation=0.5)
SETTINGS = {"sweep.trials": 4, "engine.workers": 1}


def test_estimator_sweep_winner_loads_in_stock_mlflow(client):
    alpha_range = "model.space.params.alpha={low:0.001,high:0.1,log:true}"
    winner = foretick.sweep(alpha_range, SETTINGS, model=ElasticNet(), data=TABLE)
    assert foretick.sweep(alpha_range, SETTINGS, model=ElasticNet(), data=TABLE).run_id == winner.run_id
    assert 0.001 <= float(client.get_run(winner.run_id).data.params["params.alpha"]) <= 0.1
    foretick.promote(winner, name="m")
    TABLE.to_csv("bars.csv", index=False)
    command = [sys.executable, Path(__file__).with_name("stock_load.py"), "models:/m@champion", "bars.csv"]
    output = subprocess.check_output(command, env=os.environ | {"MLFLOW_TRACKING_URI": client.tracking_uri})
    expected = foretick.forecast("m", TABLE).table["forecast"]
    np.testing.assert_allclose(json.loads(output)["forecast"]["forecast"], expected, rtol=1e-9)


def test_winners_are_compared_promoted_and_replayed(workspace):
    names = ["ridge", "lightgbm", "sklearn"]
    for name in names:
        winner = foretick.sweep(SETTINGS, model=name, data=TABLE, output_dir=name)
        assert next(Path(name).rglob("importances.csv")).read_text().splitlines()[1].startswith("lag_1,")
        assert foretick.replay(winner).matches
        foretick.promote(winner, name=name)
        assert np.isfinite(foretick.forecast(name, TABLE).table["forecast"]).all()
    foretick.compare()
    assert "used sklearn.linear_model.BayesianRidge" in next(workspace.rglob("report.html")).read_text()
