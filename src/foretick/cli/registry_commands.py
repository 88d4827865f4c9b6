"""The commands that use saved models: promote, rollback, history, forecast, refit, monitor, serve and replay."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import foretick
from foretick.cli.terminal import print_blocks, print_error, print_line

if TYPE_CHECKING:
    from foretick.reporting.console import Displayable

app = typer.Typer()

_ALARM_EXIT_STATUS = 3
"""For a monitoring alarm or a replay mismatch. An error exits with 1, and a usage error with 2."""

NameArgument = Annotated[str, typer.Argument(help="The name in the model registry.", show_default=False)]
PatternArgument = Annotated[
    str, typer.Argument(help="A name in the model registry, or a quoted pattern such as 'desk-*'.", show_default=False)
]
DataOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A file or directory of the latest bars, instead of the model's source."),
]
SplitsOption = Annotated[
    Literal["error", "adjust", "keep"] | None,
    typer.Option(metavar="error|adjust|keep", help="What to do with a likely split, instead of the run's data.splits."),
]


def _print_result(result: Displayable, has_alarm: bool = False) -> None:
    """An alarm's exit status takes precedence, so that one name that fails every day cannot hide it."""
    print_blocks(result.render_blocks())
    if has_alarm:
        raise typer.Exit(_ALARM_EXIT_STATUS)
    if isinstance(result, foretick.Desk) and result.errors:
        raise typer.Exit(1)


@app.command()
def promote(
    name: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The name in the model registry, or a template such as 'desk-{symbol}'.",
            show_default=False,
        ),
    ],
    run: Annotated[str | None, typer.Argument(help="The id of a run, a sweep or a trial, or a prefix of it.")] = None,
    best: Annotated[bool, typer.Option("--best", help="Select the run on validation, for each name.")] = False,
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="The experiment that --best searches.")] = None,
    selection: Annotated[
        Literal["one_se", "best"] | None,
        typer.Option(
            metavar="one_se|best",
            help="How --best selects: by the one-standard-error rule (the default), or the lowest loss.",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Override the loss checks, but never the audit.")] = False,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The reason for --force, which is recorded.")
    ] = None,
) -> None:
    """Check a run, register its model fitted on all its data, and make that the champion."""
    _print_result(
        foretick.promote(
            run, name=name, best=best, experiment=experiment, selection=selection, force=force, reason=reason
        )
    )


@app.command()
def rollback(name: NameArgument) -> None:
    """Restore the champion that the last promotion replaced."""
    move = foretick.rollback(name)
    replacement = f", replacing version {move.replaced}" if move.replaced else ""
    print_line(f"{name} version {move.version} is the champion again{replacement}.", "bold")


@app.command()
def history(name: NameArgument) -> None:
    """List a registered model's promotions, refits and rollbacks."""
    from foretick.reporting.console import format_table

    table = foretick.history(name)
    print_blocks([format_table(table.assign(run_id=table["run_id"].astype("str").str[:8]))])
    if table["version"].hasnans:
        print_line("There is no champion: its alias or version was deleted in MLflow.", "bold")
    else:
        print_line(f"The champion is version {table['version'].iloc[-1]}.", "bold")


@app.command()
def forecast(
    name: Annotated[
        str,
        typer.Argument(
            help="A name in the model registry, a quoted pattern such as 'desk-*', or an exported model's directory.",
            show_default=False,
        ),
    ],
    data: DataOption = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="A .csv or .json file to write as well.")] = None,
    output_format: Annotated[
        Literal["table", "csv", "json"], typer.Option("--format", metavar="table|csv|json", help="The output format.")
    ] = "table",
    splits: SplitsOption = None,
    risk: Annotated[bool, typer.Option("--risk", help="Write the value-at-risk as the CSV, not the forecast.")] = False,
) -> None:
    """Forecast from the latest bars with the champion, over its horizon, and record the forecast in the ledger."""
    result = foretick.forecast(name, data, output=output, splits=splits, risk=risk)
    if output_format == "table":
        _print_result(result)
        return
    sys.stdout.write((result.to_json() if output_format == "json" else result.to_csv(risk)).decode())
    for note in result.list_notes() if isinstance(result, foretick.Desk) else result.notes:
        print_error(f"Note: {note}")
    if isinstance(result, foretick.Desk) and result.errors:
        print_blocks(result.render_error_lines())
        raise typer.Exit(1)


@app.command()
def refit(
    name: PatternArgument,
    data: DataOption = None,
    force: Annotated[bool, typer.Option("--force", help="Refit now, as after correcting a bad price.")] = False,
    splits: SplitsOption = None,
) -> None:
    """If a refit is due, register the champion's config fitted on the latest bars."""
    _print_result(foretick.refit(name, data, force=force, splits=splits))


@app.command()
def monitor(
    name: PatternArgument,
    data: DataOption = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="A .csv file for the scored ledger.")] = None,
    splits: SplitsOption = None,
) -> None:
    """Score the champion's live forecasts against the actual values. An alarm exits with status 3."""
    health = foretick.monitor(name, data, output=output, splits=splits)
    _print_result(health, has_alarm=health.status == "alarm")


@app.command()
def serve(
    name: NameArgument,
    port: Annotated[int, typer.Option(metavar="PORT", help="The port, on 127.0.0.1.")] = 5001,
    splits: SplitsOption = None,
) -> None:
    """Serve the champion with MLflow's model server, on loopback."""
    foretick.serve(name, port, splits=splits)


@app.command()
def replay(run: Annotated[str, typer.Argument(help="The id of a run, a sweep or a trial, or a prefix of it.")]) -> None:
    """Repeat a run from its stored data and config. A mismatch exits with status 3."""
    result = foretick.replay(run)
    print_blocks(result.render_blocks())
    if not result.matches:
        raise typer.Exit(_ALARM_EXIT_STATUS)
