"""MLflow's scoring server behind request limits, run as `python -m foretick.tracking.model_server URI HOST PORT`.

`mlflow models serve` has no option for these limits, and reads a request of any size into memory.
"""

import csv
import io
import json
import re
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 20_000_000
MAX_JSON_DEPTH = 32
MAX_COLUMNS = 10_000
MAX_CELLS = 5_000_000
_SEPARATOR_PATTERN = re.compile(rb"[^\r\n;\t|]*([;\t|])")
"""Matches the separators that a price file can have in its first line, and that MLflow's CSV parser ignores."""


@dataclass(frozen=True)
class RequestLimitMiddleware:
    """Answers a POST that exceeds a limit with a 4xx status, in the format of MLflow's errors."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self.app(scope, receive, send)
        request, body = Request(scope, receive), bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    break
        except ClientDisconnect:
            return None
        if error := _find_request_error(body, request.headers.get("content-type", "")):
            response = JSONResponse({"error_code": "BAD_REQUEST", "message": error[1]}, error[0])
            return await response(scope, receive, send)
        buffered: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def receive_buffered() -> Message:
            return buffered.pop() if buffered else await receive()

        return await self.app(scope, receive_buffered, send)


def _find_request_error(body: bytearray, content_type: str) -> tuple[int, str] | None:
    """The HTTP status and the message, or None for an acceptable request."""
    if len(body) > MAX_BODY_BYTES:
        return 413, f"The request body exceeds the limit of {MAX_BODY_BYTES:,} bytes. Post only the latest bars."
    if not content_type:
        return 415, "The request has no Content-Type header. Set it to text/csv or application/json."
    if "json" in content_type and (depth := _measure_json_depth(body)) > MAX_JSON_DEPTH:
        return 400, f"The JSON nesting depth of {depth:,} exceeds the limit of {MAX_JSON_DEPTH}. Post a table of bars."
    try:
        row_count, column_count = _measure_table(body, content_type)
    except (ValueError, OSError, csv.Error) as error:
        return 400, f"The request body cannot be parsed as {content_type}: {error}"
    for quantity, count, limit in (
        ("column", column_count, MAX_COLUMNS),
        ("cell", row_count * column_count, MAX_CELLS),
    ):
        if count > limit:
            return 400, f"The {quantity} count of {count:,} exceeds the limit of {limit:,}. Post one row per bar."
    if "csv" in content_type and column_count == 1 and (match := _SEPARATOR_PATTERN.match(body)):
        return 400, f"The CSV header is separated by {match[1].decode()!r}. Post comma-separated CSV."
    return None


def _measure_table(body: bytearray, content_type: str) -> tuple[int, int]:
    """The row and column counts of the DataFrame that MLflow would build. A small body can describe a huge one."""
    if "csv" in content_type:
        text = body.decode().strip()
        return max(text.count("\n"), text.count("\r")), len(next(csv.reader(io.StringIO(text, newline="")), []))
    if "parquet" in content_type:
        metadata = pq.read_metadata(io.BytesIO(body))
        return metadata.num_rows, metadata.num_columns
    if "json" not in content_type or not isinstance(payload := json.loads(body), dict):
        return 0, 0
    if isinstance(split := payload.get("dataframe_split"), dict):
        row_count, column_count = _measure_json_table(split.get("data"))
        return row_count, max(column_count, _measure_json_table(split.get("columns"))[0])
    return _measure_json_table(payload.get("dataframe_records") or payload.get("instances") or payload.get("inputs"))


def _measure_json_table(table: Any) -> tuple[int, int]:
    """`table` is a list of rows or a dict of columns. pandas pads each of them to the longest, or to all the keys."""
    if isinstance(table, dict):
        column_count, row_count = _measure_json_table(list(table.values()))
        return row_count, column_count
    rows = table if isinstance(table, list) else []
    keys = {key for row in rows if isinstance(row, dict) for key in row}
    return len(rows), max(1, len(keys), max((len(row) for row in rows if isinstance(row, list)), default=0))


def _measure_json_depth(body: bytearray) -> int:
    """Counts the brackets outside strings, since a parser would exceed the recursion limit."""
    unescaped = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    characters = unescaped[~np.logical_xor.accumulate(unescaped == ord('"'))]
    increments = np.zeros(256, np.int8)
    increments[list(b"[{")], increments[list(b"]}")] = 1, -1
    return int(increments[characters].cumsum(dtype=np.int32).max(initial=0))


def serve_model(model_uri: str, host: str, port: int) -> None:
    """`scoring_server.init` is undocumented, so tests/tracking/test_model_server.py checks it."""
    import uvicorn
    from mlflow.pyfunc import load_model, scoring_server

    uvicorn.run(RequestLimitMiddleware(scoring_server.init(load_model(model_uri))), host=host, port=port)


if __name__ == "__main__":
    serve_model(sys.argv[1], sys.argv[2], int(sys.argv[3]))
