"""The result of one comparison, and its numeric tables with the columns of the CSV files."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from foretick.comparison.across_seeds import aggregate_by_seed
from foretick.comparison.across_symbols import PooledRanking, PooledRow, pool_rankings
from foretick.comparison.ranking import BASELINE_LABEL, LOSS_NAMES, LeaderboardRow, PairwiseTest, Ranking
from foretick.comparison.trading_groups import TradingGroup
from foretick.evaluation.bootstrap import MCS_SIZE

_PAIRWISE_COLUMNS = ("group", "family", "first", "second", "relative_loss", "dm", "p", "p_holm", "verdict", "note")
_SYMBOL_COLUMNS = (
    *("target", "horizon", "mode", "interval", "label", "symbols", "win_rate", "mean_relative_loss"),
    *("median_relative_loss", "better", "worse", "wins", "ties", "losses", "rank", "recommended", "verdict"),
    *("pooled_relative_loss", "pooled_relative_loss_lower", "pooled_relative_loss_upper", "pooled_dm", "pooled_dm_p"),
    *("pooled_dm_p_holm", "pooled_drift_p", "pooled_drift_p_holm", "pretraining_overlap"),
    *("val_symbols", "val_win_rate", "val_mean_relative_loss", "val_pooled_relative_loss", "omitted"),
)


@dataclass(frozen=True, eq=False)
class GroupSummary:
    """A group's ranking. `number` starts at 1.

    `test_evaluation_count` counts the runs, compared here or not, that were scored on its symbol and test dates.
    """

    number: int
    ranking: Ranking
    test_evaluation_count: int


@dataclass(frozen=True, eq=False)
class ComparisonSummary:
    """`unscored` maps the id of each requested run that is damaged or has no forecasts to the reason."""

    groups: Sequence[GroupSummary]
    unscored: Mapping[str, str] = field(default_factory=dict)
    trading_groups: Sequence[TradingGroup] = ()

    @property
    def single_run_groups(self) -> list[GroupSummary]:
        return [group for group in self.groups if len(group.ranking.rows) == 1]

    @functools.cached_property
    def pooled_rankings(self) -> list[PooledRanking]:
        return pool_rankings([group.ranking for group in self.groups])

    @functools.cached_property
    def separation_reasons(self) -> dict[int, str]:
        """By group number. A symbol that is pooled with others is not separate from them, so it needs no reason."""
        pooled_rankings = {ranking for pooled in self.pooled_rankings for ranking in pooled.rankings}
        reasons, earlier_tasks = {}, set()
        for group in self.groups:
            ranking, task = group.ranking, replace(group.ranking.task, adjustment="")
            if (reason := ranking.group.separation_reason) and (
                task in earlier_tasks or ranking not in pooled_rankings
            ):
                reasons[group.number] = reason
            earlier_tasks.add(task)
        return reasons

    @functools.cached_property
    def symbols(self) -> pd.DataFrame:
        """One row per configuration that was run on several symbols."""
        records = [
            _make_symbol_record(pooled, row, rank)
            for pooled in self.pooled_rankings
            for rank, row in enumerate(pooled.rows, 1)
        ]
        integer_columns = ("better", "worse", "wins", "ties", "losses", "rank", "val_symbols")
        return pd.DataFrame(records, columns=_SYMBOL_COLUMNS).astype(dict.fromkeys(integer_columns, "Int64"))

    @functools.cached_property
    def seeds(self) -> pd.DataFrame:
        return aggregate_by_seed([group.ranking for group in self.groups])

    @functools.cached_property
    def leaderboard(self) -> pd.DataFrame:
        """One row per run. `rank` is the order on validation within the group, and empty without that span."""
        records = [
            _make_leaderboard_record(group, row, rank, self.separation_reasons.get(group.number))
            for group in self.groups
            for rank, row in enumerate(group.ranking.rows, 1)
        ]
        table = pd.DataFrame(records).astype({"rank": "Int64", "trials": "Int64", "seed": "Int64"})
        last_columns = [name for name in table if name.startswith("val_")] + ["set_apart", "omitted", "risk_verdict"]
        return table[[*table.columns.drop(last_columns), *last_columns]]

    @functools.cached_property
    def pairwise(self) -> pd.DataFrame:
        """Holm's correction is applied within each group and family."""
        records = []
        for group in self.groups:
            ranking = group.ranking
            labels = {row.label: row.full_label for row in ranking.rows} | {BASELINE_LABEL: BASELINE_LABEL}
            records += [
                [group.number, family, labels[pair.first_label], labels[pair.second_label], *_get_test_cells(pair)]
                for family, pairs in (("pairs", ranking.pair_tests), ("hybrid_and_part", ranking.component_tests))
                for pair in pairs
            ]
        return pd.DataFrame(records, columns=_PAIRWISE_COLUMNS)


def _get_test_cells(pair: PairwiseTest) -> list[object]:
    test = pair.uncorrected
    note = "the lower loss is not significantly below a constant drift's" if pair.is_drift_only else test.note
    if pair.is_winner_pretrained:
        note = "the pretraining data of the side with the lower loss may include the test span"
    return [pair.relative_loss, test.statistic, test.p_value, pair.corrected.p_value, pair.verdict, note]


def _make_symbol_record(pooled: PooledRanking, row: PooledRow, rank: int) -> dict[str, object]:
    return {
        **pooled.task.to_columns(),
        "label": row.full_label,
        "symbols": len(row.rows_by_symbol),
        **row.metrics,
        **(dict.fromkeys(["better", "worse"]) if pooled.task.is_fixed_origin else {}),
        **({"rank": rank, "val_symbols": pooled.validation_symbol_count} if row.is_ranked else {}),
        "recommended": row is pooled.recommended,
        "verdict": row.verdict,
        "omitted": _format_omitted(row.omitted),
    }


def _format_omitted(reasons: Mapping[str, str]) -> str | None:
    return "; ".join(f"{name}: {reason}" for name, reason in reasons.items()) or None


def _make_leaderboard_record(
    group: GroupSummary, row: LeaderboardRow, rank: int, separation_reason: str | None
) -> dict[str, object]:
    ranking, run, mcs_p_value = group.ranking, row.run, row.metrics.get("test_mcs_p")
    first_date, last_date = ranking.test_date_range
    return {
        "run_id": run.id,
        "model": run.model,
        "label": row.full_label,
        "group": group.number,
        "rank": rank if "val_relative_loss" in row.metrics else None,
        **ranking.task.to_columns(),
        "verdict": row.verdict,
        "in_mcs": None if mcs_p_value is None else mcs_p_value >= MCS_SIZE,
        "audited": run.audited,
        "seed": run.seed,
        "trials": run.trial_count,
        "looks": group.test_evaluation_count,
        "origins": len(row.losses),
        "first_date": first_date,
        "last_date": last_date,
        "level": run.level,
        "loss": LOSS_NAMES[ranking.objective],
        **row.metrics,
        "set_apart": separation_reason,
        "omitted": _format_omitted(row.omitted),
        "risk_verdict": run.risk_verdict,
    }
