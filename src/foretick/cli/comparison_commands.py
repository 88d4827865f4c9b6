"""The commands that analyze stored runs: compare, import and ui."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

import foretick
from foretick.cli.terminal import print_blocks, print_line

app = typer.Typer()


@app.command()
def compare(
    runs: Annotated[
        list[str] | None,
        typer.Argument(help="Run or sweep ids, or prefixes of them. Default: all runs.", show_default=False),
    ] = None,
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Compare this experiment's runs, and log there.")
    ] = None,
    output_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write the report and its files to this directory.")
    ] = None,
    loss: Annotated[
        Literal["squared", "absolute"], typer.Option(metavar="squared|absolute", help="The error to rank and test by.")
    ] = "squared",
    figures: Annotated[
        Literal["pdf", "png", "svg"], typer.Option(metavar="pdf|png|svg", help="The file format of the figures.")
    ] = "pdf",
    selection: Annotated[
        Literal["one_se", "best"],
        typer.Option(
            metavar="one_se|best",
            help="The first run: the most conservative within one standard error of the lowest validation loss, or "
            "the lowest.",
        ),
    ] = "one_se",
) -> None:
    """Rank comparable runs, test them against the baseline and each other, and write a report."""
    result = foretick.compare(
        *(runs or []), experiment=experiment, output_dir=output_dir, loss=loss, figures=figures, selection=selection
    )
    print_blocks(result.render_blocks())


@app.command("import")
def import_forecasts(
    file: Annotated[Path, typer.Argument(help="A CSV file with a date and a forecast in each row.")],
    like: Annotated[
        str, typer.Option(metavar="RUN", help="The id of a run with the same symbol, target, horizon and dates.")
    ],
    name: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model's name. Default: that of its column or file.")
    ] = None,
    column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column to import. Default: every forecast column.")
    ] = None,
) -> None:
    """Log forecasts made by another tool as a run, to compare. It is not audited, and cannot be promoted."""
    runs = foretick.import_forecasts(file, like, name, column)
    for run in runs:
        print_blocks(run.render_blocks())
    print_line(f"Next: foretick compare {like[:8]} {' '.join(run.run_id[:8] for run in runs)}")


@app.command()
def ui(
    port: Annotated[int, typer.Option(metavar="PORT", help="The port on 127.0.0.1.")] = 5000,
    browser: Annotated[bool, typer.Option(help="Open a browser, when run from a terminal.")] = True,
) -> None:
    """Browse the runs in MLflow's UI."""
    hint = "Expand the description above the runs for each sweep's chart. Ctrl-C stops the UI."
    foretick.ui(port, browser and sys.stdout.isatty(), lambda url: print_line(f"MLflow's UI is at {url}\n{hint}"))
