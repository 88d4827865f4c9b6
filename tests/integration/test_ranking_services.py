"""A ranking model in other processes: the HTTP server, and trials on Ray."""

import json

import pandas as pd
import pytest
from model_servers import parse_predictions, post_request, run_server
from simulated_panel import simulate_members, simulate_panel

import foretick

pytestmark = pytest.mark.integration

TABLE = simulate_panel(30, 420, signal=0.15, delistings=0.1, suspensions=0.01)


@pytest.fixture
def universe(workspace):
    TABLE.to_csv("market.csv", index=False)
    simulate_members(TABLE).to_csv("members.csv", index=False)
    return ["data=file", "data.path=market.csv", "data.members=members.csv", "target=rank"]


def test_server_ranks_like_forecast_and_follows_the_members_file(universe):
    foretick.promote(foretick.train(*universe), name="ranks")
    expected = json.loads(foretick.forecast("ranks").to_json())["forecasts"]
    body = TABLE.to_csv(index=False)
    with run_server("serve", "ranks") as url:
        served = parse_predictions(post_request(url, body))
        assert [row["symbol"] for row in served] == [row["symbol"] for row in expected]
        assert [row["forecast"] for row in served] == pytest.approx([row["forecast"] for row in expected])

        members = pd.read_csv("members.csv")
        members[members["symbol"] != expected[0]["symbol"]].to_csv("members.csv", index=False)
        assert len(parse_predictions(post_request(url, body))) == len(expected) - 1

        response = post_request(url, TABLE.tail(300).to_csv(index=False))
        assert (response.status_code, "Too little history" in response.text) == (400, True)


def test_trials_on_ray_equal_those_in_one_process(universe):
    pytest.importorskip("ray")
    local, remote = (
        foretick.sweep(*universe, *engine, "model=ridge", "sweep.trials=4", {"tracking.experiment": engine[0]})
        for engine in (["engine=local", "engine.workers=1"], ["engine=ray", "engine.workers=2"])
    )
    assert remote.trials["value"].tolist() == local.trials["value"].tolist()
    pd.testing.assert_frame_equal(remote.forecasts, local.forecasts)
