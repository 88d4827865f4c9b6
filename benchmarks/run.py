"""Benchmark foretick against peer libraries, sequentially, on the same bars and spans. `make bench` runs this."""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from case_runner import ARIMA_ORDERS, BAR_COUNT, REFIT_INTERVAL, SPAN_LENGTH, TRIAL_COUNT
from command_measurement import FORETICK_COMMAND, SINGLE_THREAD_VARIABLES, measure_command
from logged_trials import verify_peer_runs, verify_trials
from markdown_table import print_header, print_row

from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import load

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
GRID_OVERRIDES = ("model.d=1", "sweep.sampler=grid")
COLUMN_NAMES = (
    *("Workload", "Peer", "foretick's time", "Peer's time", "Speedup", "Target", "Without pruning"),
    *("Peak RSS MB, foretick / peer", "Peak PSS MB, foretick / peer", "Quality, foretick / peer"),
)


@dataclass(frozen=True)
class BenchmarkCase:
    """Each of `peer_names` is timed, and the fastest is reported."""

    title: str
    peer_names: tuple[str, ...]
    target_speedup: float
    quality_metric: str | None = None
    max_megabytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class SweepCase(BenchmarkCase):
    """Timed as whole commands: `foretick sweep` with `overrides`, and peer_sweeps.py.

    `full_refit_override` makes each of foretick's refits start from nothing, as the peer's do. It is timed separately.
    """

    overrides: tuple[str, ...]
    full_refit_override: str | None = None
    quality_metric: str = "best validation RMSE"

    @property
    def is_grid(self):
        """The grids are ARIMA's, whose trials are never pruned."""
        return "sweep.sampler=grid" in self.overrides


STATSFORECAST, DARTS = ("StatsForecast",), ("Darts",)
CASES = {
    "orders": BenchmarkCase("Fit 25 ARIMA orders", STATSFORECAST, 10, "mean log-likelihood"),
    "automatic_order": BenchmarkCase("Automatic ARIMA order", STATSFORECAST, 10, "AIC"),
    "arima_walk": BenchmarkCase("ARIMA(2,1,2), refit at 252 origins", STATSFORECAST, 30, "RMSE"),
    "ets_walk": BenchmarkCase("ETS, refit at 252 origins", STATSFORECAST + DARTS, 2, "RMSE"),
    "garch_walk": BenchmarkCase("GARCH, refit at 252 origins", ("arch",), 5, "QLIKE"),
    "arima_sweep": SweepCase(
        "ARIMA sweep, refit at each origin", STATSFORECAST, 30, overrides=(*GRID_OVERRIDES, "backtest.refit_every=1")
    ),
    "arima_sweep_21": SweepCase("ARIMA sweep, refit every 21 bars", STATSFORECAST, 5, overrides=GRID_OVERRIDES),
    "svr_sweep": SweepCase("SVR sweep", DARTS, 5, max_megabytes=700, overrides=("model=svr",)),
    "forest_sweep": SweepCase(
        "Forest sweep", DARTS, 10, overrides=("model=random_forest",), full_refit_override="model.max_staleness=0"
    ),
    "lightgbm_sweep": SweepCase("LightGBM sweep", ("mlforecast", *DARTS), 5, overrides=("model=lightgbm",)),
    "arima_svr_sweep": SweepCase("`arima_svr` sweep", ("Darts and StatsForecast",), 8, overrides=("hybrid=arima_svr",)),
    "lstm_epoch": BenchmarkCase("One LSTM epoch", DARTS, 1.5),
    "lstm_walk": BenchmarkCase("LSTM, 12 refits", DARTS, 5, "RMSE"),
    "tracking": BenchmarkCase("Tracking one trial and its model", ("MLflow",), 20),
}


def measure_script(python, script_name, *script_arguments, child_run_count=None):
    """Return the script's report over its `Measurement`. Each process has one BLAS and OpenMP thread."""
    with tempfile.TemporaryDirectory() as directory:
        command = [python, BENCHMARK_DIRECTORY / script_name, *script_arguments]
        measurement = measure_command(command, directory, SINGLE_THREAD_VARIABLES)
        states = verify_peer_runs(directory, child_run_count) if child_run_count else None
    return vars(measurement) | {"states": states} | json.loads(measurement.stdout.splitlines()[-1])


def measure_sweep(overrides, trial_count, price_file, variables=None):
    """Time a sweep in a new workspace, including the creation of its database. The spans and rule are the peers'."""
    command = [*FORETICK_COMMAND, "sweep", "data=file", f"data.path={price_file}", "output_dir=out"]
    command += [f"backtest.validation={SPAN_LENGTH}", f"backtest.test={SPAN_LENGTH}", "sweep.selection=best"]
    command += [f"backtest.refit_every={REFIT_INTERVAL}", f"sweep.trials={trial_count}", *overrides]
    with tempfile.TemporaryDirectory() as directory:
        measurement = measure_command(command, directory, variables)
        metrics = json.loads(Path(directory, "out", "summary.json").read_text())["metrics"]
        return vars(measurement) | {"quality": metrics["val_rmse"], "states": verify_trials(directory, trial_count)}


def compare_sweep(case_name, arguments, price_file):
    case = CASES[case_name]
    trial_count = min(arguments.trials, len(ARIMA_ORDERS)) if case.is_grid else arguments.trials
    options = ["--trials", trial_count, "--workers", arguments.peer_workers]
    options += ["--single-call"] if arguments.single_call else []
    peer_command = [arguments.peers, "peer_sweeps.py", case_name, price_file]
    peer_reports = {
        name: measure_script(*peer_command, name, *options, child_run_count=trial_count + 1) for name in case.peer_names
    }
    measure_sweep(case.overrides, 2, price_file)  # fills the Numba, bytecode and Matplotlib caches
    report = measure_sweep(case.overrides, trial_count, price_file)
    if not case.is_grid:
        overrides = [*case.overrides, "sweep.prune=false"]
        report["unpruned"] = measure_sweep(overrides, trial_count, price_file)
        if case.full_refit_override:
            report["full_refit"] = measure_sweep([*overrides, case.full_refit_override], trial_count, price_file)
    print_comparison(case, f"{case.title}, {trial_count} trials", report, peer_reports)


def compare_in_process(case_name, arguments, price_file):
    case = CASES[case_name]
    peer_reports = {
        name: measure_script(arguments.peers, "peer_cases.py", case_name, price_file, name) for name in case.peer_names
    }
    report = measure_script(sys.executable, "foretick_cases.py", case_name, price_file)
    print_comparison(case, case.title, report, peer_reports)


def format_quality(case, report, peer_report):
    notes = []
    if case.quality_metric:
        notes.append(f"{case.quality_metric} {report['quality']:.6g} / {peer_report['quality']:.6g}")
    if "volatilities" in report:
        max_difference = np.max(np.abs(np.divide(report["volatilities"], peer_report["volatilities"]) - 1))
        notes.append(f"volatilities within {max_difference:.3%}")
    if report["states"] and any(failed_counts := (report["states"]["failed"], peer_report["states"]["failed"])):
        notes.append("failed trials {} / {}".format(*failed_counts))
    return "; ".join(notes)


def print_comparison(case, title, report, peer_reports):
    peer_name, *slower_names = sorted(peer_reports, key=lambda name: peer_reports[name]["seconds"])
    peer_report, pruning = peer_reports[peer_name], ""
    speedup = peer_report["seconds"] / report["seconds"]
    targets = {f"{case.target_speedup:g}x": speedup >= case.target_speedup}
    if case.max_megabytes:
        targets[f"{case.max_megabytes} MB"] = report["total_megabytes"] <= case.max_megabytes

    def format_variant(key):
        return f"{report[key]['seconds']:.3g} s, {peer_report['seconds'] / report[key]['seconds']:.1f}x"

    if "unpruned" in report:
        pruning = f"{format_variant('unpruned')} (pruning stops {report['states']['pruned']} trials)"
    if "full_refit" in report:
        pruning += f"; with `{case.full_refit_override}` too, {format_variant('full_refit')}"
    print_row(
        title,
        peer_name + "".join(f" ({name}: {peer_reports[name]['seconds']:.3g} s)" for name in slower_names),
        f"{report['seconds']:.3g} s",
        f"{peer_report['seconds']:.3g} s",
        f"{speedup:.1f}x",
        "; ".join(target if is_met else f"{target}, missed" for target, is_met in targets.items()),
        pruning,
        *(f"{report[key]:.0f} / {peer_report[key]:.0f}" for key in ("total_megabytes", "pss_megabytes")),
        format_quality(case, report, peer_report),
    )


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="CASE", help=f"{', '.join(CASES)} (default: all)")
    parser.add_argument("--data", help="a price file; its last 2,571 unadjusted closes are used (default: the S&P 500)")
    parser.add_argument("--trials", type=int, default=TRIAL_COUNT, help="of each sweep; ARIMA's grid has 25")
    parser.add_argument(
        "--peers",
        type=lambda path: Path(path).absolute(),
        default=".venv-peers/bin/python",
        help="the interpreter that has peers.txt installed",
    )
    parser.add_argument("--peer-workers", type=int, default=2, help="the processes of a peer's sweep (default: 2)")
    parser.add_argument(
        "--single-call",
        action="store_true",
        help="backtest the peers' SVR, forest and LightGBM with one call of historical_forecasts or cross_validation, "
        "which is slower than the default loop over refits",
    )
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    request = DataRequest("file", path=arguments.data, adjust=False) if arguments.data else DataRequest("sp500")
    with tempfile.TemporaryDirectory() as directory:
        price_file = Path(directory, "prices.csv")
        load(request, Path(directory)).table.tail(BAR_COUNT).to_csv(price_file, index=False)
        # Fills the page cache with the peers' libraries.
        modules = "darts.models.forecasting.sklearn_model, lightgbm, mlflow, mlforecast, optuna, statsforecast"
        measure_command([arguments.peers, "-c", f"import {modules}"], directory)
        print_header(*COLUMN_NAMES)
        for case_name in arguments.cases or CASES:
            compare_case = compare_sweep if isinstance(CASES[case_name], SweepCase) else compare_in_process
            compare_case(case_name, arguments, price_file)
        if not arguments.cases:
            empty_cache = {"NUMBA_CACHE_DIR": f"{directory}/numba"}
            report = measure_sweep(GRID_OVERRIDES, len(ARIMA_ORDERS), price_file, empty_cache)
            print(f"\nFirst ARIMA sweep after installation, including kernel compilation: {report['seconds']:.3g} s")


if __name__ == "__main__":
    main()
