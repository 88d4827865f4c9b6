"""Test helpers that build a model from its config name and score it."""

from foretick.data.targets import Target
from foretick.evaluation.backtest import run_backtest
from foretick.evaluation.objectives import get_objective
from foretick.evaluation.scoring import score_forecasts
from foretick.evaluation.splits import plan_spans
from foretick.models.specs import build_model
from foretick.testing import model_spec


def make_model(name, *overrides, seed=0):
    return build_model(model_spec(name, *overrides), seed)


def score_model(model, table, target="close", split="test", **spans):
    """Backtest `model` on the prices in `table`, and score one `split`. `spans` are the arguments of `plan_spans`."""
    bars = (Target(target) if isinstance(target, str) else target).make_bars(table)
    plan = plan_spans(bars, **spans)
    forecasts = run_backtest(model, bars if split == "test" else bars[: plan.test_start], plan).table
    return score_forecasts(forecasts[forecasts["split"] == split], get_objective(bars.kind))
