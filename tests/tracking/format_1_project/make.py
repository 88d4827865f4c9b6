"""How project.tar.xz and expected.json were made, with commit b18c279 installed.

They stand for what users have on disk, so they are never generated again. A later format gets its own directory.
"""

import contextlib
import io
import json
import os
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import pandas as pd

import foretick
from foretick.data.downloads import Download
from foretick.testing import simulated_prices

FIXTURE_DIRECTORY = Path(__file__).resolve().parent
STORED_ROOT = "/format-1"
SPANS = ["backtest.validation=60", "backtest.test=60", "backtest.refit_every=20"]
COMMON = ["data=file", "data.path=prices.csv", *SPANS, "tracking.experiment=study", "engine.workers=1"]
SWEEPS = {
    "finished": [*COMMON, "model=arima", "sweep.trials=4"],
    "unfinished": [*COMMON, "model=svr", "sweep.trials=12"],
    "user_model": [*COMMON, "model=momentum", "sweep.trials=3", "sweep.storage=sqlite:///optuna.db"],
}
DOWNLOAD = ["data=yahoo", "data.symbol=TEST", "data.end=2020-12-31", "model=garch", "target=volatility", *SPANS]
USER_MODULE = """from dataclasses import dataclass

import numpy as np

from foretick import Findings, Forecaster


@dataclass
class Momentum(Forecaster):
    span: int

    kinds = frozenset({"level"})
    events = {"falls": "The trend was negative."}

    @property
    def warmup(self):
        return self.span + 1

    def fit(self, past):
        origins = np.arange(self.span, len(past) - 1)
        trend = self._trend(past, origins)
        self.share = float(trend @ np.diff(past.y)[origins] / (trend @ trend))

    def forecast(self, bars, origins, horizon):
        return bars.y[origins, None] + self.share * self._trend(bars, origins)[:, None] * np.arange(1, horizon + 1)

    def state(self):
        return {"share": self.share}

    def restore(self, state):
        self.share = state["share"]

    def describe(self, past):
        return Findings(figures={"share": self.share})

    def tally(self, bars, origins, horizon):
        return {"falls": int((self._trend(bars, origins) < 0).sum())}

    def _trend(self, bars, origins):
        return (bars.y[origins] - bars.y[origins - self.span]) / self.span
"""
USER_CONFIG = "_target_: momentum.Momentum\nname: momentum\nspan: 3\nspace:\n  span: {low: 1, high: 10}\n"


def write_inputs():
    table = simulated_prices(400, autocorrelation=0.3).set_index("date").round(2).reset_index()
    table[:330].to_csv("prices.csv", index=False)
    table.to_csv("latest.csv", index=False)
    Path("my_conf/model").mkdir(parents=True)
    Path("my_conf/momentum.py").write_text(USER_MODULE)
    Path("my_conf/model/momentum.yaml").write_text(USER_CONFIG)
    return table


def to_records(table):
    return json.loads(table.to_json(orient="records", date_format="iso", double_precision=15))


def kill_sweep_after(trial_count):
    process = subprocess.Popen([sys.executable, "-m", "foretick", "sweep", *SWEEPS["unfinished"]])
    earlier = set(Path("mlruns/studies").glob("*.log"))
    while True:
        for journal in set(Path("mlruns/studies").glob("*.log")) - earlier:
            if journal.read_bytes().count(b'"run_id"') >= trial_count:
                process.kill()
                process.wait()
                return {"id": journal.stem, "trial_count": journal.read_bytes().count(b'"run_id"')}
        time.sleep(0.001)


def build_project():
    table = write_inputs()
    finished = foretick.sweep(*SWEEPS["finished"])
    user_model = foretick.sweep(*SWEEPS["user_model"], config_dir="my_conf")
    drift = foretick.train(*COMMON, "model=drift")
    external = drift.forecasts[["date"]].assign(vendor=drift.forecasts["baseline"] + 0.25)
    (imported,) = foretick.import_forecasts(external, like=drift)
    diagnosis = foretick.diagnose(*COMMON)
    comparison = foretick.compare(finished, user_model, drift, imported)

    foretick.promote(finished, name="desk", force=True, reason="first")
    foretick.promote(drift, name="desk", force=True, reason="second")
    foretick.rollback("desk")
    for bar_count in range(330, 396):
        foretick.refit("desk", table[:bar_count])
        foretick.forecast("desk", table[:bar_count])
    foretick.monitor("desk", table[:395])
    foretick.promote(user_model, name="momentum", force=True, reason="user model")

    history = table.assign(date=pd.bdate_range(end="2020-12-31", periods=len(table)), adj_close=table["close"] / 2)
    with patch("foretick.data.yahoo.fetch", return_value=Download(history, "XNYS")):
        downloaded = foretick.train(*DOWNLOAD)

    runs = {"finished": finished, "user_model": user_model, "drift": drift, "downloaded": downloaded}
    return {
        "arguments": SWEEPS | {"downloaded": DOWNLOAD},
        "runs": {
            name: {"id": run.run_id, "metrics": run.metrics, "verdict": run.verdict} for name, run in runs.items()
        },
        "imported_id": imported.run_id,
        "diagnosis_id": diagnosis.run_id,
        "sweeps": {
            name: {"id": runs[name].sweep_id, "trials": to_records(runs[name].trials)} for name in list(runs)[:2]
        },
        "leaderboard": to_records(comparison.leaderboard),
        "history": to_records(foretick.history("desk")),
        "killed_sweep": kill_sweep_after(6),
    }


def record_continuation():
    """What the released code gives when it continues a copy of the project."""
    resumed = foretick.sweep(*SWEEPS["unfinished"])
    extended = foretick.sweep(*SWEEPS["finished"], "sweep.trials=7")
    forecasts = {name: to_records(foretick.forecast(name, "latest.csv").table) for name in ("desk", "momentum")}
    health = foretick.monitor("desk", "latest.csv", output="ledger.csv")
    return {
        "resumed": {"trials": to_records(resumed.trials.drop(columns="run_id")), "metrics": resumed.metrics},
        "extended": {"trials": to_records(extended.trials.drop(columns="run_id"))},
        "forecasts": forecasts,
        "monitor": {"status": health.status, "scored": health.scored, "metrics": health.metrics},
    }


def anonymise(root):
    """Replace the project's path and the user's name, and remove the files that are never read back."""
    with contextlib.closing(sqlite3.connect(root / "mlruns" / "mlflow.db", isolation_level=None)) as database:
        database.execute("UPDATE tags SET value = 'someone' WHERE key = 'mlflow.user'")
        database.execute("UPDATE runs SET user_id = 'someone'")
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            for _, column, *_ in database.execute(f"PRAGMA table_info('{table}')").fetchall():
                database.execute(
                    f'UPDATE "{table}" SET "{column}" = replace("{column}", :old, :new) WHERE instr("{column}", :old)',
                    {"old": str(root), "new": STORED_ROOT},
                )
        database.execute("VACUUM INTO 'clean.db'")
    for file in root.glob("mlruns/mlflow.db*"):
        file.unlink()
    Path("clean.db").rename(root / "mlruns" / "mlflow.db")
    for pattern in ("*.png", "*.pdf", "*.html", "*.pyc"):
        for file in list(root.rglob(pattern)):
            file.unlink()


def write_archive(root):
    machine_paths = (tempfile.gettempdir() + os.sep, str(FIXTURE_DIRECTORY.parents[2]), str(Path.home()))
    with tarfile.open(FIXTURE_DIRECTORY / "project.tar.xz", "w:xz", preset=9) as archive:
        for file in sorted(filter(Path.is_file, root.rglob("*"))):
            content, entry = file.read_bytes(), tarfile.TarInfo(file.relative_to(root).as_posix())
            assert not any(path.encode() in content for path in machine_paths), file
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


if __name__ == "__main__":
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(root := Path(directory).resolve()):
        expected = build_project()
        anonymise(root)
        write_archive(root)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        with tarfile.open(FIXTURE_DIRECTORY / "project.tar.xz") as archive:
            archive.extractall()
        expected |= record_continuation()
    (FIXTURE_DIRECTORY / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
