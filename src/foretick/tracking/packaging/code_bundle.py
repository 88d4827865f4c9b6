"""The code bundle: a zip of source files that is saved with each model, so that it loads without foretick installed."""

import ast
import functools
import hashlib
import io
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from foretick.models.specs import Spec, is_spec
from foretick.tracking.schema import Tag

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[2]
_BUNDLED_PATTERNS = (
    "*.py",
    *(f"{package}/**/*.py" for package in ("data", "models", "hybrids", "evaluation", "serving")),
    *(f"tracking/{module}.py" for module in ("__init__", "pyfunc", "schema")),
    *(f"tracking/packaging/{module}.py" for module in ("__init__", "code_bundle", "user_modules")),
)
"""The files that `tracking.pyfunc` can import. tests/tracking/test_code_bundle.py checks that none is missing."""
_EXCLUDED_FILES = ("__main__.py",)
_SITE_DIRECTORY_NAMES = ("site-packages", "dist-packages")


def find_user_modules(spec: Spec) -> frozenset[str]:
    """Return the top-level modules, other than foretick, of the classes in `spec` and its nested specs."""
    modules = {spec["_target_"].partition(".")[0]} - {"foretick"}
    return frozenset(modules).union(*(find_user_modules(value) for value in spec.values() if is_spec(value)))


def build_code_bundle(modules: frozenset[str], bypass_cache: bool = False) -> bytes:
    """Return an importable zip of foretick's forecasting code and the user's `modules`. Equal code gives equal bytes.

    The result is cached by the modules' paths. `bypass_cache` reads the user's files again.
    """
    build_archive = _build_archive.__wrapped__ if bypass_cache else _build_archive
    return build_archive(_find_module_paths(modules))


def find_user_code_paths(modules: frozenset[str]) -> set[Path]:
    """Return the user's files and package directories that a bundle of `modules` contains."""
    return _collect_local_imports(_find_module_paths(modules))


def is_installed(module: str) -> bool:
    """Return whether the top-level `module` is in a site-packages directory."""
    site_directories = [entry for entry in sys.path if Path(entry).name in _SITE_DIRECTORY_NAMES]
    return PathFinder.find_spec(module, site_directories) is not None


def extract_user_sources(bundle: bytes) -> dict[str, bytes]:
    """Return the files of a code bundle that are not part of foretick."""
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        return {name: archive.read(name) for name in archive.namelist() if not name.startswith("foretick/")}


def compute_code_digest(modules: frozenset[str]) -> str:
    return hashlib.sha256(build_code_bundle(modules)).hexdigest()[:16]


@functools.cache
def get_version_tags() -> dict[str, str]:
    """Return run tags with foretick's version, and with its commit if it runs from a Git checkout."""
    tags = {Tag.VERSION: version("foretick")}
    if (_PACKAGE_DIRECTORY.parents[1] / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            tags[Tag.GIT_COMMIT] = subprocess.check_output(
                ["git", "rev-parse", "HEAD"], cwd=_PACKAGE_DIRECTORY, stderr=subprocess.DEVNULL, text=True
            ).strip()
    return tags


@functools.lru_cache(maxsize=16)
def _build_archive(module_paths: frozenset[Path]) -> bytes:
    sources = _read_package_sources() | {
        file.relative_to(path.parent).as_posix(): file.read_bytes()
        for path in sorted(_collect_local_imports(module_paths), key=lambda path: path.name)
        for file in _list_source_files(path)
    }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in sources.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


@functools.cache
def _read_package_sources() -> dict[str, bytes]:
    """Cached, because a process continues to run the code that it imported after the files are edited."""
    return {
        file.relative_to(_PACKAGE_DIRECTORY.parent).as_posix(): file.read_bytes()
        for pattern in _BUNDLED_PATTERNS
        for file in sorted(_PACKAGE_DIRECTORY.glob(pattern))
        if file.relative_to(_PACKAGE_DIRECTORY).as_posix() not in _EXCLUDED_FILES
    }


def _find_module_paths(modules: frozenset[str]) -> frozenset[Path]:
    return frozenset(path for module in modules if (path := _find_module_path(module)))


def _find_module_path(module: str) -> Path | None:
    """Return the file or package directory of a top-level module, if it has one, without importing it."""
    try:
        # sys.path is searched first, because the entry in sys.modules may be stale.
        module_spec = PathFinder.find_spec(module) or find_spec(module)
    except ValueError:  # the module was created in memory
        return None
    location = module_spec and next(iter(module_spec.submodule_search_locations or ()), module_spec.origin)
    return Path(location) if location and Path(location).exists() else None


def _list_source_files(path: Path) -> list[Path]:
    return sorted(path.rglob("*.py")) if path.is_dir() else [path]


def _collect_local_imports(module_paths: frozenset[Path]) -> set[Path]:
    """Return `module_paths` and the local modules that they import, transitively.

    A local module is not installed, and is a single file, or a package beside its importer or in the working directory.
    """
    visited, pending = set(), list(module_paths)
    while pending:
        visited.add(importer := pending.pop())
        if importer.parent.name not in _SITE_DIRECTORY_NAMES:
            local_directories = importer.resolve().parent, Path.cwd()
            for module in {name for file in _list_source_files(importer) for name in _parse_imports(file)}:
                is_library = module == "foretick" or module in sys.stdlib_module_names or is_installed(module)
                path = None if is_library else _find_module_path(module)
                if (
                    path
                    and path not in visited
                    and (path.suffix == ".py" or path.resolve().parent in local_directories)
                ):
                    pending.append(path)
    return visited


def _parse_imports(file: Path) -> Iterator[str]:
    """Yield the top-level module of each absolute import in `file`."""
    # A file in the user's package that does not parse cannot have been imported.
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
