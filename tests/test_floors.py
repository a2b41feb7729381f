"""Each part of the package imports only from the parts before it."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import tinygrad_xor as tx

PACKAGE = Path(tx.__file__).parent
FLOORS = [
    [
        "errors",
        "terminal",
        "places",
        "trees",
        "text",
        "files",
        "habits",
        "calls",
        "ops",
        "numpy_api",
    ],
    ["autograd"],
    ["functional", "guards", "staging", "transforms"],
    ["compiler", "nn", "optim"],
    ["inspection", "derivation", "viz", "testing"],
    ["training", "exporting", "sklearn", "experiments", "cli", "__main__"],
]
ORDER = [part for floor in FLOORS for part in floor]
FILES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})


def imports(source, package):
    """The full name of everything that `source` imports, inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            home = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{home}.{alias.name}" for alias in node.names)


def imports_of(path):
    return imports(path.read_text("utf-8"), ".".join(path.parent.relative_to(PACKAGE.parent).parts))


def test_relative_and_nested_imports_are_seen():
    source = "from .. import viz\ndef f():\n    from ..nn.module import Module"
    found = set(imports(source, "tinygrad_xor.ops"))
    assert found == {"tinygrad_xor.viz", "tinygrad_xor.nn.module.Module"}


@pytest.mark.parametrize("part", sorted({path.relative_to(PACKAGE).parts[0] for path in FILES}))
def test_a_part_imports_only_from_below(part):
    allowed = [*ORDER[: ORDER.index(Path(part).stem) + 1], "__version__"]
    for path in (path for path in FILES if path.is_relative_to(PACKAGE / part)):
        for name in imports_of(path):
            top, _, rest = name.partition(".")
            assert top != PACKAGE.name or rest.split(".")[0] in allowed, f"{path} imports {name}"


def test_the_formulas_stand_apart_from_the_package():
    for path in Path(__file__).with_name("formulas").glob("*.py"):
        for name in imports(path.read_text("utf-8"), "tests.formulas"):
            assert name.startswith(("numpy", "tests.formulas.")), f"{path} imports {name}"


def test_importing_the_package_loads_numpy_alone():
    script = (
        "import sys, numpy; before = set(sys.modules); import tinygrad_xor\n"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    outside = {name for name in loaded if not name.startswith("_")} - sys.stdlib_module_names
    assert outside <= {"numpy", "tinygrad_xor"}
