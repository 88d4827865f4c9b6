"""The contract of the `sys.path` adapter."""

import re
import sys
from pathlib import Path

import pytest

from foretick import import_path
from foretick.import_path import append_import_directories, prepend_import_directory


@pytest.fixture
def initial_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(import_path, "_appended_entries", [])
    return sys.path.copy()


def test_appended_directories_follow_libraries_newest_first_without_duplicates(initial_path, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    append_import_directories(first)
    append_import_directories(second)
    assert sys.path == [*initial_path, str(second), str(first)]
    append_import_directories(first, first)
    assert sys.path == [*initial_path, str(first), str(second)]


def test_existing_entry_keeps_its_position(initial_path, tmp_path):
    sys.path.insert(0, str(tmp_path))
    append_import_directories(tmp_path)
    assert sys.path == [str(tmp_path), *initial_path]


def test_prepended_directory_is_removed_after_an_exception(initial_path, tmp_path):
    with pytest.raises(ZeroDivisionError), prepend_import_directory(str(tmp_path)):
        assert sys.path == [str(tmp_path), *initial_path]
        raise ZeroDivisionError
    assert sys.path == initial_path


def test_only_the_adapter_and_the_mlflow_loader_edit_sys_path():
    edit_pattern = re.compile(r"sys\.path(\.(append|extend|insert|pop|remove)|(\[.*\])? \+?= )")
    files = Path(import_path.__file__).parent.rglob("*.py")
    file_names = {file.name for file in files if edit_pattern.search(file.read_text(encoding="utf-8"))}
    assert file_names == {"import_path.py", "mlflow_loader.py"}
