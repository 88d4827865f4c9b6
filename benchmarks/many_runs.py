"""Time `compare` and `promote --best` among 2,000 runs, and the start-up of three short commands.

Twenty ARIMA orders are trained on the built-in S&P 500. The other runs are copies of those, each with its own noise
added to its forecasts. With `--baseline`, that source directory trains the twenty, so that both versions can read them.
"""

import argparse
import io
import json
import shutil
import sqlite3
import statistics
import sys
import tempfile
from contextlib import chdir, closing, nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
from command_measurement import FORETICK_COMMAND, measure_command
from markdown_table import print_header, print_row

from foretick.reporting.table_formats import format_csv
from foretick.tracking.saved_models import link_latest_model
from foretick.tracking.schema import Artifact, Param, RunKind, Tag, WorkspacePath
from foretick.tracking.scored_runs import list_scored_runs
from foretick.tracking.store import open_store

TRAINING_SCRIPT = """
import foretick
for p in range(5):
    for q in range(4):
        foretick.train("model=arima", f"model.p={p}", f"model.q={q}")
"""
REFERENCE_SCRIPT = """
import foretick.tracking  # sets the MLFLOW_* variables
from mlflow import MlflowClient
MlflowClient("sqlite:///mlruns/mlflow.db").search_experiments()
"""
DATABASE = Path(WorkspacePath.ROOT, WorkspacePath.DATABASE)
DATABASE_SNAPSHOT = Path("snapshot.db")
RELATIVE_NOISE = 0.05
"""The standard deviation of the noise in a copy's forecasts, as a fraction of the naive RMSE."""


def copy_run(store, run, table, symbol, generator):
    old_symbol = run.params[Param.SYMBOL]
    run_id = store.start_run(run.experiment_id, name := run.name.replace(old_symbol, symbol), {Tag.KIND: run.kind})
    store.log_batch(run_id, run.params | {Param.SYMBOL: symbol}, run.metrics, run.tags | {Tag.RUN_NAME: name})
    noise = generator.normal(0, RELATIVE_NOISE * (table["actual"] - table["baseline"]).std(), len(table))
    run_spec = store.read_file(run.id, Artifact.RUN_SPEC).decode().replace(json.dumps(old_symbol), json.dumps(symbol))
    forecasts = format_csv(table.assign(forecast=table["forecast"] + noise))
    store.log_files(run_id, {Artifact.RUN_SPEC: run_spec.encode(), Artifact.FORECASTS: forecasts})
    source, destination = store.find_local_directory(run.id), store.find_local_directory(run_id)
    for file_name in (Artifact.SNAPSHOT, Artifact.CONFIG, Artifact.SUMMARY):
        (destination / file_name).hardlink_to(source / file_name)
    link_latest_model(store, run_id, run.model_id, 0)
    store.end_run(run_id)


def add_trials(store, run, trial_count):
    """Add trials with the params, tags and validation metrics of `run`. No timed command reads their files."""
    metrics = {name: value for name, value in run.metrics.items() if name.startswith("val_")}
    tags = {key: value for key, value in run.tags.items() if key not in (Tag.AUDIT, Tag.VERDICT)}
    for _ in range(trial_count):
        run_id = store.start_run(run.experiment_id, run.name, tags | {Tag.KIND: RunKind.TRIAL})
        store.log_batch(run_id, run.params, metrics)
        store.end_run(run_id)


def build_workspace(directory, run_count, symbol_count, trial_count, variables):
    if not (trained_directory := directory.with_name("trained")).exists():
        trained_directory.mkdir(parents=True)
        measure_command([sys.executable, "-c", TRAINING_SCRIPT], trained_directory, variables)
    shutil.copytree(trained_directory, directory)
    generator = np.random.default_rng(0)
    with chdir(directory), open_store() as store:
        runs = list_scored_runs(store, store.list_experiment_ids())
        tables = [pd.read_csv(io.BytesIO(store.read_file(run.id, Artifact.FORECASTS))) for run in runs]
        symbols = [runs[0].params[Param.SYMBOL], *(f"S{index:03}" for index in range(1, symbol_count))]
        for index in range(len(runs), run_count):
            copy_index, run_index = divmod(index, len(runs))
            copy_run(store, runs[run_index], tables[run_index], symbols[copy_index % symbol_count], generator)
        add_trials(store, runs[0], trial_count)
    copy_database(directory / DATABASE, directory / DATABASE_SNAPSHOT)


def copy_database(source, destination):
    """Copy through SQLite, which includes the write-ahead log."""
    with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(destination)) as writer:
        reader.backup(writer)


def time_many_runs(root, options, baseline_variables):
    print_header("Command", "Workspace", "Seconds", *(["Baseline's seconds", "Speedup"] if baseline_variables else []))
    for symbol_count in options.symbols:
        directory = root / f"runs{options.runs}-symbols{symbol_count}-trials{options.trials}"
        if not directory.exists():
            build_workspace(directory, options.runs, symbol_count, options.trials, baseline_variables)
        # `promote --best` needs one group of comparable runs. Noise can make the best of them fail the gate.
        promotion = ["promote", "--best", "--name", "best", "--force", "--reason", "benchmark"]
        for arguments in [["compare"], promotion] if symbol_count == 1 else [["compare"]]:
            durations = []
            for variables in [None, baseline_variables] if baseline_variables else [None]:
                copy_database(directory / DATABASE_SNAPSHOT, directory / DATABASE)  # both commands write to it
                durations.append(measure_command([*FORETICK_COMMAND, *arguments], directory, variables).seconds)
            speedup = [f"{durations[1] / durations[0]:.1f}x"] if baseline_variables else []
            print_row(" ".join(arguments[:2]), directory.name, *(f"{seconds:.1f}" for seconds in durations), *speedup)


def time_start_up(repeat_count):
    commands = {
        "Importing MLflow and opening its store": [sys.executable, "-c", REFERENCE_SCRIPT],
        "train model=naive": [*FORETICK_COMMAND, "train", "model=naive"],
        "forecast NAME": [*FORETICK_COMMAND, "forecast", "champion"],
        "runs list": [*FORETICK_COMMAND, "runs", "list"],
    }
    with tempfile.TemporaryDirectory() as directory:
        measure_command(commands["train model=naive"], directory)
        measure_command([*FORETICK_COMMAND, "promote", "--best", "--name", "champion"], directory)
        # The commands alternate, so that a drift in the machine's speed affects them equally.
        rounds = [[measure_command(item, directory).seconds for item in commands.values()] for _ in range(repeat_count)]
    medians = [statistics.median(durations) for durations in zip(*rounds, strict=True)]
    print_header("Command", "Median seconds", "Ratio")
    for name, seconds in zip(commands, medians, strict=True):
        print_row(name, f"{seconds:.2f}", f"{seconds / medians[0]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["runs", "start-up"])
    parser.add_argument("--baseline", type=Path, help="another checkout's src directory, to time side by side")
    parser.add_argument("--directory", type=Path, help="keep the workspaces here, and reuse those that exist")
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--symbols", type=int, nargs="+", default=[1, 100], help="one workspace for each count")
    parser.add_argument("--trials", type=int, default=0, help="the number of sweep trials beside the runs")
    parser.add_argument("--repeats", type=int, default=7, help="for start-up")
    options = parser.parse_args()
    if options.workload == "start-up":
        time_start_up(options.repeats)
        return
    baseline_variables = {"PYTHONPATH": str(options.baseline.resolve())} if options.baseline else None
    with nullcontext(options.directory) if options.directory else tempfile.TemporaryDirectory() as root:
        time_many_runs(Path(root).resolve(), options, baseline_variables)


if __name__ == "__main__":
    main()
