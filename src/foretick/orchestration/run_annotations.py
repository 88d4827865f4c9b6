"""A run's result, in the places that MLflow's UI shows by default."""

from collections.abc import Mapping

from foretick.evaluation.objectives import Objective
from foretick.formatting import format_count
from foretick.orchestration.results import RunResult
from foretick.reporting.objective_wording import WORDING
from foretick.tracking.descriptions import Description, format_link, parse_description
from foretick.tracking.schema import Tag
from foretick.tracking.store import Store
from foretick.tracking.ui_state import format_run_route


def format_loss(value: float | None, objective: Objective) -> str:
    """A relative loss, in at most 8 characters. A difference has a sign."""
    if value is None:
        return "n/a"
    return format(value, f"{'' if objective.is_ratio else '+'}{'.4f' if abs(value) < 10 else '.3g'}")


def format_verdict(verdict: str) -> str:
    return verdict.replace("_", " ")


def log_result_cell(
    store: Store, run_id: str, objective: Objective, metrics: Mapping[str, float], verdict: str
) -> None:
    """Log the forecasts as a dataset that is named for their result.

    The default runs table has no metric column and truncates a name at 18 characters, but its Dataset column is wide.
    """
    validation, test = _format_split_losses(metrics, objective)
    store.log_dataset(run_id, f"val {validation} test {test} {format_verdict(verdict)}", objective.loss_metric.upper())


def annotate_sweep(
    store: Store, sweep_id: str, objective: Objective, winner: RunResult, trial_number: int, trial_count: int
) -> None:
    """Show the winner's result on the sweep's own row and page."""
    trials, metric_name = format_count(trial_count, "trial"), objective.loss_metric.upper()
    validation, test = _format_split_losses(winner.metrics, objective)
    # An extended sweep keeps its earlier entries, so each states its trial count.
    store.log_dataset(sweep_id, f"val {validation} in {trials}, {format_verdict(winner.verdict)}", metric_name)
    sweep = store.get_run(sweep_id)
    if parse_description(sweep.tags.get(Tag.DESCRIPTION)) is None:
        return
    definition = WORDING[objective].relative_loss_definition.format(metric=metric_name)
    link = format_link(store.get_run(winner.run_id).name, format_run_route(sweep.experiment_id, winner.run_id))
    text = (
        f"Of {trials}, validation selected trial {trial_number}. Its backtest is the nested run "
        f"{link}, whose metrics this run repeats.\n\n"
        f"{definition}: {validation} on validation, and {test} on the test span. "
        f"Verdict: **{format_verdict(winner.verdict)}**."
    )
    store.log_batch(sweep_id, tags={Tag.DESCRIPTION: Description(text).to_tag()})


def _format_split_losses(metrics: Mapping[str, float], objective: Objective) -> list[str]:
    return [format_loss(metrics.get(f"{split}_{objective.relative_metric}"), objective) for split in ("val", "test")]
