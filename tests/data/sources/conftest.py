from types import SimpleNamespace

import pandas as pd
import pytest

from foretick.data.prices import DataRequest
from foretick.data.sources import downloads
from foretick.data.sources.dispatch import load


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=pd.Timestamp("2021-03-11 03:00", tz="UTC"))
    monkeypatch.setattr(downloads, "get_current_time", lambda: clock.now)
    return clock


@pytest.fixture
def load_online(tmp_path, clock, offline):
    def load_online(source, symbol, latest=False, **options):
        return load(DataRequest(source, symbol, **options), tmp_path / "cache", latest=latest)

    return load_online
