"""Running foretick's servers, and posting bars to the model server."""

import json
import socket
from contextlib import contextmanager

import pytest
import requests
from processes import find_free_port, start_command, wait_until


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_server(*command):
    """Run a foretick server command for the duration of the context, and yield its URL."""
    process = start_command(*command, "--port", port := find_free_port())
    try:
        wait_until(lambda: process.poll() is not None or is_port_open(port))
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        output = process.communicate(timeout=60)[0]
    assert (process.returncode, is_port_open(port)) == (0, False), output


def post_request(url, body, content_type="text/csv"):
    return requests.post(f"{url}/invocations", body, headers={"Content-Type": content_type}, timeout=120)


def parse_predictions(response):
    assert response.ok, response.text
    return json.loads(response.text, parse_constant=pytest.fail)["predictions"]
