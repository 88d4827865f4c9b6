"""Every phrase of a report or figure that depends on the objective. A new objective needs one entry in `WORDING`."""

from dataclasses import dataclass

from foretick.evaluation.objectives import PRICE, RANK, VOLATILITY


@dataclass(frozen=True, kw_only=True)
class ObjectiveWording:
    """The placeholders are `{loss}` (such as `squared`), `{metric}` (such as `RMSE`) and `{target}`."""

    loss_name: str
    baseline_label: str
    """The baseline's row in a table."""
    baseline_definition: str
    relative_metric_name: str
    relative_loss_definition: str
    relative_loss_suffix: str
    """Follows the value of a relative loss."""
    residual_name: str = ""
    additional_tests_method: str
    """The sentence of the methods paragraph on the tests that only this objective has."""
    additional_tests_note: str = ""
    accuracy_note: str = ""
    actual_name: str = ""
    forecast_axis_label: str = ""
    forecast_caption: str = ""
    scatter_axis_label: str = ""
    predicted_axis_label: str = ""
    scatter_uses_magnitude: bool = False
    """Whether a forecast is plotted against the absolute value of the actual."""


WORDING = {
    PRICE: ObjectiveWording(
        loss_name="{loss} error",
        baseline_label="baseline (naive)",
        baseline_definition="the forecast of no change",
        relative_metric_name="relative RMSE",
        relative_loss_definition="{metric} over the naive forecast's (below 1 is better)",
        relative_loss_suffix="times the naive one",
        residual_name="errors",
        additional_tests_method="The Clark-West and one-step Pesaran-Timmermann tests are one-sided and uncorrected.",
        additional_tests_note=(
            "CW (Clark-West) asks whether there is any signal, and PT (Pesaran-Timmermann) whether directions are "
            "called better than by chance."
        ),
        actual_name="actual",
        forecast_axis_label="{target}",
        scatter_axis_label="actual {target}",
        predicted_axis_label="predicted {target}",
    ),
    VOLATILITY: ObjectiveWording(
        loss_name="QLIKE",
        baseline_label="baseline (EWMA)",
        baseline_definition="EWMA volatility with a decay of 0.94",
        relative_metric_name="QLIKE",
        relative_loss_definition="QLIKE less the EWMA baseline's (below 0 is better)",
        relative_loss_suffix="from the baseline's",
        residual_name="returns over their forecast volatility",
        additional_tests_method="One-step lower bounds were tested as value-at-risk, after Kupiec and Christoffersen.",
        accuracy_note=(
            "The value-at-risk here is the interval's lower bound for one bar, so half of the share outside the "
            "interval should breach it. A small Kupiec p says that the rate is wrong, and a small Christoffersen p "
            "that breaches cluster. Each run's risk.csv has the value-at-risk over its whole horizon."
        ),
        actual_name="return",
        forecast_axis_label="one bar's log return and volatility",
        forecast_caption="The line is its forecast of the standard deviation of one bar's return.",
        scatter_axis_label="absolute log return",
        predicted_axis_label="predicted volatility of one bar",
        scatter_uses_magnitude=True,
    ),
    RANK: ObjectiveWording(
        loss_name="the negated Rank IC",
        baseline_label="baseline (momentum)",
        baseline_definition="12-1 momentum",
        relative_metric_name="Rank IC difference",
        relative_loss_definition="Rank IC less the momentum baseline's (above 0 is better)",
        relative_loss_suffix="from momentum's",
        additional_tests_method="The verdict better also required a one-sided test that the Rank IC is positive.",
        additional_tests_note="Better also needs Skill p, from the corrected one-sided test of a positive Rank IC.",
        accuracy_note=(
            "IC and Rank IC are the mean Pearson and Spearman correlations of a date's scores with its returns, and "
            "each IR is that mean over its standard deviation. The spread is the top fifth's return less the bottom "
            "fifth's, before costs. Each ± is an autocorrelation-robust standard error."
        ),
    ),
}

# For tables whose rows may have different objectives.
RELATIVE_LOSS_NOTE = (
    "A relative loss is the error over the naive forecast's or, for volatility, QLIKE less the EWMA baseline's. "
    "For a ranking, the Rank IC less momentum's is shown."
)
RELATIVE_LOSS_DIRECTION = "below 1, or for QLIKE below 0, is better"
