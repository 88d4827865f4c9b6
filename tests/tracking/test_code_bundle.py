import ast
import io
import zipfile
from pathlib import Path

import foretick
from foretick.tracking.packaging.code_bundle import build_code_bundle

SOURCE_ROOT = Path(foretick.__file__).parents[1]


def list_runtime_imports(node):
    """Return the dotted names that `node` imports, inside functions too, but not under `if TYPE_CHECKING`."""
    match node:
        case ast.If(test=ast.Name("TYPE_CHECKING")):
            return []
        case ast.Import():
            return [alias.name for alias in node.names]
        case ast.ImportFrom():
            assert not node.level, "resolve relative imports here before using them"
            return [f"{node.module}.{alias.name}" for alias in node.names]
    return [name for child in ast.iter_child_nodes(node) for name in list_runtime_imports(child)]


def list_loaded_files(dotted_name):
    """Return the source files that importing `dotted_name` runs, including each parent package's."""
    parts = dotted_name.split(".")
    prefixes = ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]
    candidates = [f"{prefix}{suffix}" for prefix in prefixes for suffix in (".py", "/__init__.py")]
    return [candidate for candidate in candidates if (SOURCE_ROOT / candidate).is_file()]


def test_bundle_contains_every_foretick_module_that_it_imports():
    with zipfile.ZipFile(io.BytesIO(build_code_bundle(frozenset()))) as archive:
        sources = {name: archive.read(name) for name in archive.namelist()}
    assert "foretick/tracking/pyfunc.py" in sources
    missing_imports = {
        (importer, file)
        for importer, source in sources.items()
        for dotted_name in list_runtime_imports(ast.parse(source))
        if dotted_name.startswith("foretick.")
        for file in list_loaded_files(dotted_name)
        if file not in sources
    }
    assert not missing_imports
