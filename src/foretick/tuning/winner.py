"""Selecting a sweep's winner from its stored trials, and comparing it with the baseline and the default config."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foretick.evaluation.objectives import Objective
from foretick.evaluation.pretraining import compute_overlap
from foretick.evaluation.run_spec import RunSpec
from foretick.evaluation.scoring import Scores
from foretick.evaluation.selection import (
    CLEAR_MARGIN,
    SelectionRule,
    count_overlapping_batches,
    is_clearly_better,
    run_spa_test,
    select_candidate,
)
from foretick.evaluation.significance import HypothesisTest
from foretick.evaluation.splits import Spans
from foretick.formatting import format_count
from foretick.models.identification import SIGNIFICANCE_LEVEL
from foretick.record_schema import RecordSchema
from foretick.trading.performance import SHARPE
from foretick.tuning.search_options import SearchOptions
from foretick.tuning.study import Study, Trial

_BASELINE_TOLERANCE = 1e-9
"""A trial equals the baseline if its losses differ by at most this fraction of the baseline's mean loss."""


@dataclass(frozen=True)
class Winner:
    """`trial` was selected by `rule` among `tied_count` trials. `default` is the best trial of a default config.

    `below_cash_count` trials were not candidates, because their Sharpe ratio is negative and below the best.
    """

    trial: Trial
    best: Trial
    default: Trial | None
    rule: SelectionRule
    tied_count: int = 1
    is_anchored_on_default: bool = False
    below_cash_count: int = 0


@dataclass(frozen=True)
class Candidate:
    """A row of the comparison. `value` is the validation metric, or None where that is undefined or was not run."""

    trial: int | None
    value: float | None
    params: dict[str, Any]


@dataclass(frozen=True)
class SelectionSummary:
    """The `selection` key of a sweep's summary.json. `candidates` has the keys baseline, default, best and selected."""

    rule: SelectionRule
    metric: str
    candidates: dict[str, Candidate]
    spa_p: float | None
    findings: list[str]

    @property
    def winner_findings(self) -> list[str]:
        """`findings` without the first, which describes the rule, and the last, which describes the SPA test."""
        return self.findings[1:-1]

    def to_dict(self) -> dict[str, Any]:
        candidates = {role: _CANDIDATE_SCHEMA.dump_record(candidate) for role, candidate in self.candidates.items()}
        return _SUMMARY_SCHEMA.dump_record(self) | {"candidates": candidates}


_CANDIDATE_SCHEMA = RecordSchema(Candidate, "trial", "value", "params")
_SUMMARY_SCHEMA = RecordSchema(SelectionSummary, "rule", "metric", "candidates", "spa_p", "findings")


def select_winner(study: Study, options: SearchOptions, run_spec: RunSpec) -> Winner:
    """A function of the complete trials alone, of which there must be one."""
    ranked_trials, default_points = study.rank_trials(), options.space.default_points
    default = next((trial for trial in ranked_trials if trial.point in default_points), None)
    lag_count = _count_lags(run_spec.spans)
    if options.selection == "best" or lag_count is None:
        return Winner(ranked_trials[0], ranked_trials[0], default, "best")
    trials = sorted(ranked_trials, key=lambda trial: trial.number)
    anchor = default if run_spec.objective.has_weak_baseline else None
    if options.metric is SHARPE and not run_spec.objective.has_weak_baseline:
        # The baseline stays in cash. A forecast near it is traded at full size, so it is not conservative if it loses.
        trials = [trial for trial in trials if (trial.value or 0) >= min(0, ranked_trials[0].value or 0)]
    losses = np.array([trial.excess_losses for trial in trials])
    scores = losses if options.metric.monotonic_in_loss else np.array([trial.metric_scores for trial in trials])
    selection = select_candidate(losses, lag_count, anchor.excess_losses if anchor else 0.0, scores)
    selected = trials[selection.selected]
    # The best of many trials often beats the default by one standard error through luck alone.
    if anchor and not is_clearly_better(scores[selection.best], scores[trials.index(anchor)], lag_count):
        selected = anchor
    below_cash_count = len(ranked_trials) - len(trials)
    return Winner(selected, ranked_trials[0], default, "one_se", len(selection.tied), bool(anchor), below_cash_count)


def summarize_selection(
    winner: Winner, study: Study, options: SearchOptions, run_spec: RunSpec, baseline: Scores, table: pd.DataFrame
) -> SelectionSummary:
    """`baseline` and `table` are the baseline's scores and its table on the validation span."""
    objective, spans, is_fixed = run_spec.objective, run_spec.spans, run_spec.spans.mode == "fixed"
    baseline_value = baseline.metrics.get(options.metric.name)
    tolerance = _BASELINE_TOLERANCE * abs(float(objective.compute_origin_losses(table).mean()))
    if options.is_legacy:
        search_test = HypothesisTest(None, None, "foretick 0.1.0 did not store the trials' losses")
        is_baseline = bool(np.isclose(winner.trial.value or 0, baseline_value or np.nan, _BASELINE_TOLERANCE, 0))
    else:
        losses = np.array([trial.excess_losses for trial in study.trials.values() if len(trial.excess_losses)])
        losses[np.abs(losses).max(axis=1) <= tolerance] = 0
        search_test = run_spa_test(losses, _count_lags(spans), is_fixed)
        is_baseline = bool(np.abs(winner.trial.excess_losses).max() <= tolerance)
    if any(compute_overlap(spec, table) for spec in options.space.specs.values()):
        search_test = HypothesisTest(None, None, "a model's pretraining data may include the validation span")
    trials = {"default": winner.default, "best": winner.best, "selected": winner.trial}
    candidates = {"baseline": Candidate(None, baseline_value, {})} | {
        role: Candidate(trial.number, trial.value, trial.point) if trial else Candidate(None, None, {})
        for role, trial in trials.items()
    }
    findings = [
        _describe_rule(winner, options, run_spec),
        *_describe_winner(winner, options, objective, baseline_value, is_baseline),
        _describe_search_test(search_test, objective),
    ]
    return SelectionSummary(winner.rule, options.metric_key, candidates, search_test.p_value, findings)


def _count_lags(spans: Spans) -> int | None:
    origin_count = spans.validation - spans.horizon + 1
    return None if spans.mode == "fixed" else count_overlapping_batches(origin_count, spans.horizon)


def _describe_rule(winner: Winner, options: SearchOptions, run_spec: RunSpec) -> str:
    subject = f"Trial {winner.trial.number} has the best {options.metric_key}"
    if options.is_legacy:
        return (
            f"{subject}. foretick 0.1.0 began this sweep, so it keeps sweep.selection=best. Set sweep.selection=one_se "
            "to start a new study under the current rule."
        )
    if options.selection == "best":
        return f"{subject}, and sweep.selection=best selects it."
    if winner.rule == "best":
        cause = "A fixed origin" if run_spec.spans.mode == "fixed" else "A validation span of under two horizons"
        return f"{subject}. {cause} gives no standard error, so it is selected as with sweep.selection=best."
    if winner.is_anchored_on_default and winner.trial is winner.default:
        return f"The best trial is within {CLEAR_MARGIN} standard errors of the default config, so the default is kept."
    exclusion = f", apart from {winner.below_cash_count:,} that did worse than cash" if winner.below_cash_count else ""
    if winner.tied_count == 1:
        return f"{subject}, and no other trial is within one standard error of it{exclusion}."
    anchor = "the default config" if winner.is_anchored_on_default else run_spec.objective.baseline_name
    return (
        f"Of the {format_count(winner.tied_count, 'trial')} within one standard error of the best{exclusion}, trial "
        f"{winner.trial.number} is the closest to {anchor}."
    )


def _describe_winner(
    winner: Winner, options: SearchOptions, objective: Objective, baseline_value: float | None, is_baseline: bool
) -> list[str]:
    sign, findings = -1 if options.is_maximizing else 1, []
    if is_baseline:
        return [f"Tuning found nothing: the winner is {objective.baseline_name}."]
    if winner.trial is winner.default and options.space.dimensions:
        findings.append("Tuning found nothing better than the default config, which is the winner.")
    elif winner.trial.point in options.reference_points and winner.trial.point not in options.space.default_points:
        findings.append("Tuning found nothing better than the baseline point, the most constrained config.")
    if baseline_value is not None and sign * (winner.trial.value or 0) >= sign * baseline_value:
        findings.append(f"The winner does not beat {objective.baseline_name} on validation.")
    return findings


def _describe_search_test(result: HypothesisTest, objective: Objective) -> str:
    if result.p_value is None:
        return f"The search as a whole is not tested: {result.note}."
    evidence = f"in validation {objective.loss_metric}, allowing for the whole search (SPA p={result.p_value:.3g})"
    if result.p_value < SIGNIFICANCE_LEVEL:
        return f"At least one trial is significantly better than {objective.baseline_name} {evidence}."
    return f"No trial is significantly better than {objective.baseline_name} {evidence}."
