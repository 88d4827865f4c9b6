"""The command line. A command imports its workflow only when it runs, so that `--help` loads no large library."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import foretick
from foretick.cli import catalog_commands, comparison_commands, experiment_commands, registry_commands
from foretick.cli.terminal import escape_unencodable_output, print_error, print_line
from foretick.cli.usage import Command, Group
from foretick.errors import ForetickError
from foretick.forking import allow_fork
from foretick.signals import trap_signals

app = typer.Typer(
    cls=Group,
    help="Stock-forecasting experiments with no look-ahead and a verdict against the naive forecast.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _module in (experiment_commands, comparison_commands, registry_commands, catalog_commands):
    app.add_typer(_module.app)
    for _command in _module.app.registered_commands:
        _command.cls = Command


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_line(f"foretick {foretick.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    pass


def _skip_final_collection() -> None:
    """Exit sooner, unless torch has loaded Triton, which prints every uncollected object as a leak."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with its status."""
    escape_unencodable_output()
    allow_fork()
    # Each fit uses one thread, and starting an unused thread pool slows NumPy's import.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own allocator keeps 10 MB in each process
    # Importing the libraries allocates millions of objects, which the garbage collector would scan repeatedly.
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # restored after the command, when nothing needs cleanup
    received_signals: list[int] = []
    try:
        with trap_signals([signal.SIGINT, signal.SIGTERM], received_signals):
            app(arguments, prog_name="foretick")
    except ForetickError as error:
        print_error(f"Error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        print_error("Stopped. Completed work is saved. Run the same command again to resume.")
        sys.exit(128 + received_signals[0])
