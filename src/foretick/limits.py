"""The size limits of new runs, which docs/limits.md states. Loading or replaying a stored run checks none of them.

A model declares the limits of its own arguments, in `Forecaster.argument_limits`.
"""

from foretick.errors import ConfigError

MAX_HORIZON = 2_500
MAX_FIXED_SPAN = 25_000
MAX_FORECAST_COUNT = 4_000_000
MAX_RANGE_SIZE = 1_000_000
MAX_TRIAL_COUNT = 100_000
MAX_MULTIRUN_SIZE = 10_000
MAX_WORKERS_PER_CORE = 16


def check_limit(subject: str, value: float, limit: int, fix: str = "Lower it.") -> None:
    """Raise ConfigError if `value` exceeds `limit`. `subject` names the setting and its value, as in "horizon=5000"."""
    if value > limit:
        raise ConfigError(f"{subject} exceeds the limit of {limit:,}. {fix}")
