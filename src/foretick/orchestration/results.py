"""The results of `train` and `sweep`."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from foretick.data.targets import Target
from foretick.evaluation.objectives import get_objective
from foretick.evaluation.risk.assessment import RiskVerdict, is_risk_metric
from foretick.evaluation.scoring import SPLIT_PREFIXES
from foretick.evaluation.significance import Verdict
from foretick.formatting import format_count, format_horizon
from foretick.record_schema import RecordSchema
from foretick.reporting.console import Displayable, Image, OutputBlock, TextLine, format_table, make_note_lines
from foretick.reporting.risk import render_risk_backtests
from foretick.reporting.table_formats import FormattedTable
from foretick.reporting.trading_text import render_trading_blocks
from foretick.reporting.verdicts import format_verdict
from foretick.tracking.schema import Artifact
from foretick.trading.performance import is_trading_metric
from foretick.trading.summary import TradingSummary

if TYPE_CHECKING:  # `train` does not import Optuna
    from foretick.tuning.winner import SelectionSummary

_STATE_LABELS = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}
_MAX_DISPLAYED_TRIALS = 5


@dataclass(frozen=True)
class RunSummary:
    """The content of summary.json.

    `omitted` gives the reason for each undefined metric. `choices` are the settings that the last fit selected.
    `risk_verdict` is None for a run without value-at-risk.
    """

    run_id: str
    symbol: str
    model: str
    target: str
    horizon: int
    mode: str
    test_span: str
    adjustment: str
    params: dict[str, Any]
    metrics: dict[str, float]
    verdict: Verdict
    audit: Literal["passed", "failed"]
    omitted: dict[str, str]
    choices: dict[str, str]
    notes: list[str]
    risk_verdict: RiskVerdict | None = field(default=None, kw_only=True)


SUMMARY_SCHEMA = RecordSchema(
    RunSummary,
    *("run_id", "symbol", "model", "target", "horizon", "mode", "test_span", "adjustment", "params", "metrics"),
    *("verdict", "audit", "omitted", "choices", "notes", "risk_verdict"),
)


@dataclass(frozen=True)
class RunResult(RunSummary, Displayable):
    """A run's summary, its files by name, and its forecast table."""

    files: dict[str, bytes] = field(repr=False)
    forecasts: pd.DataFrame = field(repr=False, compare=False)

    @property
    def trading(self) -> TradingSummary | None:
        """The result of the run's strategy, if it has one."""
        content = self.files.get(Artifact.TRADING)
        return TradingSummary.from_dict(json.loads(content)) if content else None

    @property
    def row(self) -> dict[str, Any]:
        """Its row in `Batch.table`."""
        objective = get_objective(Target(self.target).kind)
        # A parity of 1 means that the relative metric is a ratio, which the test loss supplements with a scale.
        test_loss = [f"test_{objective.loss_metric}"] if objective.is_ratio or objective.is_skill else []
        names = [f"val_{objective.loss_metric}", *test_loss, f"test_{objective.relative_metric}", "test_dm_p"]
        metrics = {name: self.metrics[name] for name in names if name in self.metrics}
        verdicts = {"verdict": self.verdict} | ({"risk_verdict": self.risk_verdict} if self.risk_verdict else {})
        row = {"symbol": self.symbol, "run_id": self.run_id, "model": self.model, **metrics, **verdicts}
        return row | (trading.row if (trading := self.trading) else {})

    def render_blocks(self) -> list[OutputBlock]:
        omitted = {name: reason for name, reason in self.omitted.items() if not is_risk_metric(name)}
        all_names = [
            name for name in (*self.metrics, *omitted) if not (is_risk_metric(name) or is_trading_metric(name))
        ]
        names = [name.removeprefix("test_") for name in all_names if name.startswith("test_")]
        has_errors, scores = any(name.endswith("_se") for name in names), {}
        names = [name for name in names if not name.endswith("_se")]
        for split, prefix in SPLIT_PREFIXES.items():
            scores[split] = [self.metrics.get(f"{prefix}_{name}") for name in names]
            if has_errors:
                scores[f"± {prefix}"] = [self.metrics.get(f"{prefix}_{name}_se") for name in names]
        omission_reasons = {name.partition("_")[2]: reason for name, reason in omitted.items()}
        return [
            TextLine(
                f"{self.model} on {self.symbol}: {self.target}, {format_horizon(self.horizon, self.mode == 'fixed')}",
                "bold",
            ),
            TextLine(f"Tested on {self.test_span}. Adjustment: {self.adjustment}."),
            *([TextLine(_format_overrides(self.params))] if self.params else []),
            *(TextLine(f"{name}: {choice}") for name, choice in self.choices.items()),
            TextLine(),
            format_table(pd.DataFrame({"": names, **scores})),
            TextLine(),
            *render_risk_backtests(self.metrics, self.omitted, self.horizon),
            *make_note_lines(f"{name} is left out: {reason}." for name, reason in omission_reasons.items()),
            *make_note_lines(self.notes),
            TextLine(format_verdict(self.verdict, self.metrics, self.omitted.get("test_dm_p")), "bold"),
            *([TextLine(), *render_trading_blocks(trading)] if (trading := self.trading) else []),
            TextLine(f"Look-ahead audit {self.audit}. Run {self.run_id}"),
            *(Image(png) for name, png in self.files.items() if name in ("forecast.png", "ranking.png", "equity.png")),
        ]


@dataclass(frozen=True)
class SweepResult(RunResult):
    """The winner's result. `sweep_id` is the parent run's id, and `trials` is the table of trials.csv."""

    sweep_id: str
    metric: str
    maximise: bool
    trials: pd.DataFrame = field(repr=False)
    selection: SelectionSummary = field(repr=False)

    @property
    def row(self) -> dict[str, Any]:
        p_value = self.selection.spa_p
        return super().row | ({} if p_value is None else {"spa_p": p_value})

    def render_blocks(self) -> list[OutputBlock]:
        state_counts = self.trials["state"].value_counts()
        states = ", ".join(f"{count} {_STATE_LABELS[state]}" for state, count in state_counts.items())
        ranked = self.trials.dropna(subset="value").sort_values("value", ascending=not self.maximise, kind="stable")
        best = ranked.head(_MAX_DISPLAYED_TRIALS)
        parameters = best.drop(columns=["number", "state", "value", "run_id"])
        points = [_format_overrides(point.dropna().to_dict()) for _, point in parameters.iterrows()]
        return [
            TextLine(f"Sweep {self.sweep_id}: {format_count(len(self.trials), 'trial')} ({states})", "bold"),
            format_table(pd.DataFrame({"trial": best["number"], self.metric: best["value"], "parameters": points})),
            TextLine(),
            self._format_candidates(),
            *map(TextLine, self.selection.findings),
            TextLine(),
            *super().render_blocks(),
        ]

    def _format_candidates(self) -> FormattedTable:
        missing_params = {"baseline": get_objective(Target(self.target).kind).baseline_name}
        rows = [
            (
                role,
                row.trial,
                row.value,
                missing_params.get(role, "no complete trial") if row.trial is None else _format_overrides(row.params),
            )
            for role, row in self.selection.candidates.items()
        ]
        return format_table(pd.DataFrame(rows, columns=["", "trial", self.metric, "parameters"], dtype=object))


def render_selections(sweeps: Mapping[str, SweepResult]) -> list[OutputBlock]:
    """For sweeps by symbol, a table of each candidate's validation metric, and the findings on the winners."""
    if not sweeps:
        return []
    rows, symbols_by_finding = [], defaultdict(list)
    for symbol, sweep in sweeps.items():
        rows.append({"symbol": symbol} | {role: row.value for role, row in sweep.selection.candidates.items()})
        for finding in sweep.selection.winner_findings:
            symbols_by_finding[finding].append(symbol)
    return [
        TextLine(),
        TextLine(f"{next(iter(sweeps.values())).metric} of the candidates", "bold"),
        format_table(pd.DataFrame(rows, dtype=object)),
        *(TextLine(f"{', '.join(symbols)}: {finding}") for finding, symbols in symbols_by_finding.items()),
    ]


def _format_overrides(params: Mapping[str, Any]) -> str:
    """In command-line syntax, which spells `true`, `false`, `null` and a list as compact JSON does."""
    return " ".join(
        f"{name}={json.dumps(value, separators=(',', ':')) if isinstance(value, bool | list | None) else value}"
        for name, value in params.items()
    )
