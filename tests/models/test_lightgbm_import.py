import subprocess
import sys

SCRIPT = """
import sys
import numpy as np
from foretick.models.lightgbm_import import import_lightgbm

rows = np.random.default_rng(0).normal(size=(200, 2))
native = import_lightgbm()
booster = native.train({"verbosity": -1, "num_threads": 1}, native.Dataset(rows, rows[:, 0]), 3)
assert "sklearn" not in sys.modules

from lightgbm import LGBMRegressor
from sklearn.base import clone

regressor = clone(LGBMRegressor(n_estimators=3, verbosity=-1, n_jobs=1)).fit(rows, rows[:, 0])
np.testing.assert_allclose(booster.predict(rows, num_threads=1), regressor.predict(rows))
"""


def test_native_api_needs_no_scikit_learn_and_a_later_import_is_complete():
    """The contract test of `import_lightgbm`. It needs a process that has imported neither library."""
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
