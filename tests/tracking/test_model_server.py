"""The request limits, on a model server that listens on the loopback address."""

import json

import numpy as np
import pandas as pd
import pytest
import requests
from processes import find_free_port, start_command, wait_for_exit, wait_until

import foretick
from foretick.testing import simulated_prices

PRICES = simulated_prices(100).astype({"date": str})
SPARSE_ROWS = [{f"key{index}": 1} for index in range(8000)]
PARQUET = "application/vnd.apache.parquet"


def is_listening(url):
    try:
        return requests.get(f"{url}/ping", timeout=5).ok
    except requests.ConnectionError:
        return False


@pytest.fixture
def server_url(workspace):
    foretick.promote(foretick.train(model="naive", data=PRICES), name="m", force=True, reason="test")
    process = start_command("serve", "m", "--port", port := find_free_port())
    try:
        wait_until(lambda: process.poll() is not None or is_listening(f"http://127.0.0.1:{port}"))
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
    wait_for_exit(process)


def test_request_past_a_limit_gets_4xx_and_the_next_request_is_served(server_url):
    def post(body, content_type):
        return requests.post(f"{server_url}/invocations", body, headers={"Content-Type": content_type}, timeout=60)

    for body, content_type, status, message in [
        (b"1\n" * 52_500_000, "text/csv", 413, "limit of 20,000,000 bytes"),
        ((b"1\n" * 500_000 for _ in range(21)), "text/csv", 413, "limit of 20,000,000 bytes"),  # no Content-Length
        ('{"inputs":' + "[" * 100_000 + "]" * 100_000 + "}", "application/json", 400, "depth of 100,001"),
        ("date,close" + "," * 99_998, "text/csv", 400, "column count of 100,000"),
        ('"a\nb"' + "," * 99_999, "text/csv", 400, "column count of 100,000"),
        ("," * 8999 + "\n1" * 5000, "text/csv", 400, "cell count of 45,000,000"),
        (json.dumps({"dataframe_records": SPARSE_ROWS}), "application/json", 400, "cell count of 64,000,000"),
        (json.dumps({"inputs": dict(enumerate(SPARSE_ROWS))}), "application/json", 400, "cell count of 64,000,000"),
        (json.dumps({"dataframe_split": {"data": [[0] * 20_000]}}), "application/json", 400, "column count of 20,000"),
        ('{"inputs":' + "9" * 10_000 + "}", "application/json", 400, "cannot be parsed"),
        (pd.DataFrame({"a": np.zeros(6_000_000, "int8")}).to_parquet(), PARQUET, 400, "cell count of 6,000,000"),
        (b"PAR1", PARQUET, 400, "cannot be parsed"),
        (PRICES.to_csv(index=False, sep=";", decimal=","), "text/csv", 400, "separated by ';'"),
        ("date,close", None, 415, "Content-Type"),
    ]:
        response = post(body, content_type)
        assert response.status_code == status
        assert message in response.json()["message"]
    records = PRICES.assign(note='"[[ \\').to_dict("records")  # brackets in a string are not nesting
    for body, content_type in [
        (json.dumps({"dataframe_records": records}), "application/json"),
        (json.dumps({"dataframe_split": PRICES.to_dict("split", index=False)}), "application/json"),
        (json.dumps({"inputs": PRICES.to_dict("list")}), "application/json"),
        (PRICES.to_csv(index=False), "text/csv"),
        (PRICES.to_parquet(), PARQUET),
    ]:
        assert post(body, content_type).json()["predictions"][0]["forecast"] == pytest.approx(PRICES["close"].iloc[-1])
