"""The stored names of runs, models, the registry, the ledger and the workspace.

A released value never changes, whatever its Python name. tests/tracking/test_schema.py pins each one.
"""

from enum import StrEnum


class RunKind(StrEnum):
    """The values of `Tag.KIND`."""

    TRAIN = "train"
    SWEEP = "sweep"
    TRIAL = "trial"
    WINNER = "winner"
    SCORED_TRIAL = "scored_trial"
    IMPORTED = "imported"
    COMPARISON = "comparison"
    DIAGNOSIS = "diagnosis"
    PROMOTION = "promotion"
    REFIT = "refit"
    MONITOR = "monitor"
    SIMULATION = "simulation"


BACKTEST_KINDS = (RunKind.TRAIN, RunKind.WINNER, RunKind.SCORED_TRIAL)
"""Runs that have a model and audited forecasts for a test span."""
SCORED_KINDS = (*BACKTEST_KINDS, RunKind.IMPORTED)


class Tag:
    """The keys of run tags."""

    KIND = "foretick.kind"
    OWNER_PROCESS = "foretick.process"
    # Provenance
    FINGERPRINT = "foretick.fingerprint"
    BAR_RANGE = "foretick.bars"
    TEST_SPAN = "foretick.test_span"
    CODE_DIGEST = "foretick.code"
    VERSION = "foretick.version"
    TEMPLATE_RUN = "foretick.like"
    # Results
    VERDICT = "foretick.verdict"
    RISK_VERDICT = "foretick.risk_verdict"
    AUDIT = "foretick.audit"
    CAUTIONS = "foretick.cautions"
    # Sweeps and their trials
    LINEAGE = "foretick.lineage"
    IDENTITY = "foretick.identity"
    SWEEP_RUN = "foretick.sweep"
    WINNER_RUN = "foretick.winner"
    TRIAL_NUMBER = "foretick.trial"
    TRIAL_COUNT = "foretick.trials"
    REMAINING_TRIAL_COUNT = "foretick.trials_left"
    SELECTION = "foretick.selection"
    TRIAL_STATE = "foretick.state"
    FAILURE_REASON = "foretick.reason"
    # Promotions, refits and monitoring
    REGISTERED_NAME = "foretick.name"
    BACKTEST_RUN = "foretick.backtest"
    MONITOR_STATUS = "foretick.status"
    ALARMS = "foretick.alarms"
    # Runs with a strategy. A simulation names the run that it trades in `BACKTEST_RUN`.
    TRADING_VERDICT = "foretick.trading_verdict"
    RETURN_BLOCKS = "foretick.return_blocks"
    # MLflow's own
    PARENT_RUN = "mlflow.parentRunId"
    DESCRIPTION = "mlflow.note.content"
    GIT_COMMIT = "mlflow.source.git.commit"
    USER = "mlflow.user"
    RUN_NAME = "mlflow.runName"


class Artifact:
    """The file names of run artifacts."""

    CONFIG = "config.yaml"
    RUN_SPEC = "recipe.json"
    SNAPSHOT = "data.parquet"
    FORECASTS = "forecasts.csv"
    RISK = "risk.csv"
    RANKING_FORECASTS = "forecasts.parquet"
    DAILY_SCORES = "daily_scores.csv"
    DECAY = "decay.csv"
    FEATURE_IMPORTANCES = "feature_importances.csv"
    SUMMARY = "summary.json"
    LIBRARIES = "libraries.json"
    MODEL = "model"
    LEDGER = "ledger.csv"
    RETURNS = "returns.csv"
    POSITIONS = "positions.csv"
    TRADING = "trading.json"


class Param:
    """The keys of the run params that describe the forecast task and the backtest. Most are config keys too."""

    MODEL = "model"
    SYMBOL = "data.symbol"
    SOURCE = "data.source"
    INTERVAL = "data.interval"
    ADJUSTMENT = "data.adjustment"
    FEATURES = "data.features"
    MEMBERS = "data.members"
    TARGET = "target"
    HORIZON = "horizon"
    MODE = "backtest.mode"
    VALIDATION = "backtest.validation"
    TEST = "backtest.test"
    REFIT_EVERY = "backtest.refit_every"
    VALIDATION_REFIT_EVERY = "backtest.validation_refit_every"
    WINDOW = "backtest.window"
    LEVEL = "backtest.level"
    VAR_LEVELS = "backtest.var_levels"
    SEED = "seed"
    SWEEP_METRIC = "sweep.metric"
    STRATEGY = "strategy"
    STRATEGY_COST = "strategy.cost_bps"


class LiveMetric:
    """The metrics of a monitor run. Each monitored `Metric` is stored too, as `PREFIX` and its name."""

    PREFIX = "live_"
    SCORED_COUNT = "live_scored"
    LOSS_P_VALUE = "live_loss_p"
    COVERAGE_P_VALUE = "live_coverage_p"
    SKILL_P_VALUE = "live_skill_p"


class ModelFile:
    """The files of a saved model. The loaders of existing models depend on these names."""

    CODE = "code.zip"
    STATE = "state.zip"


class VersionTag:
    """The tag keys of a registered version. Each score of its backtest is stored too, as `PREFIX` and its name."""

    PREFIX = "foretick."
    # The backtest. Refits inherit these.
    SYMBOL = "foretick.symbol"
    INTERVAL = "foretick.interval"
    TARGET = "foretick.target"
    HORIZON = "foretick.horizon"
    MODEL = "foretick.model"
    VERDICT = "foretick.verdict"
    VALIDATION_END = "foretick.validation_end"
    # The promotion
    GATE_MESSAGES = "foretick.gate"
    FORCE_REASON = "foretick.forced"
    REPLACED_VERSION = "foretick.replaced"
    # The fit
    KIND = "foretick.kind"
    MODEL_ID = "foretick.model_id"
    FIT_RUN = "foretick.fit_run"
    FITTED_AT = "foretick.fitted_at"
    FINGERPRINT = "foretick.fingerprint"


CHAMPION_ALIAS = "champion"
MOVE_TAG_PREFIX = "foretick.move."
"""Each change of champion is a tag of the registered model: this prefix and a six-digit index, with a JSON value."""
MOVE_KEYS = ("action", "version", "replaced", "time", "forced", "done")
"""The `RecordSchema` keys of that JSON value."""
FORECAST_KEYS = (
    *("name", "version", "model", "symbol", "target", "origin", "level", "refit_due", "notes"),
    *("forecasts:table", "risk"),
)
"""The `RecordSchema` keys of the JSON that `foretick forecast` writes."""
OUTPUT_COLUMNS = {
    "forecast": ["date", "step", "forecast", "lower", "upper"],
    "risk": ["date", "level", "value_at_risk", "expected_shortfall"],
    "monitor": ["origin", "date", "step", "version", "actual", "forecast", "baseline", "lower", "upper"],
}
"""The header of each command's CSV output, by which `--output` recognizes a file that it may replace."""
RANKING_OUTPUT_COLUMNS = {
    "forecast": ["origin", "rank", "symbol", "forecast"],
    "monitor": ["origin", "symbol", "version", "actual", "forecast", "baseline"],
}
"""The same, for a ranking model."""
DESK_OUTPUT_COLUMNS = {
    "forecast": ["name", "symbol", "origin", *OUTPUT_COLUMNS["forecast"]],
    "risk": ["name", "symbol", "origin", *OUTPUT_COLUMNS["risk"]],
    "monitor": ["name", "symbol", *OUTPUT_COLUMNS["monitor"]],
}
"""The same, for a name pattern."""
DESK_FORECAST_KEYS = ("results", "errors")
"""The keys of the JSON that `foretick forecast` writes for a name pattern."""

LEDGER_COLUMNS = {
    "name": "TEXT",
    "version": "INTEGER",
    "run_id": "TEXT",
    "model_id": "TEXT",
    "made_at": "TEXT",
    "origin": "TEXT",
    "date": "TEXT",
    "step": "INTEGER",
    "forecast": "REAL",
    "baseline": "REAL",
    "lower": "REAL",
    "upper": "REAL",
    "actual": "REAL",
}
"""The columns of the ledger's `forecasts` table, with their SQLite types."""
RANKING_LEDGER_COLUMNS = {
    **{name: LEDGER_COLUMNS[name] for name in ("name", "version", "run_id", "model_id", "made_at", "origin")},
    "symbol": "TEXT",
    **dict.fromkeys(("forecast", "baseline", "actual"), "REAL"),
}
"""The same for its `rankings` table."""


class WorkspacePath:
    """The workspace directory and its entries."""

    ROOT = "mlruns"
    MARKER = "foretick.json"
    DATABASE = "mlflow.db"
    LEDGER = "ledger.db"
    ARTIFACTS = "artifacts"
    STUDIES = "studies"
    CACHE = "cache"
    LOCKS = "locks"
