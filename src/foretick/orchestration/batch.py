"""Running one task for each symbol, so that an error in one symbol does not stop the others."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from foretick.config.settings import Settings
from foretick.data.prices import DataRequest
from foretick.errors import DataError, ForetickError
from foretick.execution.engines import Engine
from foretick.execution.scheduler import Task, run_tasks
from foretick.orchestration.experiment_overview import update_overview
from foretick.orchestration.keyed_results import KeyedResults
from foretick.orchestration.results import RunResult, SweepResult, render_selections
from foretick.reporting.console import OutputBlock, TextLine, format_table, make_note_lines
from foretick.reporting.output_files import (
    ResultKind,
    check_prices_not_overwritten,
    encode_directory_name,
    write_results,
)
from foretick.reporting.progress import open_progress_bar
from foretick.reporting.table_formats import format_csv
from foretick.reporting.trading_text import collect_batch_notes
from foretick.signals import raise_if_interrupted
from foretick.tracking.artifact_stores import check_artifact_client
from foretick.tracking.store import Store, open_store


class SymbolResult(Protocol):
    """A `RunResult` or a `Diagnosis`."""

    @property
    def row(self) -> dict[str, Any]: ...

    @property
    def notes(self) -> list[str]: ...

    @property
    def files(self) -> Mapping[str, bytes]: ...


@dataclass(frozen=True)
class Batch[Result: SymbolResult](KeyedResults[Result]):
    """The outcome for several symbols. Each symbol is a key of either `results` or `errors`."""

    @property
    def table(self) -> pd.DataFrame:
        """One row per symbol, as in summary.csv."""
        rows = [result.row | {"error": None} for result in self.results.values()]
        return pd.DataFrame(rows + [{"symbol": symbol, "error": str(error)} for symbol, error in self.errors.items()])

    def render_blocks(self) -> list[OutputBlock]:
        rows = [result.row | {"run_id": result.row["run_id"][:8]} for result in self.results.values()]
        messages = {symbol: str(error).removeprefix(f"{symbol}: ") for symbol, error in self.errors.items()}
        sweeps = {symbol: result for symbol, result in self.results.items() if isinstance(result, SweepResult)}
        runs = {symbol: result for symbol, result in self.results.items() if isinstance(result, RunResult)}
        trading_summaries = {symbol: trading for symbol, run in runs.items() if (trading := run.trading)}
        return [
            *([format_table(pd.DataFrame(rows))] if rows else []),
            *render_selections(sweeps),
            *make_note_lines(f"{symbol}: {note}" for symbol, result in self.results.items() for note in result.notes),
            *make_note_lines(collect_batch_notes(trading_summaries)),
            *(TextLine(f"Error: {symbol}: {message}", "red") for symbol, message in messages.items()),
        ]


def run_symbols[Setup, Result: SymbolResult](
    settings: Settings,
    result_kind: ResultKind,
    make_setup: Callable[[DataRequest], Setup],
    make_engine: Callable[[Setup], Engine],
    make_task: Callable[[Store, Setup], Task[Result]],
) -> Result | Batch[Result]:
    """For one symbol, return its result or raise its error. For several, return a `Batch`.

    `make_engine` is called once, with the first symbol's setup.
    """
    requests, is_batch = settings.requests, len(settings.requests) > 1
    results: dict[str, Result] = {}
    errors: dict[str, ForetickError] = {}

    def get_output_directory(symbol: str) -> Path | None:
        root = settings.output_dir
        return root / encode_directory_name(symbol) if root and is_batch else root

    def record_error(symbol: str, error: ForetickError) -> None:
        if not is_batch:
            raise error
        errors[symbol.encode(errors="backslashreplace").decode()] = error

    def iterate_setups() -> Iterator[Setup]:
        for request in requests:
            raise_if_interrupted()
            try:
                _check_name_encoding(request)
                if directory := get_output_directory(str(request.symbol)):
                    check_prices_not_overwritten(directory, result_kind, request.path)
                yield make_setup(request)
            except ForetickError as error:
                record_error(request.symbol or str(request.path), error)

    def record_task(task: Task[Result]) -> None:
        try:
            # A run that fails the audit has both files to write and an error.
            if task.result and (directory := get_output_directory(task.symbol)):
                write_results(directory, result_kind, task.result.files)
        except ForetickError as error:
            task.error = error
        if task.error:
            record_error(task.symbol, task.error)
        elif task.result:
            results[task.symbol] = task.result

    setups = iterate_setups()
    # The first setup is made before the store is opened, so that bad input writes nothing.
    if first_setup := next(setups, None):
        with closing(make_engine(first_setup)) as engine, open_store() as store, open_progress_bar() as show_progress:
            experiment_id = store.get_or_create_experiment(settings.tracking.experiment)
            check_artifact_client(store, experiment_id)
            tasks = (make_task(store, setup) for setup in chain([first_setup], setups))
            with closing(run_tasks(tasks, len(requests), engine, show_progress)) as done_tasks:
                for task in done_tasks:
                    record_task(task)
            if result_kind == "run" and results:
                update_overview(store, experiment_id, len(results))
    if not is_batch:
        return next(iter(results.values()))
    indices = {request.symbol: index for index, request in enumerate(requests)}
    batch = Batch(dict(sorted(results.items(), key=lambda item: indices.get(item[0], 0))), errors)
    if settings.output_dir:
        write_results(settings.output_dir, "summary", {"summary.csv": format_csv(batch.table)})
    return batch


def _check_name_encoding(request: DataRequest) -> None:
    """Python represents a file name's undecodable bytes as surrogates, which a run's record cannot store."""
    for name in (request.path, request.symbol):
        if re.search("[\ud800-\udfff]", str(name)):
            raise DataError(f"The name {name!a} is not valid UTF-8. Rename the file or its directory.")
