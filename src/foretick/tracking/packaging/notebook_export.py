"""Export of a model class from `__main__`, in a notebook or a script, to an importable module.

Workers and saved models cannot import `__main__`, and its classes change whenever a cell is run again. The exported
module contains the class and everything that it references. It is named by a hash of its source, so the code that is
backtested is the code that is saved.
"""

import ast
import functools
import hashlib
import importlib
import inspect
import linecache
import re
import symtable
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from foretick.errors import ConfigError
from foretick.import_path import append_import_directories
from foretick.models.specs import Spec, import_model_class, is_spec


def export_main_classes(spec: Spec) -> Spec:
    """A copy of `spec` in which each `_target_` in `__main__` refers to an exported module instead."""
    spec = {key: export_main_classes(value) if is_spec(value) else value for key, value in spec.items()}
    if not str(spec["_target_"]).startswith("__main__."):
        return spec
    cls = import_model_class(spec["_target_"])
    exported_values: dict[str, Any] = {}
    definitions = _generate_definitions(cls.__name__, cls, exported_values)
    source = "\n\n".join(["from __future__ import annotations", *definitions]) + "\n"
    module_name = f"{cls.__name__.lower()}_{hashlib.sha256(source.encode()).hexdigest()[:8]}"
    Path(_get_export_directory().name, f"{module_name}.py").write_text(source, encoding="utf-8")
    importlib.invalidate_caches()
    import_model_class(f"{module_name}.{cls.__name__}")
    reimported_values = vars(sys.modules.pop(module_name))
    for name, value in exported_values.items():
        if _is_defined_in_main(value) and _compute_fingerprint(value) != _compute_fingerprint(reimported_values[name]):
            raise ConfigError(
                f"{name} was modified after its definition, and no longer matches its source. "
                "Make the change in the definition, and run its cell again."
            )
    return spec | {"_target_": f"{module_name}.{cls.__name__}"}


@functools.cache
def _get_export_directory() -> tempfile.TemporaryDirectory[str]:
    """An importable directory, created on first use and deleted when the process exits."""
    directory = tempfile.TemporaryDirectory(prefix="foretick-")
    append_import_directories(Path(directory.name))
    return directory


def _generate_definitions(name: str, value: Any, exported_values: dict[str, Any]) -> Iterator[str]:
    """Yield the statements that bind `name` to `value`, dependencies first, and add each name to `exported_values`."""
    if name in exported_values:
        return
    exported_values[name] = value
    if isinstance(value, ModuleType):
        yield f"import {value.__name__} as {name}"
    elif _is_defined_in_main(value):
        source, namespace = _find_source(name, value), vars(sys.modules["__main__"])
        for dependency in sorted(_find_global_names(symtable.symtable(source, name, "exec")) & namespace.keys()):
            yield from _generate_definitions(dependency, namespace[dependency], exported_values)
            yield from _generate_submodule_imports(dependency, namespace[dependency], source)
        yield source
    else:
        yield _format_import(name, value) or _format_constant(name, value)


def _is_defined_in_main(value: Any) -> bool:
    return (inspect.isclass(value) or inspect.isroutine(value)) and value.__module__ == "__main__"


def _generate_submodule_imports(name: str, value: Any, source: str) -> Iterator[str]:
    """Import the submodules of `value` that `source` uses: `import statsmodels` does not load `statsmodels.tsa`."""
    attribute_paths = re.findall(rf"\b{name}((?:\.\w+)+)", source) if isinstance(value, ModuleType) else []
    for attribute_path in sorted(set(attribute_paths)):
        module_name = value.__name__ + attribute_path
        while module_name not in sys.modules and "." in module_name:
            module_name = module_name.rpartition(".")[0]
        if module_name != value.__name__:
            yield f"import {module_name} as _"


def _compute_fingerprint(value: Any) -> object:
    """The state that can change after a definition runs: a class's attributes and methods, a function's defaults."""
    if inspect.isclass(value):
        return {
            name: _compute_fingerprint(member)
            for name, member in vars(value).items()
            if not name.startswith("__") and not inspect.isclass(member)
        }
    if inspect.isfunction(value):
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return value.__code__.co_name, value.__code__.co_names, list(map(_compute_fingerprint, defaults))
    return repr(value) if isinstance(value, int | float | str | tuple | list) else None


def _find_source(name: str, value: Any) -> str:
    """The definition of a function or class. A class does not record its cell, so its methods' code locates it."""
    for member in vars(value).values() if inspect.isclass(value) else [value]:
        if code := getattr(inspect.unwrap(getattr(member, "fget", member)), "__code__", None):
            for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))):
                if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name:
                    first_line = min(part.lineno for part in (node, *node.decorator_list))
                    if first_line <= code.co_firstlineno <= (node.end_lineno or 0):
                        return ast.unparse(node)
    raise ConfigError(f"The source of {name} cannot be found, so it cannot be saved. Define the class in a module.")


def _find_global_names(scope: symtable.SymbolTable) -> set[str]:
    """The global names that `scope` and its nested scopes read."""
    names = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return names.union(*map(_find_global_names, scope.get_children()))


def _format_import(name: str, value: Any) -> str | None:
    """An import of `value` from the shallowest public module that has it, or None if no module has it."""
    package = str(getattr(value, "__module__", "")).partition(".")[0]
    module_names = [module for module in list(sys.modules) if module.partition(".")[0] == package != "__main__"]
    for module_name in sorted(module_names, key=lambda module: ("._" in module, module.count("."), module)):
        for attribute in (str(getattr(value, "__name__", name)), name):
            if attribute in dir(sys.modules[module_name]) and getattr(sys.modules[module_name], attribute) is value:
                return f"from {module_name} import {attribute} as {name}"
    return None


def _format_constant(name: str, value: Any) -> str:
    with suppress(ValueError, SyntaxError):
        if ast.literal_eval(repr(value)) == value:
            return f"{name} = {value!r}"
    raise ConfigError(
        f"The model uses {name}, a {type(value).__name__} that cannot be saved with it. "
        "Pass it as a constructor argument, or define the class in a module."
    )
