"""Installation as a user performs it: with make in a checkout, and as a package outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
UV_COMMAND = [sys.executable, "-m", "uv"]


@pytest.fixture
def venv_directory(tmp_path):
    """An empty virtual environment. It is deleted after the test, because it grows to gigabytes."""
    directory = tmp_path / "venv"
    venv.create(directory, symlinks=True)
    yield directory
    shutil.rmtree(directory)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_trains_and_sweeps_in_empty_directory(tmp_path, venv_directory, source):
    if source == "wheel":  # built from the sdist, which tests the contents of both
        subprocess.run(
            [*UV_COMMAND, "build", "--python", sys.executable, "--out-dir", tmp_path / "dist", REPOSITORY_ROOT],
            check=True,
        )
        (package,) = tmp_path.glob("dist/*.whl")
    else:
        package = f"git+{REPOSITORY_ROOT.as_uri()}"
    python, foretick = venv_directory / "bin" / "python", venv_directory / "bin" / "foretick"
    # No extras, so an undeclared dependency fails here. The constraints select the wheels that uv has cached.
    subprocess.run(
        [*UV_COMMAND, "pip", "install", "--python", python, "-c", REPOSITORY_ROOT / "constraints.txt", package],
        check=True,
    )
    working_directory = tmp_path / "empty"
    working_directory.mkdir()
    # Caching bytecode on import is faster than compiling every installed module.
    excluded_variables = {"PYTHONPATH", "PYTHONDONTWRITEBYTECODE"}
    environment = {name: value for name, value in os.environ.items() if name not in excluded_variables}

    def run_command(*command):
        return subprocess.check_output(command, cwd=working_directory, env=environment, text=True).strip()

    assert Path(run_command(python, "-c", "import foretick; print(foretick.__file__)")).is_relative_to(venv_directory)
    expected_version = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run_command(foretick, "--version") == f"foretick {expected_version}"
    for arguments in (["train", "model=svr"], ["sweep", "model=garch", "target=volatility", "sweep.trials=2"]):
        run_command(foretick, *arguments, "output_dir=out")
        assert json.loads((working_directory / "out" / "summary.json").read_text())["audit"] == "passed"
    assert sorted(path.name for path in working_directory.iterdir()) == ["mlruns", "out"]


def write_executable(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def stub_directory(tmp_path):
    """A directory for PATH, in which python3 is unsupported and the versioned commands fail."""
    directory = tmp_path / "stubs"
    write_executable(directory / "python3", '[ "$1" = --version ] && echo Python 3.11.7')
    for name in ("python3.14", "python3.15"):
        write_executable(directory / name, "exit 127")
    return directory


@pytest.fixture
def run_installer(tmp_path, stub_directory):
    """Run scripts/install.sh for `tmp_path / "venv"`, with `stub_directory` first on PATH. It installs one package."""

    def run_script(**variables):
        environment = os.environ | {"PATH": f"{stub_directory}{os.pathsep}{os.environ['PATH']}", "PYTHON": ""}
        command = ["sh", "scripts/install.sh", tmp_path / "venv", "-c", "constraints.txt", "six"]
        return subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment | variables, capture_output=True, text=True)

    return run_script


@pytest.mark.parametrize("requested_python", ["", "python3"])
def test_installer_rejects_unsupported_python(tmp_path, run_installer, requested_python):
    result = run_installer(PYTHON=requested_python)
    assert result.returncode == 1
    assert "requires Python 3.14 or later" in result.stderr
    assert "is Python 3.11.7" in result.stderr
    assert not (tmp_path / "venv").exists()


def test_installer_does_not_clear_non_venv_directory(tmp_path, run_installer):
    user_file = tmp_path / "venv" / "prices.csv"
    user_file.parent.mkdir()
    user_file.touch()
    result = run_installer(PYTHON=sys.executable)
    assert result.returncode == 1
    assert "is not a virtual environment" in result.stderr
    assert user_file.exists()


def test_installer_resolves_pyenv_shim_and_rebuilds_outdated_environment_once(tmp_path, stub_directory, run_installer):
    write_executable(stub_directory / "python3.15", f'[ "$PYENV_VERSION" = 3.15 ] && exec "{sys.executable}" "$@"')
    python = tmp_path / "venv" / "bin" / "python"
    write_executable(python, "exit 1")
    (tmp_path / "venv" / "pyvenv.cfg").write_text("version = 3.11.7\n")
    result = run_installer()
    assert result.returncode == 0, result.stderr
    assert list(tmp_path.glob("venv/lib/*/site-packages/__pycache__/six.*.pyc"))
    result = run_installer()
    assert (result.returncode, result.stdout) == (0, "")
