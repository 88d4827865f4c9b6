"""`--output` of `forecast` and `monitor` replaces only an earlier output of the same command."""

from pathlib import Path

import pytest

import foretick
from foretick.errors import ConfigError
from foretick.testing import simulated_prices

# The layouts that 0.1.0 wrote.
FORECAST_CSV = "date,step,forecast,lower,upper\n2021-07-01,1,100.5,,\n"
FORECAST_JSON = """{"name": "m", "version": 1, "model": "naive", "symbol": "A", "target": "close",
"origin": "2021-06-30", "level": 0.9, "refit_due": false, "notes": [], "forecasts": []}"""
MONITOR_CSV = "origin,date,step,version,actual,forecast,baseline,lower,upper\n2021-06-30,2021-07-01,1,1,,9,9,8,10\n"


def test_earlier_outputs_and_empty_files_are_replaced(workspace):
    table = simulated_prices()
    foretick.promote(foretick.train("model=naive", "horizon=3", data=table), name="m")
    for command, name, content in [
        (foretick.forecast, "next.csv", FORECAST_CSV),
        (foretick.forecast, "next.json", FORECAST_JSON),
        (foretick.forecast, "empty.csv", ""),
        (foretick.monitor, "scored.csv", MONITOR_CSV),
    ]:
        Path(name).write_text(content)
        for _ in range(2):
            command("m", table, output=name)
            assert f"{table['date'].iloc[-1].year}" in Path(name).read_text() != content


@pytest.mark.parametrize(
    ("command", "name", "content"),
    [
        ("forecast", "MSFT.csv", b"date,close\n2021-07-01,271.6\n"),
        ("monitor", "MSFT.csv", b"date,close\n2021-07-01,271.6\n"),
        ("forecast", "gbk.csv", "日期,收盘\n".encode("gbk")),
        ("forecast", "scored.csv", MONITOR_CSV.encode()),
        ("monitor", "next.csv", FORECAST_CSV.encode()),
        ("forecast", "annotated.csv", FORECAST_CSV.replace("\n", ",comment\n").encode()),
        ("forecast", "archive.csv", f"{FORECAST_CSV}2021-07-02,1,101.5,,\n".encode()),
        ("forecast", "settings.json", b'{"name": "m"}'),
        ("forecast", "prices.json", b"[1, 2]"),
    ],
)
def test_other_file_is_refused_before_the_workspace_is_opened(tmp_path, monkeypatch, command, name, content):
    monkeypatch.chdir(tmp_path)
    Path(name).write_bytes(content)
    with pytest.raises(ConfigError, match=f"{name} exists and is not an earlier output of `foretick {command}`"):
        getattr(foretick, command)("m", output=name)
    assert Path(name).read_bytes() == content
