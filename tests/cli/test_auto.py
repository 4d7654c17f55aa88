"""``svmfast auto``, and ``predict`` with its models."""

import csv
import datetime as dt
from pathlib import Path

import numpy as np
import pytest

from svmfast.cli import main


def generate_rows(date_format="%Y-%m-%d"):
    rng = np.random.default_rng(0)
    rows = [["id", "city", "size", "joined", "kind", "price"]]
    for index in range(120):
        city = rng.choice(["Oslo", "Rome", ""])
        size = rng.normal()
        day = int(rng.integers(700))
        signal = size + 2 * (city == "Rome") + day / 300
        joined = (dt.date(2020, 1, 1) + dt.timedelta(day)).strftime(date_format)
        size_cell = f"{size:.3f}" if index % 17 else ""
        rows.append(
            [index, city, size_cell, joined, "high" if signal > 2 else "low", f"{signal:.2f}"]
        )
    return rows


def write_table(rows, separator=",", prefix=""):
    with open("table.csv", "w", encoding="utf-8", newline="") as file:
        file.write(prefix)
        csv.writer(file, delimiter=separator).writerows(rows)


def fit_and_predict(*options):
    assert main(["auto", "--target", "kind", "--ignore", "price", *options, "table.csv", "m"]) == 0
    assert main(["predict", "-b", "1", *options, "table.csv", "m", "out.tsv"]) == 0
    return Path("out.tsv").read_text("utf-8").replace(",", ".")


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_way_of_saving_a_table_gives_the_same_model(capsys):
    rows = generate_rows()
    write_table(rows)
    expected = fit_and_predict()
    assert expected.startswith("kind\tP(low)\tP(high)\n")
    summary = capsys.readouterr().out
    assert "Ignored as identifiers: id" in summary
    assert float(summary.split("Accuracy = ")[1].split("%")[0]) > 90
    for variant in [
        (rows, "\t", "\ufeffCustomers, 2021\r\n\r\n"),
        ([[*row[:1], row[1].upper(), row[2] or "NA", *row[3:]] for row in rows], ",", ""),
        *((generate_rows(spelling), ";", "") for spelling in ("%d.%m.%Y", "%m/%d/%y", "%b %d, %Y")),
    ]:
        write_table(*variant)
        assert fit_and_predict() == expected
    write_table([[*row[:2], row[2].replace(".", ","), *row[3:]] for row in rows], ";")
    assert main(["auto", "--target", "kind", "table.csv", "m"]) == 1
    assert "add --decimal-comma" in capsys.readouterr().err
    assert fit_and_predict("--decimal-comma") == expected


def test_flags_and_units_are_read_alike_in_training_and_prediction(capsys):
    header, *rows = generate_rows()
    write_table([header, *([r[0], r[1] == "Rome", r[2] and f"{r[2]}%", *r[3:]] for r in rows)])
    fit_and_predict()
    assert float(capsys.readouterr().out.split("Accuracy = ")[1].split("%")[0]) > 90
    write_table([["x", "kind"], [1, ""], [2, ""]])
    assert main(["auto", "--target", "kind", "table.csv", "m"]) == 1
    assert "it is empty" in capsys.readouterr().err


def test_a_quantity_is_a_regression(capsys):
    write_table(generate_rows())
    assert main(["auto", "--target", "price", "--ignore", "kind", "table.csv", "model.gz"]) == 0
    assert main(["predict", "table.csv", "model.gz", "out.csv"]) == 0
    output = capsys.readouterr().out
    assert output.startswith("Regression")
    assert float(output.split("coefficient = ")[1].split()[0]) > 0.9
    write_table([row[:1] + row[2:] for row in generate_rows()])
    assert main(["predict", "table.csv", "model.gz", "out.csv"]) == 1
    assert "no column 'city'" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["train", "tune"])
def test_the_other_commands_point_to_auto_and_name_a_dominant_column(command, capsys):
    write_table(generate_rows())
    assert main([command, "--target", "kind", "table.csv", "m"]) == 1
    assert "'svmfast auto'" in capsys.readouterr().err
    write_table([[row[0], row[4], row[5]] for row in generate_rows()])
    assert main([command, "-c", "1", "-g", "1", "--target", "kind", "table.csv", "m"]) == 0
    assert "the column 'id' makes up 99" in capsys.readouterr().err


@pytest.mark.parametrize("comment", ["", "% Iris plants\n\n"])
@pytest.mark.parametrize(
    "arguments", [["auto", "--target", "class"], ["train"]], ids=["auto", "train"]
)
def test_an_arff_file_is_refused_as_such(arguments, comment, capsys):
    header = "@RELATION iris\n@ATTRIBUTE width REAL\n@ATTRIBUTE class {a,b}\n@DATA\n"
    Path("iris.arff").write_text(f"{comment}{header}1.5,a\n2.5,b\n", "utf-8")
    assert main([*arguments, "iris.arff", "m"]) == 1
    assert "ARFF" in capsys.readouterr().err
