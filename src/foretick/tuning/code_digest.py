"""A digest of the code that can change the results of a sweep's trials. Comments, docstrings and layout are ignored."""

import ast
import functools
import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_TRIAL_MODULES = (
    *("data.targets", "evaluation.backtest", "evaluation.scoring", "evaluation.ranking.backtest"),
    *("execution.pruning", "tuning.search_space", "tuning.study"),
)
"""The modules that every trial depends on, whatever its model."""
_FOLLOWED_IMPORTS = ("models", "hybrids", "evaluation", "trading", "data.bars", "data.indicators", "data.panel")
"""Prefixes of the imported modules that count too. Data sources do not, since the bars have their own fingerprint."""
_IMPORT_PATTERN = re.compile(r"^ *(?:from|import) foretick\.([\w.]+)(?: import (.*))?", re.MULTILINE)
_ATTRIBUTE_DOCSTRING_PATTERN = re.compile(r"""\n *(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")$""", re.MULTILINE)
"""A statement that is only a string literal, which `ast.unparse` writes on one line."""


def compute_trial_code_digest(class_paths: Iterable[str], user_sources: Mapping[str, str]) -> str:
    """`class_paths` are the `_target_` values of the searched models and their components.

    `user_sources` maps each of the user's file names to the result of `normalize_source`.
    """
    sources = dict(user_sources)
    modules = [
        path.rpartition(".")[0].removeprefix("foretick.") for path in class_paths if path.startswith("foretick.")
    ]
    modules += [*_TRIAL_MODULES, *_find_imports("\n".join(sources.values()))]
    while modules:
        if (module := modules.pop()) not in sources and (source := _read_module(module)):
            sources[module] = source
            modules += _find_imports(source)
    return hashlib.sha256("\0".join(f"{name}\0{sources[name]}" for name in sorted(sources)).encode()).hexdigest()[:16]


def normalize_source(source: bytes) -> str:
    """The syntax tree of `source` as canonical text, without comments or docstrings."""
    try:
        text = ast.unparse(ast.parse(source, optimize=2))  # optimize=2 removes docstrings
    except SyntaxError:  # a draft in the user's package, which nothing can import
        return ""
    return _ATTRIBUTE_DOCSTRING_PATTERN.sub("", text)


def _find_imports(source: str) -> list[str]:
    """Candidate module names in normalized source, where `from a import b` may refer to the module `a.b`."""
    names = [
        candidate
        for module, imported in _IMPORT_PATTERN.findall(source)
        for candidate in (module, *(f"{module}.{name}" for name in re.findall(r"\b[a-z]\w*", imported)))
    ]
    return [name for name in names if name.startswith(_FOLLOWED_IMPORTS)]


@functools.cache
def _read_module(name: str) -> str | None:
    """Cached, because a process keeps running the code that it imported when the file is edited."""
    path = _PACKAGE_DIRECTORY.joinpath(*name.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return normalize_source(file.read_bytes()) if file.is_file() else None
