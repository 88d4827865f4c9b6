"""The `refit` command: refit the champion on the schedule of its backtest."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from foretick.formatting import format_count
from foretick.orchestration.desk import Desk, is_name_pattern, match_champion_names, run_for_names
from foretick.orchestration.registry_steps import (
    LiveData,
    format_last_date,
    load_latest_prices,
    make_data_notes,
    make_gate_notes,
    open_champion,
    register_fit,
)
from foretick.reporting.console import Displayable, OutputBlock, TextLine, make_note_lines
from foretick.tracking.damage import DamagedItemError
from foretick.tracking.registry import RegisteredVersion, Registry
from foretick.tracking.schema import RunKind, Tag, VersionTag
from foretick.tracking.store import Store, open_store


@dataclass(frozen=True)
class Refit(Displayable):
    """`version` is the current champion, fitted on the bars to `fitted_at`. `replaced` is None if no refit was due.

    `origin` is the date of the latest bar.
    """

    name: str
    version: int
    replaced: int | None
    fitted_at: str
    bars_until_due: int
    notes: list[str]
    symbol: str
    origin: str

    @property
    def refitted(self) -> bool:
        return self.replaced is not None

    @property
    def row(self) -> dict[str, Any]:
        """Its row in `Desk.summary`."""
        keys = ("name", "symbol", "origin", "version", "refitted", "fitted_at", "bars_until_due")
        return {key: getattr(self, key) for key in keys}

    def render_blocks(self) -> list[OutputBlock]:
        fit = f"{self.name} version {self.version} is fitted on the bars to {self.fitted_at}"
        due = f"in {format_count(self.bars_until_due, 'bar')}"
        if not self.refitted:
            return [*make_note_lines(self.notes), TextLine(f"No refit is due: {fit}, and the next comes {due}.")]
        outcome = f"{fit}, and is the champion in place of version {self.replaced}. The next refit is due {due}."
        return [*make_note_lines(self.notes), TextLine(outcome, "bold")]


def refit(name: str, data: LiveData = None, *, force: bool = False, splits: str | None = None) -> Refit | Desk[Refit]:
    """If a refit is due, fit the champion's config on the latest bars, and register that as the new champion.

    `force` refits before it is due, such as after a bad price was corrected, unless the bars equal the last fit's.
    `splits` overrides the run's `data.splits`, and the new version stores it. A `name` that is a shell pattern
    gives a `Desk`.
    """
    with open_store(create=False) as store:

        def refit_name(champion_name: str) -> Refit:
            with (registry := Registry(store, champion_name)).make_lock():
                return _refit_champion(registry, data, force, splits)

        if is_name_pattern(store, name):
            return Desk(*run_for_names(store, match_champion_names(store, name), refit_name))
        return refit_name(name)


def _refit_champion(registry: Registry, data: LiveData, force: bool, splits: str | None) -> Refit:
    store, name, champion = registry.store, registry.name, registry.require_champion()
    with open_champion(store, champion, splits) as predictor:
        prices = load_latest_prices(store.workspace, predictor, data)
        predictor.validate_prices(prices)
        refit_every = predictor.run_spec.spans.refit_every
        result = Refit(
            name=name,
            version=champion.number,
            replaced=None,
            fitted_at=predictor.fitted_at,
            bars_until_due=refit_every - predictor.count_bars_since_fit(prices),
            notes=make_gate_notes(name, champion) + make_data_notes(prices),
            symbol=predictor.run_spec.symbol,
            origin=format_last_date(prices),
        )
        if result.bars_until_due > 0 and not (force and prices.fingerprint != champion.fingerprint):
            return result
        refit_tags = {
            VersionTag.REPLACED_VERSION: str(champion.number),
            VersionTag.KIND: RunKind.REFIT,
            VersionTag.FINGERPRINT: prices.fingerprint,
        }
        # Reuse the version of a refit that was interrupted before it moved the alias.
        version = registry.find_latest_version(champion.run_id, refit_tags, champion.is_gated)
        if version is None:
            experiment_id, tags = (
                registry.select_experiment(champion.model_id),
                _inherit_tags(store, champion) | refit_tags,
            )
            version = register_fit(registry, RunKind.REFIT, predictor, prices, experiment_id, champion.run_id, tags)
    registry.set_champion("refit", version, champion)
    return replace(
        result,
        version=version.number,
        replaced=champion.number,
        fitted_at=version.fitted_at,
        bars_until_due=refit_every,
    )


def _inherit_tags(store: Store, champion: RegisteredVersion) -> dict[str, str]:
    """Return the champion's tags. A `better` that predates the drift test is checked again, if its run is intact."""
    if champion.tags.get(VersionTag.VERDICT) == "better" and f"{VersionTag.PREFIX}test_drift_p" not in champion.tags:
        from foretick.orchestration.run_logging import rescore_run  # imports all of training

        with suppress(DamagedItemError):
            if run := store.find_run(champion.run_id):
                return champion.tags | {VersionTag.VERDICT: rescore_run(store, run).tags[Tag.VERDICT]}
    return champion.tags
