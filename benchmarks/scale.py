"""Measure how sweeps scale with the number of workers, trials or symbols, and `fusion` with the number of bars."""

import argparse
import gc
import json
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from command_measurement import FORETICK_COMMAND, measure_command
from garch_prices import simulate_garch_prices
from logged_trials import verify_trials
from markdown_table import print_header, print_row
from simulated_cluster import TRIAL_SECONDS, WORKER_COUNT, SimulatedCluster

import foretick
from foretick.testing import simulated_prices

SWEEP_COMMAND = [*FORETICK_COMMAND, "sweep", "output_dir=out"]
ORDER_COUNT = 25
WARM_UP_TRIAL_COUNT = 2 * WORKER_COUNT


def make_subdirectory(directory):
    return Path(tempfile.mkdtemp(dir=directory))


def list_versions(baseline):
    """The environment variables of each version to time, by label. The baseline is first."""
    return ({"Baseline": {"PYTHONPATH": str(baseline.resolve())}} if baseline else {}) | {"Current": {}}


def format_speedup(seconds_by_version, version):
    return f"{seconds_by_version['Baseline'] / seconds_by_version[version]:.1f}x" if len(seconds_by_version) > 1 else ""


def benchmark_workers(directory, count):
    """Time an SVR sweep of `count` trials on one worker and on two."""
    print_header(f"SVR sweep of {count} trials", "Seconds", "Speedup")
    seconds = {}
    for worker_count in (1, 2):
        # Without pruning, the trials outweigh the serial work: start-up and the winner's backtest.
        overrides = ["model=svr", f"sweep.trials={count}", "sweep.prune=false", f"engine.workers={worker_count}"]
        seconds[worker_count] = measure_command([*SWEEP_COMMAND, *overrides], make_subdirectory(directory)).seconds
        speedup = seconds[1] / seconds[worker_count]
        print_row(f"engine.workers={worker_count}", f"{seconds[worker_count]:.1f}", f"{speedup:.2f}x")


def benchmark_trials(directory, count):
    """Measure the coordinator over `count` one-second SVR trials on 100 simulated workers, after 200 warm-up trials."""
    gc.set_threshold(100_000)  # as in the command line
    overrides = ["model=svr", "backtest.validation=252", "backtest.refit_every=252"]
    overrides += [f"sweep.trials={WARM_UP_TRIAL_COUNT + count}", f"sweep.batch={2 * WORKER_COUNT}", "sweep.prune=false"]
    utilization_header = f"Utilization of {WORKER_COUNT} workers"
    print_header("Sampler", "Coordinator's CPU ms per trial", "Workers that it can feed", utilization_header)
    for sampler in ("random", "tpe"):
        engine = SimulatedCluster()
        with (
            chdir(make_subdirectory(directory)),
            mock.patch("foretick.orchestration.backtest_setup.LocalEngine", return_value=engine),
        ):
            foretick.sweep(*overrides, f"sweep.sampler={sampler}", data=simulated_prices(2500))
            verify_trials(Path.cwd(), WARM_UP_TRIAL_COUNT + count)
        seconds, cpu_seconds = np.subtract(engine.trial_starts[-1], engine.trial_starts[-1 - count]) / count
        print_row(
            sampler,
            f"{1000 * cpu_seconds:.1f}",
            f"{TRIAL_SECONDS / cpu_seconds:.0f}",
            f"{TRIAL_SECONDS / seconds / WORKER_COUNT:.0%}",
        )


def benchmark_symbols(directory, count, baseline):
    """Sweep 25 ARIMA orders on each of `count` random walks of 2,500 bars, and verify that every model is logged."""
    price_directory, seconds = make_subdirectory(directory), {}
    for seed in range(count):
        simulated_prices(2500, seed).to_csv(price_directory / f"S{seed:03}.csv", index=False)
    command = [*SWEEP_COMMAND, "data=file", f"data.path={price_directory}", "model.d=1", "sweep.sampler=grid"]
    print_header(
        *("Version", "Symbols", "Models logged", "Seconds", "Speedup", "Coordinator's CPU ms per symbol"),
        *("Peak RSS / PSS MB", "Workspace MB", "Verdicts"),
    )
    for version, variables in list_versions(baseline).items():
        measure_command([*SWEEP_COMMAND, "sweep.trials=2"], make_subdirectory(directory), variables)  # fills the caches
        measurement = measure_command(command, working_directory := make_subdirectory(directory), variables)
        seconds[version], summary = measurement.seconds, pd.read_csv(working_directory / "out" / "summary.csv")
        files = [file.stat() for file in (working_directory / "mlruns").rglob("*") if file.is_file()]
        print_row(
            version,
            summary["error"].isna().sum(),
            f"{verify_trials(working_directory, count * ORDER_COUNT)['complete']:,}",
            f"{measurement.seconds:.1f}",
            format_speedup(seconds, version),
            f"{1000 * measurement.parent_cpu_seconds / count:.0f}",
            f"{measurement.total_megabytes:.0f} / {measurement.pss_megabytes:.0f}",
            f"{sum(file.st_size / file.st_nlink for file in files) / 2**20:.0f}",  # a hard-linked file counts once
            json.dumps(summary["verdict"].value_counts().to_dict()),
        )


def benchmark_fusion(directory, bars, baseline):
    """Time `train hybrid=fusion` on simulated series of each length in `bars`."""
    versions = list_versions(baseline)

    def measure_train(bar_count, variables, *overrides):
        working_directory = make_subdirectory(directory)
        simulate_garch_prices(bar_count).to_csv(working_directory / "prices.csv", index=False)
        command = [*FORETICK_COMMAND, "train", "hybrid=fusion", "data=file", "data.path=prices.csv", "output_dir=out"]
        measurement = measure_command([*command, *overrides], working_directory, variables)
        return measurement, json.loads((working_directory / "out" / "summary.json").read_text())["metrics"]

    for variables in versions.values():
        measure_train(300, variables, "backtest.refit_every=252")  # fills the caches
    print_header("Bars", "Version", "Seconds", "Speedup", "Peak RSS / PSS MB", "Test RMSE")
    for bar_count in bars:
        seconds = {}
        for version, variables in versions.items():
            measurement, metrics = measure_train(bar_count, variables)
            seconds[version] = measurement.seconds
            print_row(
                f"{bar_count:,}",
                version,
                f"{measurement.seconds:.1f}",
                format_speedup(seconds, version),
                f"{measurement.total_megabytes:.0f} / {measurement.pss_megabytes:.0f}",
                f"{metrics['test_rmse']:.5g}",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(required=True)
    for benchmark, count in {
        benchmark_workers: 150,
        benchmark_trials: 800,
        benchmark_symbols: 500,
        benchmark_fusion: None,
    }.items():
        subparser = subparsers.add_parser(benchmark.__name__.removeprefix("benchmark_"), help=benchmark.__doc__)
        subparser.set_defaults(benchmark=benchmark)
        if count:
            subparser.add_argument("--count", type=int, default=count, help=f"default: {count}")
        else:
            subparser.add_argument("--bars", type=int, nargs="+", default=[2500, 25_000], help="default: 2500 25000")
        if benchmark in (benchmark_symbols, benchmark_fusion):
            subparser.add_argument("--baseline", type=Path, metavar="SRC", help="also time another checkout's src/")
    arguments = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as directory:
        arguments.pop("benchmark")(Path(directory), **arguments)


if __name__ == "__main__":
    main()
