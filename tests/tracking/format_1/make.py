"""Make workspace.tar.xz and expected.json: `PYTHONPATH=tests python tests/tracking/format_1/make.py`.

They stand for what users have on disk. Once format 1 is released, never make them again: add a folder for format 2.
"""

import contextlib
import io
import json
import os
import sqlite3
import tarfile
import tempfile
from pathlib import Path

from every_model import NAMES, quick_settings

import foretick
from foretick.testing import simulated_prices

HERE = Path(__file__).resolve().parent
ELSEWHERE = "/format-1"


def fill():
    """A champion of each model, and for arima also a refit and a forecast in the ledger."""
    table, expected = simulated_prices(330).set_index("date").round(2).reset_index(), {}
    table.to_csv("bars.csv", index=False)
    for name in NAMES:
        run = foretick.train(quick_settings(name), data=table[:300])
        foretick.promote(run, name=name, force=True, reason="fixture")
        if name == "arima":
            foretick.forecast(name, table[:300])
            foretick.refit(name, table[:320])
        expected[name] = json.loads(foretick.forecast(name, table).to_json())["forecasts"]
    return expected


def anonymise(root):
    """Move the workspace's paths to a place that does not exist, and leave out the user and what is not read back."""
    with contextlib.closing(sqlite3.connect(root / "mlruns" / "mlflow.db", isolation_level=None)) as database:
        database.execute("UPDATE tags SET value = 'someone' WHERE key = 'mlflow.user'")
        database.execute("UPDATE runs SET user_id = 'someone'")
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            for _, column, *_ in database.execute(f"PRAGMA table_info('{table}')").fetchall():
                moved = (
                    f'UPDATE "{table}" SET "{column}" = replace("{column}", :old, :new) WHERE instr("{column}", :old)'
                )
                database.execute(moved, {"old": str(root), "new": ELSEWHERE})
        database.execute("VACUUM INTO 'clean.db'")
    for file in root.glob("mlruns/mlflow.db*"):
        file.unlink()
    Path("clean.db").rename(root / "mlruns" / "mlflow.db")
    for file in (*root.rglob("*.png"), *root.rglob("*.lock")):
        file.unlink()


def pack(root):
    private = (tempfile.gettempdir() + os.sep, str(HERE.parents[2]), str(Path.home()))
    with tarfile.open(HERE / "workspace.tar.xz", "w:xz", preset=9) as archive:
        for file in sorted(filter(Path.is_file, root.rglob("*"))):
            content, entry = file.read_bytes(), tarfile.TarInfo(file.relative_to(root).as_posix())
            assert not any(text.encode() in content for text in private), file
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


if __name__ == "__main__":
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(root := Path(folder).resolve()):
        (HERE / "expected.json").write_text(json.dumps(fill(), indent=1) + "\n")
        anonymise(root)
        pack(root)
