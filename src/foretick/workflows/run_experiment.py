"""Sequences of commands: Hydra's multirun, and the `plan` of an experiment preset.

Commands are looked up in `foretick`, which imports each on first use, so that `train` does not load Optuna.
"""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import foretick
from foretick.config.compose import compose_config, expand_config_multirun
from foretick.config.override_parser import parse_overrides
from foretick.config.settings import Overrides, Settings, load_settings
from foretick.credentials import mask_url
from foretick.errors import ConfigError, ForetickError
from foretick.reporting.console import Displayable, OutputBlock, TextLine
from foretick.signals import trap_keyboard_interrupt
from foretick.tracking.packaging.user_modules import snapshot_user_modules
from foretick.workflows.train import check_train

if TYPE_CHECKING:
    from foretick import Comparison

type StepResult = foretick.RunResult | foretick.Diagnosis | foretick.Batch[Any] | ForetickError

_COMMANDS = ("train", "sweep", "diagnose")
_MAX_DIRECTORY_NAME_LENGTH = 80


@dataclass(frozen=True)
class Step:
    """One command with its overrides. `label` distinguishes it from the other steps, and contains no credentials.

    `variant` has the overrides that distinguish a preset's step from the others of its line. It is None in a multirun.
    """

    command: str
    overrides: tuple[str | Mapping[str, Any], ...]
    label: str
    variant: tuple[str, ...] | None = None


@dataclass(frozen=True)
class ExperimentResult(Displayable):
    """The result or error of each step of a plan, by label, and the comparison of all their runs."""

    outcomes: dict[str, StepResult]
    comparison: Comparison

    @property
    def errors(self) -> dict[str, ForetickError]:
        """By a step's label, or by "label: symbol" where a step failed for some of its symbols."""
        step_errors = {label: outcome for label, outcome in self.outcomes.items() if isinstance(outcome, ForetickError)}
        return step_errors | {
            f"{label}: {symbol}": error
            for label, outcome in self.outcomes.items()
            if isinstance(outcome, foretick.Batch)
            for symbol, error in outcome.errors.items()
        }

    def render_blocks(self) -> list[OutputBlock]:
        return [
            *self.comparison.render_blocks(),
            *(TextLine(f"Error: {label}: {error}", "red") for label, error in self.errors.items()),
        ]


@trap_keyboard_interrupt()
def run_experiment(
    *overrides: str | Mapping[str, Any],
    config_dir: str | Path | None = None,
    on_step: Callable[[Step, StepResult], None] | None = None,
    **keys: Any,
) -> ExperimentResult:
    """Run each command of a preset's plan, as in `run_experiment(experiment="ping_an_monthly")`, and compare the runs.

    The overrides apply to every command, except that those under `sweep` apply only to the sweeps. `on_step` is called
    after each step.
    """
    settings, steps = plan_experiment([*overrides, keys], config_dir)
    if len(settings.requests) == 1:
        settings.load_prices(settings.requests[0])  # invalid data then raises one error, not one per step
    outcomes: dict[str, StepResult] = {}
    run_ids: list[str] = []
    for step, outcome in run_steps(steps, config_dir):
        outcomes[step.label] = outcome
        if on_step:
            on_step(step, outcome)
        if isinstance(outcome, foretick.Batch) and not outcome.results and len(outcomes) == 1:
            raise next(iter(outcome.errors.values()))  # the first step failed for every symbol
        results = outcome.results.values() if isinstance(outcome, foretick.Batch) else [outcome]
        run_ids += [result.run_id for result in results if isinstance(result, foretick.RunResult)]
    if not run_ids:
        raise ConfigError("No command of the plan logged a run, so there is nothing to compare.")
    return ExperimentResult(
        outcomes, foretick.compare(*run_ids, experiment=settings.tracking.experiment, output_dir=settings.output_dir)
    )


def run_steps(steps: Sequence[Step], config_dir: str | Path | None) -> Iterator[tuple[Step, StepResult]]:
    """Yield each step with its result. A step that fails yields its error, and the later steps still run."""
    for step in steps:
        try:
            yield step, getattr(foretick, step.command)(*step.overrides, config_dir=config_dir)
        except ForetickError as error:
            yield step, error


def has_plan(overrides: Sequence[str], config_dir: Path | None) -> bool:
    """Whether `overrides` select a preset that has a plan. Overrides that also select a model run only that model."""
    keys = {override.key for override in parse_overrides(overrides)}
    if "experiment" not in keys or keys & {"model", "hybrid", "sweep.models"}:
        return False
    return bool(compose_config("sweep", parse_overrides(overrides), config_dir).values["plan"])


def plan_multirun(command: str, overrides: Sequence[str], config_dir: Path | None) -> list[Step]:
    """One validated step for each combination of the values that `overrides` list."""
    steps = [
        Step(command, tuple(combination), " ".join(map(mask_url, combination)))
        for combination in expand_config_multirun(overrides, config_dir)
    ]
    return _prepare_steps(steps, config_dir)


def plan_experiment(overrides: Overrides, config_dir: str | Path | None) -> tuple[Settings, list[Step]]:
    """The preset's settings and its validated steps. A key in `overrides` replaces that key in every line."""
    user_values = [(override.prefix + override.key, override.value) for override in parse_overrides(overrides)]
    settings = load_settings("sweep", [{key: value} for key, value in user_values], None, config_dir)
    plan, user_keys = settings.config.values["plan"], {key for key, _ in user_values}
    if not plan or not isinstance(plan, list):
        raise ConfigError("There is no plan to run. Choose a preset that has one, such as experiment=ping_an_monthly.")
    steps = {}
    for line in map(str, plan):
        command, *arguments = shlex.split(line) or [""]
        if command not in _COMMANDS:
            raise ConfigError(f"The plan's line '{mask_url(line)}' must start with one of: {', '.join(_COMMANDS)}.")
        user_overrides = [
            {key: value} for key, value in user_values if command == "sweep" or not key.startswith("sweep.")
        ]
        line_overrides = [item for item in arguments if item.partition("=")[0] not in user_keys]
        combinations = list(expand_config_multirun(line_overrides, config_dir))
        for combination in combinations:
            label = " ".join([command, *map(mask_url, combination)])
            variant = tuple(mask_url(item) for item in combination if any(item not in other for other in combinations))
            steps[label] = Step(command, (*combination, *user_overrides), label, variant)
    return settings, _prepare_steps(list(steps.values()), config_dir)


def _prepare_steps(steps: list[Step], config_dir: str | Path | None) -> list[Step]:
    """Validate every step before any runs. With several steps, each gets a subdirectory of `output_dir`."""
    prepared_steps = []
    for index, step in enumerate(steps):
        settings = load_settings("sweep" if step.command == "sweep" else "train", step.overrides, None, config_dir)
        if step.command != "diagnose":
            with snapshot_user_modules(settings.modules):
                _validate_models(settings)
        name = str(index) if step.variant is None else _make_directory_name(step, settings, index, len(steps))
        directory = [{"output_dir": settings.output_dir / name}] if settings.output_dir and len(steps) > 1 else []
        prepared_steps.append(replace(step, overrides=(*step.overrides, *directory)))
    return prepared_steps


def _make_directory_name(step: Step, settings: Settings, index: int, step_count: int) -> str:
    """Such as `03-train-arima-rolling-selection=aic`. The index makes it unique, and keeps the plan's order."""
    models = "+".join(str(spec.get("name", "model")) for spec in settings.config.specs.values())
    subject = [] if step.command == "diagnose" else [settings.tracking.run_name or models]
    assignments = (item.lstrip("+~").partition("=") for item in step.variant or ())
    variant = [
        value if key in ("target", "backtest.mode") else f"{key.rpartition('.')[2]}={value}"
        for key, _, value in assignments
        if key not in ("model", "hybrid") or value not in subject
    ]
    name = "-".join([f"{index:0{len(str(step_count - 1))}}", step.command, *subject, *variant])
    return re.sub(r"[^\w.=+-]+", "_", name, flags=re.ASCII)[:_MAX_DIRECTORY_NAME_LENGTH].rstrip("._-")


def _validate_models(settings: Settings) -> None:
    if settings.sweep is None:
        check_train(settings)
    else:
        from foretick.workflows.sweep import make_search_options

        make_search_options(settings)
