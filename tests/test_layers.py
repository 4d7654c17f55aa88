"""Imports run one way: interfaces, engine and files, core. The oracle stands alone."""

import ast
import doctest
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest
from problems import run_python

import svmfast

PACKAGE = Path(svmfast.__file__).parent
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
    for path in sorted(PACKAGE.rglob("*.py"))
}
MAY_IMPORT = {
    "_core": {"_core"},
    "extras": set(),
    "engine": {"_core", "extras", "engine"},
    "io": {"_core", "engine", "io"},
}


def layer(name):
    return name.split(".")[1]


def imports(module):
    """The absolute names that a module imports, inside its functions too."""
    waiting = [ast.parse(SOURCES[module].read_text(encoding="utf-8"))]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            home = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{home}.{alias.name}" for alias in node.names)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            waiting.extend(ast.iter_child_nodes(node))


@pytest.mark.parametrize("module", [name for name in SOURCES if layer(name) in MAY_IMPORT])
def test_lower_layers_import_only_downwards(module):
    for name in imports(module):
        assert not name.startswith("sklearn")
        if name.startswith("svmfast.") and name != "svmfast.__version__":
            assert layer(name) in MAY_IMPORT[layer(module)], name


def source_of(name):
    """The module that an imported name is, or is defined in; None outside the Python package."""
    home = name.rpartition(".")[0]
    candidates = (name, f"{name}.__init__", home, f"{home}.__init__")
    return next((candidate for candidate in candidates if candidate in SOURCES), None)


def test_no_imports_form_a_cycle():
    graph = {module: set(map(source_of, imports(module))) - {None} for module in SOURCES}
    # This import is inside a function.
    assert "svmfast.engine.dual.active_set" in graph["svmfast.engine.dual.second_order"]
    TopologicalSorter(graph).prepare()  # raises with the cycle


def test_loading_the_lower_layers_leaves_scikit_learn_unloaded():
    names = [name.removesuffix(".__init__") for name in SOURCES if layer(name) in MAY_IMPORT]
    code = f"import sys, {', '.join(names)}; print('sklearn' in sys.modules)"
    assert run_python(code) == "False"


def test_the_command_line_loads_neither_scikit_learn_nor_lapack(tmp_path):
    (tmp_path / "data").write_text("1 1:1\n-1 1:-1\n", encoding="utf-8")
    code = f"""
        import os, sys
        from svmfast.cli import main
        os.chdir({str(tmp_path)!r})
        assert main(["train", "data", "model"]) == main(["predict", "data", "model", "out"]) == 0
        print([name for name in ("sklearn", "scipy.linalg") if name in sys.modules])
    """
    assert run_python(code).splitlines()[-1] == "[]"


def test_the_oracle_and_the_product_share_nothing():
    for module in SOURCES:
        for name in imports(module):
            if name.startswith("svmfast."):
                assert (layer(name) == "reference") == (layer(module) == "reference"), module


@pytest.mark.parametrize(
    "module", [name for name, path in SOURCES.items() if b">>>" in path.read_bytes()]
)
def test_the_examples_in_docstrings_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(import_module(module.removesuffix(".__init__")))
    assert result.attempted
    assert not result.failed
