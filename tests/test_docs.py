"""Runs each page's Python blocks in order, in one namespace and an empty folder.

A block that is not meant to run follows the line ``<!-- not run -->``.
"""

import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- not run -->\s*)?^( *)```(?:python|py)\b.*\n((?s:.*?))^\2```", re.M)
EXTRAS = {"dask", "distributed", "matplotlib", "onnxruntime", "pandas", "skl2onnx", "skops"}


def blocks(text):
    """The code to run, padded so that a traceback gives the page's line numbers."""
    return [
        "\n" * text.count("\n", 0, found.start(3)) + textwrap.dedent(found[3])
        for found in BLOCK.finditer(text)
        if not found[1]
    ]


PAGES = {
    page: code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (code := blocks(page.read_text("utf-8")))
}


def test_indented_blocks_are_found_and_marked_ones_are_not():
    page = (
        "```python\na\n```\n<!-- not run -->\n```python\nb\n```\n```sh\nc\n```\n  ```py\n  d\n  ```"
    )
    assert blocks(page) == ["\na\n", "\n" * 11 + "d\n"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib").use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    try:
        for code in PAGES[page]:
            exec(compile(code, page, "exec"), namespace)
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        pytest.skip(f"needs {error.name}")
    finally:
        pytest.importorskip("matplotlib.pyplot").close("all")
