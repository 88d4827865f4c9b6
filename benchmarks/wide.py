"""Time every model, command and Python function, and the HTTP endpoint, on a small and a ten times larger input.

The inputs are simulated, and no default was tuned on them. Each cell is "small / large".
"""

import argparse
import contextlib
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from functools import partial
from pathlib import Path

from command_measurement import FORETICK_COMMAND, measure_command
from garch_prices import simulate_garch_prices
from markdown_table import print_header, print_row

import foretick
from foretick.config.compose import list_group_options

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from simulated_panel import simulate_panel

SMALL_BAR_COUNT = 2500
VOLATILITY_MODELS = ("ewma", "garch", "har", "garch_har")
MODEL_OVERRIDES = {
    name: [f"{group}={name}", *(["target=volatility"] if name in VOLATILITY_MODELS else [])]
    for group in ("model", "hybrid")
    for name in list_group_options(group)
    if name != "none"
} | {"seasonal_arima": ["model=arima", "model.seasonal_order=[1,0,1,5]"]}
FORCE_FLAGS, FORCE_ARGUMENTS = "--force --reason benchmark", {"force": True, "reason": "benchmark"}
PRESET = "# @package _global_\nplan:\n  - train model=naive,arima\n"


@contextlib.contextmanager
def enter_new_directory():
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        yield


def time_call(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def time_fastest_call(function):
    return min(time_call(function) for _ in range(3))


def measure_foretick(arguments):
    return measure_command([*FORETICK_COMMAND, *arguments], ".")


def format_pair(values, decimal_count=1):
    return " / ".join(f"{value:.{decimal_count}f}" for value in values)


def format_measurements(measurements):
    """The cells for seconds and for peak RSS."""
    seconds, megabytes = zip(*((item.seconds, item.total_megabytes) for item in measurements), strict=True)
    return format_pair(seconds), format_pair(megabytes, 0)


@contextlib.contextmanager
def start_server(*arguments):
    """Run a foretick command that serves on a free loopback port. Yield its URL and the seconds until it responded."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, command = f"http://127.0.0.1:{port}", [*FORETICK_COMMAND, *arguments, "--port", str(port)]
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), urllib.request.urlopen(f"{url}/health"):
                    break
                time.sleep(0.05)
            else:
                raise subprocess.CalledProcessError(server.returncode, command)
            yield url, time.perf_counter() - start_time
        finally:
            server.terminate()


def post_csv(url, content):
    request = urllib.request.Request(f"{url}/invocations", content, {"Content-Type": "text/csv"})
    with urllib.request.urlopen(request) as response:
        response.read()


def benchmark_models(model_names, bar_counts):
    print_header(
        f"Model, {bar_counts[0]:,} / {bar_counts[1]:,} bars",
        *("`train`, s", "`train`, peak RSS MB", "`foretick.forecast`, ms", "HTTP request, ms"),
    )
    for bar_count in bar_counts:
        (prices := simulate_garch_prices(bar_count)).to_csv(f"{bar_count}.csv", index=False)
    requests = [prices.tail(bar_count).to_csv(index=False).encode() for bar_count in bar_counts]
    foretick.train(data=f"{bar_counts[0]}.csv")  # creates the workspace outside the timings
    for model_name in model_names:
        measurements, forecast_durations = [], []
        for bar_count in bar_counts:
            name = f"{model_name}-{bar_count}"
            data_overrides = ["data=file", f"data.path={bar_count}.csv", f"tracking.experiment={name}"]
            measurements.append(measure_foretick(["train", *MODEL_OVERRIDES[model_name], *data_overrides]))
            foretick.promote(best=True, experiment=name, name=name, **FORCE_ARGUMENTS)
            forecast_durations.append(1000 * time_fastest_call(partial(foretick.forecast, name)))
        with start_server("serve", name) as (url, _):
            request_durations = [1000 * time_fastest_call(partial(post_csv, url, content)) for content in requests]
        durations = format_pair(forecast_durations, 0), format_pair(request_durations, 0)
        print_row(f"`{model_name}`", *format_measurements(measurements), *durations)


def prepare_commands(bar_count):
    """Fill the workspace, and return each command's arguments and its Python call, by name. They run in this order."""
    prices = simulate_garch_prices(bar_count)
    prices[:-25].to_csv("old.csv", index=False)
    prices.to_csv("new.csv", index=False)
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/preset.yaml").write_text(PRESET)
    first_run, run = foretick.train(data="old.csv", model="drift"), foretick.train(data="old.csv")
    foretick.promote(first_run, name="m", **FORCE_ARGUMENTS)
    run.forecasts[["date", "forecast"]].to_csv("external.csv", index=False)
    data, first_id, run_id = "data=file data.path=old.csv", first_run.run_id, run.run_id
    return {
        "diagnose": (data, partial(foretick.diagnose, data="old.csv")),
        "train": (f"{data} model.p=2", partial(foretick.train, "model.p=2", data="old.csv")),
        "sweep": (data, partial(foretick.sweep, data="old.csv")),
        "simulate": (f"{run_id} strategy=long_flat", partial(foretick.simulate, run_id, strategy="long_flat")),
        "import": (f"external.csv --like {run_id}", partial(foretick.import_forecasts, "external.csv", run_id)),
        "compare": ("", foretick.compare),
        "promote": (f"{run_id} --name m {FORCE_FLAGS}", partial(foretick.promote, run_id, name="m", **FORCE_ARGUMENTS)),
        "forecast": ("m", partial(foretick.forecast, "m")),
        "refit": ("m --data new.csv", partial(foretick.refit, "m", "new.csv")),
        "monitor": ("m --data new.csv", partial(foretick.monitor, "m", "new.csv")),
        "history": ("m", partial(foretick.history, "m")),
        "models list": ("", foretick.list_models),
        "models export": ("m exported", partial(foretick.export_model, "m", "exported")),
        "rollback": ("m", partial(foretick.rollback, "m")),
        "replay": (run_id, partial(foretick.replay, run_id)),
        "runs list": ("", foretick.list_runs),
        "runs diff": (f"{first_id} {run_id}", partial(foretick.diff_runs, first_id, run_id)),
        "runs delete": (unused_id := foretick.train(data="old.csv").run_id, partial(foretick.delete_runs, unused_id)),
        "train experiment=preset": (
            f"{data} --config-dir conf",
            partial(foretick.run_experiment, *data.split(), experiment="preset", config_dir="conf"),
        ),
    }


def time_commands(bar_count):
    with enter_new_directory():
        commands = prepare_commands(bar_count).items()
        seconds = {name: measure_foretick(f"{name} {arguments}".split()).seconds for name, (arguments, _) in commands}
        for arguments in (["serve", "m"], ["ui"]):
            with start_server(*arguments) as (_, seconds[arguments[0]]):
                pass
    return seconds


def time_functions(bar_count):
    with enter_new_directory():
        return {name: time_call(function) for name, (_, function) in prepare_commands(bar_count).items()}


def benchmark_commands(bar_counts):
    """The functions are timed after a pass that imports their libraries. A server is timed to its first response."""
    time_functions(bar_counts[0])
    command_seconds, function_seconds = list(map(time_commands, bar_counts)), list(map(time_functions, bar_counts))
    print_header(f"ARIMA, {bar_counts[0]:,} / {bar_counts[1]:,} bars", "Command, s", "Python function, s")
    for name in command_seconds[0]:
        print_row(
            f"`{name}`",
            format_pair(seconds[name] for seconds in command_seconds),
            format_pair((seconds[name] for seconds in function_seconds if name in seconds), 2),
        )


def benchmark_universe(title, symbol_counts, write_prices, commands):
    """Run `commands` in order, on the path that `write_prices(symbol_count)` returns. DATA stands for its overrides."""
    measurements = {command: [] for command in commands}
    for symbol_count in symbol_counts:
        with enter_new_directory():
            data_overrides = f"data=file data.path={write_prices(symbol_count)}"
            for command in commands:
                arguments = command.replace("DATA", data_overrides).replace("--force", FORCE_FLAGS).split()
                measurements[command].append(measure_foretick(arguments))
    print_header(f"{title}, {symbol_counts[0]} / {symbol_counts[1]} symbols", "Seconds", "Peak RSS MB")
    for command in commands:
        print_row(f"`{command.replace(' DATA', '')}`", *format_measurements(measurements[command]))


def benchmark_symbols(symbol_counts, bar_count):
    def write_prices(symbol_count):
        Path("prices").mkdir()
        for seed in range(symbol_count):
            simulate_garch_prices(bar_count, seed).to_csv(f"prices/S{seed:03}.csv", index=False)
        return "prices"

    commands = [
        *("diagnose DATA", "train DATA model=arima", "train DATA model=svr", "compare"),
        *("promote --best --name desk-{symbol} --force", "forecast desk-*", "train DATA model=garch target=volatility"),
    ]
    benchmark_universe(f"One file of {bar_count:,} bars per symbol", symbol_counts, write_prices, commands)


def benchmark_ranking(symbol_counts, bar_count):
    def write_prices(symbol_count):
        simulate_panel(symbol_count, bar_count, signal=0.05).to_parquet("panel.parquet")
        return "panel.parquet"

    commands = [
        *("train DATA target=rank model=lightgbm", "train DATA target=rank model=ridge", "compare"),
        *("promote --best --name ranker --force", "forecast ranker", "simulate ranker strategy=top_k"),
    ]
    benchmark_universe(f"A panel of {bar_count:,} dates", symbol_counts, write_prices, commands)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = ("models", "commands", "symbols", "ranking")
    parser.add_argument("benchmarks", nargs="*", choices=names, help="default: all")
    parser.add_argument(
        "--models",
        nargs="+",
        choices=MODEL_OVERRIDES,
        default=[name for name in MODEL_OVERRIDES if name != "fusion"],
        metavar="MODEL",
        help="the rows of `models` (default: all but fusion, which scale.py times)",
    )
    parser.add_argument("--bars", type=int, default=SMALL_BAR_COUNT, help="the length of the small series")
    parser.add_argument("--symbols", type=int, help="in the small universe (default: 5, or 30 for `ranking`)")
    arguments = parser.parse_args()
    bar_counts = arguments.bars, 10 * arguments.bars
    symbol_count, member_count = arguments.symbols or 5, arguments.symbols or 30
    benchmarks = {
        "models": partial(benchmark_models, arguments.models, bar_counts),
        "commands": partial(benchmark_commands, bar_counts),
        "symbols": partial(benchmark_symbols, (symbol_count, 10 * symbol_count), arguments.bars),
        "ranking": partial(benchmark_ranking, (member_count, 10 * member_count), arguments.bars),
    }
    for name in arguments.benchmarks or names:
        with enter_new_directory():
            benchmarks[name]()


if __name__ == "__main__":
    main()
