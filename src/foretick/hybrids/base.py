"""The base class of hybrids. It delegates validation, state and reporting to the component in each slot."""

from collections import Counter
from collections.abc import Mapping

from foretick.data.bars import Bars, Ints, Kind
from foretick.errors import ConfigError
from foretick.models.base import Findings, Forecaster, State


class Hybrid(Forecaster):
    """A slot is a constructor argument that holds a forecaster. Its name is a config key and a key of `state()`.

    Every other constructor argument needs a default, so that a spec that was stored without it still loads.
    """

    def get_component_inputs(self, bars: Bars, first_origin: int) -> Mapping[str, Bars]:
        """The series that each slot's component forecasts. It ends where `bars` ends, but may start later."""
        return dict.fromkeys(self.parts, bars)

    def get_component_horizon(self, slot: str, horizon: int) -> int:
        """The horizon of the component in `slot`, when the hybrid's is `horizon`."""
        return horizon

    def check_slot(self, slot: str, kind: Kind, role: str) -> None:
        """Raise ConfigError unless the component in `slot` supports `kind`. `role` is part of the message."""
        try:
            self.parts[slot].check_kind(kind)
        except ConfigError as error:
            raise ConfigError(
                f"hybrid.{slot} {role}. {error} Select another model with model@hybrid.{slot}=NAME."
            ) from None

    def state(self) -> State:
        return {slot: part.state() for slot, part in self.parts.items()}

    def restore(self, state: State) -> None:
        for slot, part in self.parts.items():
            part.restore(state[slot])

    def tally(self, bars: Bars, origins: Ints, horizon: int) -> dict[str, int]:
        counts = Counter[str]()
        for slot, series in self.get_component_inputs(bars, origins[0]).items():
            series_origins = origins - (len(bars) - len(series))
            counts.update(self.parts[slot].tally(series, series_origins, self.get_component_horizon(slot, horizon)))
        return dict(counts)

    def describe(self, past: Bars) -> Findings:
        findings = Findings()
        for slot, series in self.get_component_inputs(past, 0).items():
            findings.add_component(slot, self.parts[slot].describe(series))
        return findings
