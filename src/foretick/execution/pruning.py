"""Early stopping of a slow model's trial, from its validation loss after each block."""

from dataclasses import dataclass, field

import numpy as np

from foretick.data.bars import Bars, Floats
from foretick.evaluation.backtest import BlockResult
from foretick.evaluation.objectives import Objective, get_actuals

_MAX_BASELINE_LOSS_RATIO = 2.0
_MIN_ORIGIN_COUNT = 20


class TrialPrunedError(Exception):
    """The message is the reason for pruning."""


@dataclass
class Pruner:
    """`loss_curve` is the trial's cumulative mean loss after each block, and `thresholds` are its upper limits.

    `thresholds` is empty until enough trials have completed. Until then only a trial far worse than the baseline is
    pruned, because hyperparameters that overfit are also the slowest to fit. None disables pruning.
    """

    objective: Objective
    thresholds: tuple[float, ...] | None
    loss_curve: list[float] = field(default_factory=list)
    _losses: list[float] = field(default_factory=list)
    _baseline_losses: list[float] = field(default_factory=list)

    @property
    def excess_losses(self) -> Floats:
        """For each origin so far, the trial's loss minus the baseline's."""
        return np.subtract(self._losses, self._baseline_losses)

    def check_block(self, bars: Bars, result: BlockResult) -> None:
        """`add_block` for a block of one series' backtest on `bars`."""
        objective, origins, horizon = self.objective, result.block.origins, result.block.horizon
        actuals, baseline = get_actuals(bars, origins, horizon), objective.baseline.forecast(bars, origins, horizon)
        losses = [objective.compute_losses(actuals, forecast).mean(axis=1) for forecast in (result.forecasts, baseline)]
        self.add_block(*losses, is_last=origins[-1] + horizon >= len(bars) - 1)

    def add_block(self, losses: Floats, baseline_losses: Floats, *, is_last: bool) -> None:
        """Extend `loss_curve` by one loss per origin, and raise `TrialPrunedError` if the trial should stop."""
        self._losses.extend(losses)
        self._baseline_losses.extend(baseline_losses)
        self.loss_curve.append(mean_loss := float(np.mean(self._losses)))
        objective, block_count = self.objective, len(self.loss_curve)
        if self.thresholds is None or is_last:
            return
        if self.thresholds and mean_loss > self.thresholds[block_count - 1]:
            raise TrialPrunedError(f"After {block_count} blocks its loss was above the median of the earlier trials.")
        # A parity of 1 means that the objective compares losses by their ratio. QLIKE, which can be negative, does not.
        if not self.thresholds and objective.is_ratio:
            max_loss = _MAX_BASELINE_LOSS_RATIO * np.mean(self._baseline_losses)
            if len(self._losses) >= _MIN_ORIGIN_COUNT and mean_loss > max_loss:
                raise TrialPrunedError(
                    f"After {len(self._losses)} origins its loss was over twice {objective.baseline_name}'s."
                )
