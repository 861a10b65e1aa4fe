"""What the verifier imports, and in which order."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import spark_ice.verify

ROOT = Path(spark_ice.verify.__file__).parents[2]


def imports_of(file):
    """All of them: in functions and for type checkers too."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                path = ROOT / name.replace(".", "/")
                yield name if path.is_dir() or path.with_suffix(".py").exists() else node.module


@pytest.mark.parametrize("levels", [3, 4], ids=["folders", "modules"])
def test_the_verifier_has_no_import_circle(levels):
    def unit(module):
        return ".".join(module.removesuffix(".__init__").split(".")[:levels])

    graph = {}
    for file in ROOT.glob("spark_ice/verify/**/*.py"):
        own = unit(".".join(file.relative_to(ROOT).with_suffix("").parts))
        graph.setdefault(own, set()).update({unit(name) for name in imports_of(file)} - {own})
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("spark_ice.verify.report") < order.index("spark_ice.verify.run")


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import spark_ice.verify", {"pyspark", "pyarrow", "pydantic"}),
        ("from spark_ice.cli.main import build_app; build_app()", {"pyspark", "pydantic", "spark_ice.verify"}),
    ],
)
def test_the_verifier_and_the_help_load_nothing_slow(code, unwanted):
    command = [sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"]
    loaded = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split()
    assert "spark_ice" in loaded and not unwanted & set(loaded)
