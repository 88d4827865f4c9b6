"""Importing a user's modules from a code bundle, so that the same code is backtested, saved and served."""

import io
import sys
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from foretick.import_path import prepend_import_directory
from foretick.tracking.packaging.code_bundle import build_code_bundle, is_installed

_SYS_MODULES_LOCK = threading.RLock()


class UserModules:
    """The user's modules in one bundle. Those that pip installed are excluded: they may need more than their source."""

    def __init__(self, bundle: bytes) -> None:
        self._directory = tempfile.TemporaryDirectory(prefix="foretick-")
        self._imported_modules: dict[str, ModuleType] = {}
        with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
            module_names = {path: path.partition("/")[0].removesuffix(".py") for path in archive.namelist()}
            self._top_level_names = {
                name for name in set(module_names.values()) - {"foretick"} if not is_installed(name)
            }
            paths = [path for path, name in module_names.items() if name in self._top_level_names]
            archive.extractall(self._directory.name, paths)

    @contextmanager
    def activate_modules(self) -> Iterator[None]:
        """In this block, and in the workers that it starts, these modules shadow any others of the same names."""
        if not self._top_level_names:
            yield
            return
        with _SYS_MODULES_LOCK, prepend_import_directory(self._directory.name):
            shadowed_modules = self._pop_modules()
            sys.modules.update(self._imported_modules)
            try:
                yield
            finally:
                self._imported_modules = self._pop_modules()
                sys.modules.update(shadowed_modules)

    def _pop_modules(self) -> dict[str, ModuleType]:
        """Remove this bundle's top-level names, with their submodules, from `sys.modules`."""
        return {
            name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in self._top_level_names
        }


@contextmanager
def snapshot_user_modules(modules: frozenset[str]) -> Iterator[None]:
    """In this block, import `modules` from a copy of their current source, ignoring earlier imports and later edits."""
    if not modules:
        yield
        return
    with UserModules(build_code_bundle(modules, bypass_cache=True)).activate_modules():
        yield
