import csv
import gzip
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import svmfast
from svmfast.io import read_model, tables

pd = pytest.importorskip("pandas")

CLEAN = "größe,mass #1,kind\n1.5,10,b\n2.5,30,a c\n-1,20,b\n4,0,a c\n"


def write_table(labels=("pear", "fig", "café #2")):
    rng = np.random.default_rng(0)
    classes = np.arange(60) % len(labels)
    X = (rng.normal(size=(60, 3)) + classes[:, None]) * [1, 1e3, 1e-3] + [0, 5e4, 0]
    X = pd.DataFrame(X, columns=["x", "big, really", "small"]).assign(constant=0.1)
    y = np.array(labels)[classes]
    X.assign(kind=y).to_csv("train.csv", index=False)
    return X, y


def scaled(estimator):
    return make_pipeline(StandardScaler(), estimator.set_params(gamma=1 / 4, tol=1e-8))


@pytest.mark.parametrize("labels", [("yes", "no"), ("no", "yes"), ("c", "é #", "a"), (10, -2, 9)])
def test_a_table_gives_the_model_that_python_fits(command, labels, monkeypatch):
    monkeypatch.setattr(tables, "_CHUNK_CELLS", 1)
    X, y = write_table(labels)
    expected = scaled(svmfast.SVC(class_weight={labels[0]: 3}, decision_function_shape="ovo"))
    expected.fit(X, y)
    command(f"train --target kind --scale -e 1e-8 --weight {labels[0]} 3 train.csv model")
    new = pd.concat([X, X]).iloc[:, ::-1].assign(note="text")
    new.to_csv("new.tsv", sep="\t", index=False)
    assert command("predict --decision-values new.tsv model out.tsv").out == ""
    out = pd.read_csv("out.tsv", sep="\t")[60:]
    assert_array_equal(out["kind"], expected.predict(X))
    assert_allclose(out.iloc[:, 1:].squeeze(), expected.decision_function(X), atol=1e-5)
    assert f"({sum(expected.predict(X) == y)}/60)" in command("predict train.csv model out").out
    assert_array_equal(read_model("model").predict(X), expected.predict(X))


def test_python_checks_the_columns_of_an_unscaled_model(command):
    X, _ = write_table()
    command("train --target kind --ignore constant -b 1 -g 1e-6 train.csv model")
    command("predict -b 1 train.csv model out")
    model, out = read_model("model"), pd.read_csv("out")
    columns = [f"P({name})" for name in model.classes_]
    assert_allclose(out[columns], model.predict_proba(X.iloc[:, :3]), atol=1e-9)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X.iloc[:, 2::-1])


def test_regression_and_one_class_models_train_on_tables(command):
    X, y = write_table((0.5, 2.25, -1))
    command("train -s 3 --target kind --scale -e 1e-8 train.csv model")
    assert "Mean squared error" in command("predict train.csv model out").out
    assert_allclose(pd.read_csv("out")["kind"], scaled(svmfast.SVR()).fit(X, y).predict(X), 0, 1e-5)
    command("train -s 2 --no-target --ignore kind --scale -e 1e-8 train.csv model")
    command("predict --decision-values train.csv model out")
    expected = scaled(svmfast.OneClassSVM()).fit(X).decision_function(X)
    assert_allclose(pd.read_csv("out")["decision"], expected, atol=1e-5)


def test_each_fold_is_scaled_by_its_own_rows(command):
    X, y = write_table((0.5, 2.25))
    error = np.mean((cross_val_predict(scaled(svmfast.SVR()), X, y, cv=LeaveOneOut()) - y) ** 2)
    printed = command("train -s 3 --target kind --scale -e 1e-8 -v 60 train.csv").out
    assert float(printed.splitlines()[0].split()[-1]) == pytest.approx(error, rel=1e-5)


def test_tune_takes_a_table_a_metric_and_weights(command):
    X, y = write_table(("no", "no", "no", "yes"))
    flags = "--target kind --scale --balanced -w no 2 -c 1 -g 0.25"
    best = command(f"tune -q {flags} --metric roc_auc train.csv tuned").out
    assert 0.8 < float(best.partition("roc_auc = ")[2]) <= 1
    command(f"train {flags} train.csv trained")
    expected = scaled(svmfast.SVC(class_weight={"no": 4 / 3, "yes": 2})).fit(X, y)
    for name in ("tuned", "trained"):
        scores = read_model(name).decision_function(X)
        assert_allclose(scores, expected.decision_function(X), atol=1e-2)
        assert roc_auc_score(y, scores) > 0.8
    assert "neg_log_loss = -0." in command(f"tune {flags} --metric neg_log_loss train.csv").out


@pytest.mark.parametrize(
    "text",
    [
        CLEAN[:-1],
        "\ufeff" + CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", ", ", " ;")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n,,\n", ",\n", " \n")),
        '"' + CLEAN[:-1].replace(",", '","').replace("\n", '"\n"') + '"\n',
        "Fruit, by kind\n\n" + CLEAN,
        "kind,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("ö", "o\u0308").replace("a c", "a\xa0c", 1),
        "," + CLEAN[:-1].replace("\n", "\n7,"),
    ],
)
def test_other_spellings_give_the_clean_files_model(command, text):
    Path("clean").write_bytes(CLEAN.encode())
    Path("other.gz").write_bytes(gzip.compress(text.encode()))
    model = command("train -q --target kind clean -").out
    assert command("train -q --target kind other.gz -").out == model
    Path("model").write_text(model)
    assert command("predict other.gz model -") == command("predict clean model -")


def test_names_match_in_any_case_but_labels_that_nearly_match_get_a_warning(command):
    Path("clean").write_bytes(CLEAN.encode())
    Path("other").write_bytes(CLEAN.replace("mass #1,kind", "MASS #1,Kind").encode())
    command("train --target kind clean model")
    assert command("predict other model -") == command("predict clean model -")
    Path("other").write_bytes(CLEAN.replace("20,b", "20,B").encode())
    assert "such as 'B'" in command("predict other model out").err
    assert "'B' and 'b'" in command("train --target kind other model").err


def test_decimal_commas_are_never_guessed(command):
    Path("clean").write_bytes(CLEAN.encode())
    Path("other").write_bytes(CLEAN.replace(",", ";").replace(".", ",").encode())
    assert "--decimal-comma" in command("train --target kind other -", 1).err
    assert "'1.5'" in command("train --target kind --decimal-comma clean -", 1).err
    expected = command("train -q --target kind clean -")
    assert command("train -q --target kind --decimal-comma other -") == expected


@pytest.mark.parametrize(
    ("cell", "flag", "advice"),
    [
        ("1,200", "", "1.2, add --decimal-comma. If it means 1200, save the table without thous"),
        ("1.200", "--decimal-comma", "1.2, omit --decimal-comma. If it means 1200, save the table"),
        ("0,200", "", "0.2, add --decimal-comma\n"),
        ("-1,200,300.5", "", "-1200300.5, save the table without thousands separators\n"),
        ("1.200,5", "", "1200.5, save the table without thousands separators and add --decimal"),
        ("1\xa0200", "", "1200, save the table without thousands separators\n"),
    ],
)
def test_error_names_each_interpretation_of_a_number(command, cell, flag, advice):
    Path("data").write_bytes(f"x;kind\n{cell};a\n2;b\n".encode())
    error = command(f"train --target kind {flag} data model", 1).err
    assert f"number. If it means {advice}" in error


def test_predict_reports_true_values_that_the_score_omits(command):
    Path("data").write_text("x;y\n1;900\n2;950\n")
    command("train -s 3 --target y data model")
    Path("data").write_text("x;y\n1;900\n2;?\n3;1,200\n")
    assert "like '1,200'. If it means 1.2" in command("predict data model out").err


def read_rows(text):
    with tables.open_table(io.BytesIO(text.encode()), ["x"]) as table:
        return [table.names, *(row for _, rows in table.chunks() for row in rows)]


def create_comment_rows(comments, column_index):
    rows = [["x", "kind"], *([str(index), "a"] for index in range(len(comments)))]
    for row, comment in zip(rows, ['"Free" text', *comments], strict=True):
        row.insert(column_index, comment)
    return rows


@pytest.mark.parametrize("column_index", range(3))
def test_verbatim_tsv_keeps_quote_characters(column_index):
    comments = ['"Fine" overall', '"unclosed', "plain", '12"', '""twice', '"', '"last']
    expected = create_comment_rows(comments, column_index)
    assert read_rows("".join("\t".join(row) + "\n" for row in expected)) == expected


def test_verbatim_tsv_quotes_do_not_merge_two_cells():
    assert read_rows('a\tb\tx\n"open\t12"\t1\n')[1] == ['"open', '12"', "1"]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("column_index", range(3))
def test_spreadsheet_tsv_is_unquoted(column_index, quoting):
    comments = ['"Fine" overall', "two\nlines", "a\ttab", 'blank\n\n"line"', '"', "end\n"]
    expected = create_comment_rows(comments, column_index)
    text = io.StringIO()
    csv.writer(text, "excel-tab", quoting=quoting).writerows(expected)
    assert read_rows(text.getvalue()) == expected


@pytest.mark.parametrize("separator", ",\t")
def test_long_cell_is_read_and_the_csv_limit_is_restored(separator):
    limit = csv.field_size_limit()
    expected = [["x", "text"], ["1", "a" * (limit + 1)]]
    assert read_rows("\n".join(map(separator.join, expected))) == expected
    with pytest.raises(ValueError, match="no column 'x'"):
        read_rows("a,b\n1,2\n")
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("30", "", "row 3, column 'mass #1': it is empty"),
        ("30", "NaN", "row 3, column 'mass #1': 'NaN' is not a finite"),
        ("-1,", "\n\n1 kg,", "row 6, column 'größe': '1 kg' is not"),
        (",20,b", ",20,", "row 4, column 'kind': it is empty"),
        (",20,b", ",20", "row 4, column 'kind': the row ends"),
        ("2.5", "2,5", "row 3: it has 4 cells"),
        (",20,b", ',20,"b', "row 4: faulty quotes"),
        ("kind", "type", "no column 'kind'.*'größe', 'mass #1', 'type'"),
        (CLEAN, "id,x,kind\na,1,0\nb,2,1\n", "column 'id'.*--ignore"),
        ("mass #1", "größe", "two columns named 'größe'"),
        ("a c", "b", "only the class 'b'"),
        (CLEAN, "x,kind\n1,0\n2,0.5\n", "row 3.*use -s 3"),
        (CLEAN, "x,kind\n1,0\n2,1\n3,NA\n", "row 4.*missing label"),
        (CLEAN, "x,kind\n", "no rows"),
        (CLEAN, "", "no header"),
    ],
)
def test_a_faulty_table_is_explained(command, old, new, message):
    Path("data").write_bytes(CLEAN.replace(old, new).encode())
    error = command("train --target kind data model", 1).err
    assert all(part in error for part in message.split(".*"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named(command, encoding):
    Path("data").write_text(CLEAN, encoding)
    assert "UTF-8" in command("train --target kind data model", 1).err


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("train train.csv out", 1, "--target"),
        ("train --scale train.csv out", 2, "--target"),
        ("train --no-target train.csv out", 2, "type 2"),
        ("train --target kind --ignore y train.csv out", 1, "no column 'y'"),
        ("tune --target kind --metric best train.csv", 2, "roc_auc"),
        ("predict few.csv model out", 1, "no column 'small'"),
        ("train -t laplacian missing out", 1, "cannot hold the laplacian kernel"),
        ("tune -t rbf,chi2 missing out", 1, "cannot hold the chi2 kernel"),
    ],
)
def test_a_wrong_use_is_explained(command, line, status, message):
    write_table()[0].drop(columns="small").to_csv("few.csv", index=False)
    command("train --target kind train.csv model")
    assert message in command(line, status).err


def test_labels_stay_text_in_a_spreadsheet(command):
    guarded = ["=1+1", "@A1", "+x", "-", "007", "1-2", "1e5", "3/4"]
    labels = [*guarded, "7", "-7", 'a "b", c']
    with open("data", "w", newline="") as file:
        csv.writer(file).writerows([("x", "=y"), *enumerate(labels)])
    command("train --target =y -c 9 data model")
    for flag, prefix in (("", "'"), ("--verbatim", "")):
        lines = command(f"predict -q {flag} data model -").out.splitlines()
        expected = [prefix + label for label in ["=y", *guarded]] + labels[len(guarded) :]
        assert [cell for (cell,) in csv.reader(lines)] == expected


def test_tables_need_neither_scikit_learn_nor_pandas(command):
    write_table()
    for line in ("train --target kind --scale - model", "predict - model -"):
        program = [sys.executable, "-X", "importtime", "-m", "svmfast", *line.split()]
        table = Path("train.csv").read_bytes()
        imports = subprocess.run(program, input=table, capture_output=True, check=True).stderr
        assert b"sklearn" not in imports
        assert b"pandas" not in imports
