"""The conformance suite. Every built-in model passes it, and a user-defined forecaster or ranker should too:

@pytest.mark.parametrize("check", foretick.testing.CHECKS)
def test_my_model(check):
    check(foretick.testing.model_spec("my_model", config_dir="my_conf"))
"""

import functools
from collections.abc import Callable

from foretick.config.compose import model_spec
from foretick.models.base import Model
from foretick.models.ranking.base import Ranker
from foretick.models.specs import Spec, import_model_class, make_spec
from foretick.testing import forecasters, rankers
from foretick.testing.simulation import prices_from, simulated_prices

__all__ = ["CHECKS", "check_forecaster", "check_ranker", "model_spec", "prices_from", "simulated_prices"]

type Check = Callable[[Spec], None]


def _combine_checks(forecaster_check: Check, ranker_check: Check) -> Check:
    @functools.wraps(forecaster_check)
    def run_check(spec: Spec) -> None:
        (ranker_check if issubclass(import_model_class(spec["_target_"]), Ranker) else forecaster_check)(spec)

    return run_check


check_no_look_ahead = _combine_checks(forecasters.check_no_look_ahead, rankers.check_no_look_ahead)
check_seed_determinism = _combine_checks(forecasters.check_seed_determinism, rankers.check_seed_determinism)
check_state_round_trip = _combine_checks(forecasters.check_state_round_trip, rankers.check_state_round_trip)
check_inputs_unmodified = _combine_checks(forecasters.check_inputs_unmodified, rankers.check_inputs_unmodified)
check_warmup_and_memory = _combine_checks(forecasters.check_warmup_and_memory, rankers.check_warmup_and_memory)

CHECKS: tuple[Check, ...] = (
    check_no_look_ahead,
    check_seed_determinism,
    check_state_round_trip,
    check_inputs_unmodified,
    check_warmup_and_memory,
)


def check_forecaster(model: Spec | Model | type[Model]) -> None:
    """Run every check. A failure raises AssertionError, or LookAheadError from the audit."""
    for check in CHECKS:
        check(model if isinstance(model, dict) else make_spec(model))


check_ranker = check_forecaster
"""The same function, since each check selects its form by the model's class."""
