import re
import subprocess
import sys

import pytest
import typer

import foretick
from foretick.cli import app

COMMANDS = [
    f"{name} {subcommand}"
    for name, command in typer.main.get_command(app).commands.items()
    for subcommand in ("", *getattr(command, "commands", ()))
]


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_no_python_type_names(cli, command):
    status, output = cli(*command.split(), "--help")
    assert status == 0
    assert "--help" in output
    assert not re.search(r"[<>{}]", output.replace("desk-{symbol}", ""))


def test_help_lists_the_choices_of_an_option(cli):
    assert "squared|absolute" in cli("compare", "--help")[1]


def test_version_option_prints_the_version(cli):
    assert cli("--version") == (0, f"foretick {foretick.__version__}\n")


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "foretick", *arguments]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in import_log.splitlines()}


def test_help_imports_no_large_library():
    assert list_imported_modules("--help") & {"typer", "pydantic", "hydra", "numpy"} == {"typer"}
    # Typer itself imports pydantic to parse a command's options.
    assert list_imported_modules("train", "--help") & {"typer", "foretick.config", "numpy"} == {"typer"}


def test_train_imports_neither_mlflow_nor_optuna(prices_csv):
    modules = list_imported_modules("train", *prices_csv, "model=drift")
    assert modules & {"mlflow", "optuna", "pandas"} == {"pandas"}
