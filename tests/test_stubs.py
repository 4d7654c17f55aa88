"""Constructors in the core's stubs against the Cython sources.

A compiled constructor has no signature at run time, so mypy's stubtest cannot check it.
"""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
STUB_DIRECTORY = ROOT / "svmfast" / "_core"
STUB_PATHS = sorted(path.relative_to(STUB_DIRECTORY) for path in STUB_DIRECTORY.rglob("*.pyi"))


def parse_cython_constructors(source):
    """Map each class to its constructor's parameters, as pairs (name, has a default)."""
    constructors = {}
    for name, body in re.findall(r"^cdef class (\w+)(.*?)(?=^\S|\Z)", source, re.M | re.S):
        if match := re.search(r"def __c?init__\((.*?)\):", body, re.S):
            parameters = re.sub(r"\[.*?\]", "", match[1]).split(",")[1:]
            constructors[name] = [
                (parameter.split("=")[0].split()[-1], "=" in parameter) for parameter in parameters
            ]
    return constructors


def parse_stub_constructors(source):
    """Return the same mapping as `parse_cython_constructors`, for a stub."""
    constructors = {}
    for node in ast.parse(source).body:
        for method in node.body if isinstance(node, ast.ClassDef) else []:
            if isinstance(method, ast.FunctionDef) and method.name in ("__init__", "__new__"):
                for parameter in method.args.args + method.args.kwonlyargs:
                    parameter.annotation = None
                parameters = ast.unparse(method.args).split(", ")[1:]
                constructors[node.name] = [
                    (parameter.split("=")[0], "=" in parameter) for parameter in parameters
                ]
    return constructors


@pytest.mark.parametrize("stub_path", STUB_PATHS, ids=str)
def test_stub_constructors_have_the_parameters_of_the_source(stub_path):
    actual = parse_stub_constructors((STUB_DIRECTORY / stub_path).read_text())
    expected = parse_cython_constructors((ROOT / "src" / stub_path.with_suffix(".pyx")).read_text())
    assert actual == {name: expected[name] for name in actual}
