"""The commands that take Hydra overrides: train, sweep, diagnose and simulate."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import foretick
from foretick.cli.terminal import print_blocks, print_error, print_line
from foretick.errors import ConfigError, ForetickError

if TYPE_CHECKING:
    from foretick.config.settings import Overrides
    from foretick.workflows.run_experiment import Step, StepResult

app = typer.Typer()

OverridesArgument = Annotated[
    list[str] | None,
    typer.Argument(help="Settings such as data=file data.path=AAPL.csv model=svr horizon=5.", show_default=False),
]
MultirunOption = Annotated[bool, typer.Option("--multirun", "-m", help="Run every combination, as in model=arima,svr.")]
ConfigDirOption = Annotated[
    Path | None, typer.Option("--config-dir", "-cd", metavar="DIR", help="A directory of additional configs.")
]
PrintConfigOption = Annotated[
    Literal["job"] | None,
    typer.Option("--cfg", "-c", metavar="job", help="Print the composed config, and run nothing."),
]

_UNKNOWN_OPTIONS_AS_OVERRIDES = {"ignore_unknown_options": True}
"""With this, `--model svr` reaches the override parser, whose error explains the key=value syntax."""


@app.command(context_settings=_UNKNOWN_OPTIONS_AS_OVERRIDES)
def train(
    overrides: OverridesArgument = None,
    multirun: MultirunOption = False,
    config_dir: ConfigDirOption = None,
    cfg: PrintConfigOption = None,
) -> None:
    """Backtest one configuration, and log one run."""
    _run_command("train", overrides or [], multirun, config_dir, cfg)


@app.command(context_settings=_UNKNOWN_OPTIONS_AS_OVERRIDES)
def sweep(
    overrides: OverridesArgument = None,
    multirun: MultirunOption = False,
    config_dir: ConfigDirOption = None,
    cfg: PrintConfigOption = None,
) -> None:
    """Tune on the validation span, and score the winner alone on the test span."""
    _run_command("sweep", overrides or [], multirun, config_dir, cfg)


@app.command(context_settings=_UNKNOWN_OPTIONS_AS_OVERRIDES)
def diagnose(overrides: OverridesArgument = None, config_dir: ConfigDirOption = None) -> None:
    """Load, check and describe the data, and suggest ARIMA and GARCH orders."""
    _run_command("diagnose", overrides or [], False, config_dir, None)


@app.command(context_settings=_UNKNOWN_OPTIONS_AS_OVERRIDES)
def simulate(
    run: Annotated[str, typer.Argument(help="A run or sweep id, a prefix of one, or a registered name.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            help="strategy=long_flat, long_short, volatility_target or top_k, and settings such as strategy.cost_bps=5 "
            "strategy.delay=1 output_dir=out.",
            show_default=False,
        ),
    ] = None,
    multirun: Annotated[
        bool, typer.Option("--multirun", "-m", help="Run every combination, as in strategy.cost_bps=5,20.")
    ] = False,
    config_dir: ConfigDirOption = None,
) -> None:
    """Trade a stored run's forecasts after costs, beside the benchmark, and log the result."""
    from foretick.config.simulation_settings import plan_simulations

    combinations: Sequence[Overrides] = plan_simulations(overrides or [], config_dir) if multirun else [overrides or []]
    for number, combination in enumerate(combinations, 1):
        if len(combinations) > 1:
            print_line(("\n" if number > 1 else "") + f"[{number}/{len(combinations)}]", "dim")
        print_blocks(foretick.simulate(run, *combination, config_dir=config_dir).render_blocks())


def _run_command(
    command: str, overrides: list[str], is_multirun: bool, config_dir: Path | None, cfg: str | None
) -> None:
    """Run `command` once, once per combination of a multirun, or as a preset's plan. Exit with 1 if a step fails."""
    if cfg:
        _print_config(command, overrides, config_dir)
        return
    from foretick.execution.worker import configure_allocator
    from foretick.workflows.run_experiment import Step, has_plan, plan_multirun, run_steps

    configure_allocator()
    steps = plan_multirun(command, overrides, config_dir) if is_multirun else [Step(command, tuple(overrides), "")]
    text_overrides = [override for override in steps[0].overrides if isinstance(override, str)]
    succeeded = True
    if command != "diagnose" and has_plan(text_overrides, config_dir):
        if is_multirun:
            raise ConfigError("-m cannot repeat a preset's whole plan. Set model or hybrid too, or remove -m.")
        succeeded = _run_plan(overrides, config_dir)
    else:
        for number, (step, outcome) in enumerate(run_steps(steps, config_dir), 1):
            if len(steps) > 1:
                print_line(("\n" if number > 1 else "") + f"[{number}/{len(steps)}] {step.label}", "dim")
            succeeded &= _print_outcome(outcome)
    if not succeeded:
        raise typer.Exit(1)


def _run_plan(overrides: list[str], config_dir: Path | None) -> bool:
    """Return whether every step succeeded."""

    def print_step(step: Step, outcome: StepResult) -> None:
        print_line(step.label, "dim")
        if step.command == "diagnose":
            _print_outcome(outcome)
            print_line()

    result = foretick.run_experiment(*overrides, config_dir=config_dir, on_step=print_step)
    print_line()
    print_blocks(result.render_blocks())
    return not result.errors


def _print_outcome(outcome: StepResult) -> bool:
    """Return whether the step succeeded for every symbol."""
    if isinstance(outcome, ForetickError):
        print_error(f"Error: {outcome}")
        return False
    print_blocks(outcome.render_blocks())
    return not (isinstance(outcome, foretick.Batch) and outcome.errors)


def _print_config(command: str, overrides: list[str], config_dir: Path | None) -> None:
    import yaml

    from foretick.config.compose import compose_config
    from foretick.config.override_parser import parse_overrides
    from foretick.credentials import mask_config

    config = mask_config(compose_config(command, parse_overrides(overrides), config_dir).values)
    # In another encoding YAML's own escapes keep the output valid.
    allow_unicode = (sys.stdout.encoding or "utf-8").lower().startswith("utf")
    print_line(yaml.safe_dump(config, sort_keys=False, allow_unicode=allow_unicode))
