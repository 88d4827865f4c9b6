"""Time the LSTMs and Chronos on a CUDA GPU and on one CPU core, and check that the GPU's results repeat.

Run `python benchmarks/gpu.py [PATTERN]` on a machine with a GPU. Each backtest runs on simulated prices in a new
process, with its look-ahead and restored-model audits. Times include CUDA's start-up and exclude imports.

`Repeats` is whether a second process gives identical forecasts. `Restored on a CPU` is the largest change in the saved
model's forecasts in a process without a GPU, in standard deviations of one bar's change or of the scores.
"""

import argparse
import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from markdown_table import print_header, print_row

from foretick.data.bars import Floats
from foretick.data.prices import DataRequest
from foretick.data.targets import Target
from foretick.evaluation.run_spec import RunSpec
from foretick.evaluation.splits import plan_spans
from foretick.execution.jobs import BacktestJob, FailedJob
from foretick.execution.ranking_job import RankingJob
from foretick.execution.shared_value import SharedValue
from foretick.execution.worker import WORKER_ENVIRONMENT, execute_job
from foretick.models.chronos import Chronos
from foretick.models.lstm import Lstm
from foretick.models.ranking.lstm import Lstm as RankingLstm
from foretick.models.specs import make_spec
from foretick.serving.base_predictor import restore_model
from foretick.testing.simulation import simulate_universe, simulated_prices

RESTORED_ORIGIN_COUNT = 20


@dataclass(frozen=True)
class Case:
    """`span_length` is that of both the validation and the test span, or None for the defaults."""

    model_class: type
    bar_count: int
    settings: dict[str, Any] = field(default_factory=dict)
    symbol_count: int = 0
    span_length: int | None = None

    def __str__(self) -> str:
        model = " ".join(
            [self.model_class.__name__.lower(), *(f"{key}={value}" for key, value in self.settings.items())]
        )
        symbols = f" of {self.symbol_count} symbols" if self.symbol_count else ""
        origins = f", {2 * self.span_length:,} origins" if self.span_length else ""
        return f"`{model}`, {self.bar_count:,} bars{symbols}{origins}"


CASES = [
    Case(Lstm, 2_500),
    Case(Lstm, 25_000),
    Case(Lstm, 25_000, {"batch_size": 512}),
    Case(Lstm, 2_500, {"units": 64}),
    Case(Lstm, 500, {"units": 128}),
    Case(Lstm, 2_500, {"units": 128}),
    Case(Lstm, 2_500, {"units": 64, "layers": 2, "lags": 50, "dropout": 0.2}),
    Case(Lstm, 2_500, {"units": 256, "layers": 2, "batch_size": 128}),
    Case(Lstm, 25_000, {"units": 128, "batch_size": 512}),
    Case(RankingLstm, 750, symbol_count=30),
    Case(RankingLstm, 1_250, symbol_count=200),
    Case(RankingLstm, 1_250, {"units": 64, "lags": 20}, symbol_count=200),
    *(Case(Chronos, 2_500, span_length=length) for length in (24, 96, 240)),
    Case(Chronos, 2_500, {"context": 2048}, span_length=96),
    Case(Chronos, 2_500, span_length=600),
    Case(Chronos, 5_000, span_length=1_800),
]


def make_job(case: Case, device: str) -> BacktestJob | RankingJob:
    target, table = Target("rank" if case.symbol_count else "close"), simulated_prices(case.bar_count, 0, 0.3)
    data = simulate_universe(case.symbol_count, case.bar_count) if case.symbol_count else target.make_bars(table)
    spec = make_spec(case.model_class(**case.settings, device=device))
    spans = plan_spans(data, test=case.span_length, validation=case.span_length)
    run_spec = RunSpec(spec, 0, target, spans, 0.9, DataRequest("file"), "SIMULATED", "file", "none", "1d", None)
    return RankingJob(run_spec, SharedValue(data)) if case.symbol_count else BacktestJob(run_spec, table)


def run_case(case: Case, device: str) -> dict[str, Any]:
    job, start_time = make_job(case, device), time.perf_counter()
    outcome = execute_job(job)
    seconds = time.perf_counter() - start_time
    if isinstance(outcome, FailedJob):
        raise outcome.error
    return {
        "seconds": seconds,
        "device": "cuda" if torch.cuda.is_initialized() else "cpu",
        "table": outcome.forecasts,
        "state": outcome.state,
        "restored": forecast_from_state(job, outcome.state),
    }


def forecast_from_state(job: BacktestJob | RankingJob, state: bytes) -> Floats:
    """From the last origins, in the units of `Restored on a CPU`."""
    model = restore_model(state)["model"]
    if isinstance(job, RankingJob):
        panel = job.panel.get_value()
        scores = model.score(panel, np.arange(len(panel))[-RESTORED_ORIGIN_COUNT:])
        return scores / np.nanstd(scores)
    bars = job.run_spec.target.make_bars(job.table)
    return model.forecast(bars, np.arange(len(bars))[-RESTORED_ORIGIN_COUNT:], 1) / np.std(np.diff(bars.y[-252:]))


def forecast_without_gpu(case: Case, state: bytes) -> Floats:
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    return forecast_from_state(make_job(case, "cuda"), state)


def create_executor(process_count: int) -> ProcessPoolExecutor:
    """Each task gets a new process, which has imported the libraries and has not initialized CUDA."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["foretick.models.lstm.training", "chronos"])
    return ProcessPoolExecutor(process_count, context, max_tasks_per_child=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that selects cases")
    parser.add_argument("--cpu-processes", type=int, default=1, help="CPU backtests to run beside the GPU's")
    arguments = parser.parse_args()
    cases = [case for case in CASES if re.search(arguments.pattern, str(case))]
    # With this variable, an import that looks for a GPU does not disable CUDA in forked processes.
    os.environ.update(WORKER_ENVIRONMENT, PYTORCH_NVML_BASED_CUDA_CHECK="1")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    print_header("Case", "CPU, s", "GPU, s", "Speedup", "`auto`, s", "Repeats", "Restored on a CPU")
    with create_executor(arguments.cpu_processes) as cpu_executor, create_executor(1) as executor:
        cpu_futures = [cpu_executor.submit(run_case, case, "cpu") for case in cases]
        for case, cpu_future in zip(cases, cpu_futures, strict=True):
            gpu, repeat, auto = executor.map(run_case, [case] * 3, ["cuda", "cuda", "auto"])
            restored, cpu = executor.submit(forecast_without_gpu, case, gpu["state"]).result(), cpu_future.result()
            is_repeated = gpu["table"].equals(repeat["table"])
            gpu_seconds = (gpu["seconds"] + repeat["seconds"]) / 2
            times = f"{cpu['seconds']:.1f}", f"{gpu_seconds:.1f}", f"{cpu['seconds'] / gpu_seconds:.1f}x"
            auto_cell = f"{auto['seconds']:.1f} on `{auto['device']}`"
            difference = np.nanmax(np.abs(restored - gpu["restored"]))
            print_row(case, *times, auto_cell, "yes" if is_repeated else "no", f"{difference:.1g}")


if __name__ == "__main__":
    main()
