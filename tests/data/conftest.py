import pandas as pd
import pytest

from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import load, load_frame


@pytest.fixture
def load_file(tmp_path):
    """A function that writes `content` (unless it is None) to a file, and loads that with `DataRequest` options."""

    def load_file(content, name="prices.csv", **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load(DataRequest("file", path=str(path), **options), tmp_path / "cache")

    return load_file


@pytest.fixture
def load_closes():
    """A function that loads a frame of `close` and other `columns`, by default on weekdays from 2021-03-01."""

    def load_closes(close, dates=None, options=None, **columns):
        dates = pd.bdate_range("2021-03-01", periods=len(close)) if dates is None else pd.to_datetime(dates)
        frame = pd.DataFrame({"date": dates, "close": close, **columns})
        return load_frame(frame, DataRequest("file", **options or {}))

    return load_closes
