import runpy
from pathlib import Path

import pytest

pytest.importorskip("matplotlib").use("agg")

EXAMPLES = Path(__file__).parents[1] / "examples"
PRINTS = {
    "convergence": "C = 100: status 0",
    "digits": "Test accuracy 0.9",
    "documents": "parcel? -> delivery\nI need a refund -> billing\nReset my account -> login",
    "hard_margin": "margin 2/|w| = 40.311",
    "moons": "gamma=5, C=1000: accuracy 1.00",
    "outliers": "get [1, -1]",
    "regression": "R2 0.9",
    "rings": "$: accuracy 1.00\nRBF kernel: accuracy 1.00",
    "soft_margin": "C = 100: margin",
    "string_kernel": "Test accuracy 1.00",
}


@pytest.mark.parametrize("name", sorted({p.stem for p in EXAMPLES.glob("*.py")} - {"pictures"}))
def test_example_runs(name, monkeypatch, capsys, tmp_path):
    script = EXAMPLES / f"{name}.py"
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr("sys.argv", [name, "--save", str(tmp_path)])
    found = runpy.run_path(str(script))
    assert PRINTS[name] in capsys.readouterr().out
    assert (tmp_path / f"{name}.png").exists() == ("show_or_save" in found)
    pytest.importorskip("matplotlib.pyplot").close("all")
