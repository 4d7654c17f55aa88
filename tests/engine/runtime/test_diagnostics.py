"""The error for an oversized column names that column as the user knows it."""

import numpy as np
import pytest
from problems import problem
from sklearn.datasets import dump_svmlight_file

from svmfast import SVC
from svmfast.cli import main

COLUMN_NAMES = ["age", "height", "customer_id", "weight"]


@pytest.fixture
def identifier_data():
    """X and y, where the column at index 2 holds identifiers."""
    X, y = problem("SVC", (300, 4, 1))
    X[:, 2] = np.random.default_rng(0).integers(1e9, size=300)
    return X, y


@pytest.mark.parametrize("parameters", [{}, {"max_support": 30}], ids=str)
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_data_frames_column_is_named(identifier_data, library, parameters):
    X, y = identifier_data
    frame = pytest.importorskip(library).DataFrame(dict(zip(COLUMN_NAMES, X.T, strict=True)))
    with pytest.raises(ValueError, match="would be noise.*column 'customer_id', whose"):
        SVC(kernel="linear", **parameters).fit(frame, y)


def test_a_refit_on_an_array_does_not_use_the_names_of_an_earlier_data_frame(identifier_data):
    X, y = identifier_data
    frame = pytest.importorskip("pandas").DataFrame(X / X.std(axis=0), columns=COLUMN_NAMES)
    model = SVC(kernel="linear").fit(frame, y)
    with pytest.raises(ValueError, match="would be noise.*column 2, whose"):
        model.fit(X, y)


def test_the_command_line_names_a_tables_column(identifier_data, tmp_path, capsys):
    X, y = identifier_data
    path = tmp_path / "data.csv"
    header = ",".join(["label", *COLUMN_NAMES])
    np.savetxt(path, np.c_[y, X], "%.17g", ",", header=header, comments="")
    assert main(["train", "-t", "0", "--target", "label", str(path), str(tmp_path / "model")]) == 1
    assert "column 'customer_id', whose" in capsys.readouterr().err


@pytest.mark.parametrize("stride", [1, 1000])
def test_the_command_line_names_the_libsvm_index(identifier_data, stride, tmp_path, capsys):
    X, y = identifier_data
    spread_X = np.zeros((len(X), 4 * stride))
    spread_X[:, ::stride] = X
    path = str(tmp_path / "data")
    dump_svmlight_file(spread_X, y, path, zero_based=False)
    assert main(["train", "-t", "0", path, str(tmp_path / "model")]) == 1
    assert f"column {2 * stride + 1}, whose" in capsys.readouterr().err
