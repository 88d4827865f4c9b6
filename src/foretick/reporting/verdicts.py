"""The one-line verdict of a single run against its baseline."""

from collections.abc import Mapping

from foretick.evaluation.objectives import PRICE, RANK
from foretick.evaluation.significance import OVERLAP_METRIC, Verdict
from foretick.models.identification import SIGNIFICANCE_LEVEL
from foretick.reporting.objective_wording import WORDING
from foretick.reporting.risk import describe_risk_failure

_RELATIONS = {
    "better": "better than",
    "no_better": "no better than",
    "worse": "worse than",
    "untested": "untested against",
}


def format_verdict(verdict: Verdict, metrics: Mapping[str, float], untested_because: str | None = None) -> str:
    """`metrics` are a run's. Its `test_*` metrics identify the objective and supply the evidence."""
    objective = next((objective for objective in WORDING if f"test_{objective.relative_metric}" in metrics), PRICE)
    metric, evidence = objective.get_metric(objective.relative_metric), []
    if objective is RANK:
        evidence.append(f"Rank IC {metrics['test_rank_ic']:.4f} against {metrics['test_baseline_rank_ic']:.4f}")
    elif (relative_loss := metrics.get(f"test_{metric.name}")) is not None:
        evidence.append(f"{WORDING[objective].relative_metric_name} {relative_loss:{metric.number_format}}")
    if (p_value := metrics.get("test_dm_p")) is not None:
        evidence.append(f"Diebold-Mariano {_format_p_value(p_value)}")
    elif untested_because:
        evidence.append(untested_because)
    drift_p_value, explanation = metrics.get("test_drift_p"), ""
    is_withheld = verdict == "no_better" and p_value is not None and p_value < SIGNIFICANCE_LEVEL
    if verdict == "better" and drift_p_value is not None:
        evidence.append(f"drift test {_format_p_value(drift_p_value)}")
    elif objective is RANK and (skill_p_value := metrics.get("test_rank_ic_p")) is not None:
        sign = "is" if skill_p_value < SIGNIFICANCE_LEVEL else "is not"
        explanation = f" The Rank IC {sign} significantly above zero ({_format_p_value(skill_p_value)})."
    elif is_withheld and metrics.get(f"test_{OVERLAP_METRIC}"):
        explanation = " Its loss is lower, but the model's pretraining data may include the test span."
    elif is_withheld:
        drift_evidence = "is undefined" if drift_p_value is None else _format_p_value(drift_p_value)
        explanation = (
            " Its error is lower, but the trend can explain that: it does not significantly beat a constant drift "
            f"(drift test {drift_evidence})."
        )
    explanation = f"{explanation} {describe_risk_failure(metrics)}".rstrip()
    return f"Verdict: {_RELATIONS[verdict]} {objective.baseline_name} ({'; '.join(evidence)}).{explanation}"


def _format_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
