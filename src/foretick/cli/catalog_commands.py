"""The command groups `runs` and `models`, which list, diff, delete and export what is stored."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import foretick
from foretick.cli.terminal import print_blocks, print_error
from foretick.cli.usage import Command, Group

if TYPE_CHECKING:
    from foretick.reporting.listings import Listing

app = typer.Typer()
runs_app = typer.Typer(cls=Group, help="List, diff and delete runs.", no_args_is_help=True)
models_app = typer.Typer(cls=Group, help="List and export champions.", no_args_is_help=True)
app.add_typer(runs_app, name="runs")
app.add_typer(models_app, name="models")

_TABLE_ROW_LIMIT = 30

FormatOption = Annotated[
    Literal["table", "csv", "json"], typer.Option("--format", metavar="table|csv|json", help="The output format.")
]
RunArgument = Annotated[
    str, typer.Argument(help="The id of a run, a sweep or a trial, or a prefix of it.", show_default=False)
]


def _print_listing(listing: Listing, output_format: str) -> None:
    if output_format == "table":
        print_blocks(listing.render_blocks())
        return
    sys.stdout.write((listing.to_json() if output_format == "json" else listing.to_csv()).decode())
    for note in listing.notes:
        print_error(f"Note: {note}")


@runs_app.command("list", cls=Command)
def list_runs(
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="Only this experiment's runs.")] = None,
    symbol: Annotated[str | None, typer.Option(metavar="PATTERN", help="A symbol, such as AAPL or '*.SZ'.")] = None,
    model: Annotated[str | None, typer.Option(metavar="PATTERN", help="A model, such as svr or 'arima*'.")] = None,
    target: Annotated[str | None, typer.Option(metavar="PATTERN", help="A target, such as volatility.")] = None,
    kind: Annotated[
        str | None, typer.Option("--kind", metavar="KIND", help="Such as train, sweep, trial, imported or monitor.")
    ] = None,
    verdict: Annotated[
        Literal["better", "no_better", "worse", "untested"] | None,
        typer.Option("--verdict", metavar="VERDICT", help="One of better, no_better, worse and untested."),
    ] = None,
    sweep: Annotated[str | None, typer.Option(metavar="RUN", help="List the trials of this sweep.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(metavar="COUNT", help=f"The most rows. Default: {_TABLE_ROW_LIMIT} in a table, otherwise all."),
    ] = None,
    output_format: FormatOption = "table",
) -> None:
    """List runs, newest first. A sweep with its trials and winner is one row."""
    result = foretick.list_runs(
        experiment=experiment,
        symbol=symbol,
        model=model,
        target=target,
        kind=kind,
        verdict=verdict,
        sweep=sweep,
        limit=_TABLE_ROW_LIMIT if limit is None and output_format == "table" else limit,
    )
    _print_listing(result, output_format)


@runs_app.command("diff", cls=Command)
def diff_runs(a: RunArgument, b: RunArgument) -> None:
    """Show only the settings, data and metrics in which two runs differ."""
    print_blocks(foretick.diff_runs(a, b).render_blocks())


@runs_app.command("delete", cls=Command)
def delete_runs(
    runs: Annotated[list[str], typer.Argument(help="Run or sweep ids, or prefixes of them.", show_default=False)],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print what would be deleted.")] = False,
) -> None:
    """Delete runs, and sweeps with their trials and winners. MLflow can restore them."""
    print_blocks(foretick.delete_runs(*runs, dry_run=dry_run).render_blocks())


@models_app.command("list", cls=Command)
def list_models(
    pattern: Annotated[str, typer.Argument(help="A pattern of names, such as 'desk-*'.", show_default=False)] = "*",
    output_format: FormatOption = "table",
) -> None:
    """List the champion of each registered model."""
    _print_listing(foretick.list_models(pattern), output_format)


@models_app.command("export", cls=Command)
def export_model(
    name: Annotated[str, typer.Argument(help="The name in the model registry.", show_default=False)],
    directory: Annotated[Path, typer.Argument(help="A new or empty directory.", show_default=False)],
) -> None:
    """Copy the champion to a directory that `foretick forecast` and MLflow load without the workspace."""
    print_blocks(foretick.export_model(name, directory).render_blocks())
