"""`AutoSVC` and `AutoSVR` on raw tables."""

import datetime as dt
import pickle
from io import BytesIO

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris, make_friedman1
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, LeaveOneOut
from sklearn.utils.estimator_checks import parametrize_with_checks

import svmfast
from svmfast import SVR, AutoSVC, AutoSVR
from svmfast.estimators.auto import base
from svmfast.estimators.auto.columns import convert_column, list_raw_columns


def generate_table(row_count=400, seed=0):
    """Return a frame with every type of column, and a signal from all but 'noise' and 'id'."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({
        "id": rng.permutation(row_count),
        "size": rng.lognormal(size=row_count),
        "noise": 1e6 * rng.normal(size=row_count),
        "city": rng.choice(["Oslo", "Rome", "Lima"], row_count),
        "member": rng.random(row_count) < 0.5,
        "joined": np.datetime64("2020-01-01") + rng.integers(900, size=row_count).astype("m8[D]"),
    })  # fmt: skip
    signal = np.log(frame["size"]) + 2 * (frame["city"] == "Rome") + 1.5 * frame["member"]
    signal += 2 * (frame["joined"] > "2021-03-01") - 2.4
    frame.loc[::23, "size"] = np.nan
    frame.loc[::31, "city"] = None
    return frame, signal.to_numpy()


@pytest.fixture(scope="module")
def regressor():
    return AutoSVR().fit(*generate_table())


@parametrize_with_checks(
    [AutoSVC(cv=2), AutoSVR(cv=2)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "quantiles and gamma are unweighted"
    },
)
def test_passes_the_estimator_checks(estimator, check):
    check(estimator)


def test_every_type_of_column_is_used_and_reported(regressor):
    test_score = regressor.score(*generate_table(seed=1))
    assert test_score > 0.85
    assert regressor.validation_score_ == pytest.approx(test_score, abs=0.1)
    assert regressor.column_types_ == [
        "identifier",
        "number",
        "number",
        "category",
        "category",
        "date",
    ]
    importances = dict(
        zip(regressor.feature_names_in_, regressor.feature_importances_, strict=True)
    )
    assert sum(importances.values()) == pytest.approx(1)
    assert importances.pop("id") == 0
    assert 5 * importances.pop("noise") < min(importances.values())


def test_learned_scales_beat_a_default_model_among_useless_features():
    X, y = make_friedman1(1000, 25, noise=0.5, random_state=0)
    errors = [1 - m.fit(X[:500], y[:500]).score(X[500:], y[500:]) for m in (AutoSVR(), SVR(C=30))]
    assert errors[0] < errors[1] / 3


@pytest.mark.parametrize("form", ["polars", "text", "nullable", "objects"])
def test_other_forms_of_a_table_give_the_same_model(regressor, form):
    frame, y = generate_table()
    cells = frame.astype(object).where(frame.notna(), None)
    match form:
        case "polars":
            X = pl.DataFrame(cells.to_dict("list")).with_columns(
                pl.col("city").cast(pl.Categorical)
            )
        case "text":
            X = cells.map(lambda cell: "NA" if cell is None else f" {cell} ".upper())
            X["member"] = X["member"].astype("category")
        case "nullable":
            X = frame.convert_dtypes()
        case _:
            X = cells.assign(member=frame["member"])
    assert_allclose(AutoSVR().fit(X, y).predict(X), regressor.predict(frame), atol=0.02)
    assert_allclose(regressor.predict(X), regressor.predict(frame), atol=1e-9)


def test_new_rows_may_differ_in_everything_but_the_needed_columns(regressor):
    frame = generate_table(20, seed=1)[0]
    reordered = frame[["joined", "member", "city", "noise", "size"]].assign(other=1)
    assert_array_equal(regressor.predict(reordered), regressor.predict(frame))
    unusual = frame.assign(city="Paris", member=None, joined=None, size=1e300)
    assert abs(regressor.predict(unusual)).max() < 8
    with pytest.raises(ValueError, match="lacks the column 'city'"):
        regressor.predict(frame.drop(columns="city"))
    with pytest.raises(ValueError, match=r"'size' holds numbers, but also 'big'"):
        regressor.predict(frame.assign(size="big"))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["03/04/2020", "05/06/2021"] * 20, "fields could be in another order"),
        (["24/01/15", "24/02/20"] * 20, "fields could be in another order"),
        ([*map(str, range(34)), *["#DIV/0!"] * 6], "also '#div/0!'"),
        ([f"{index},5" for index in range(40)], "decimal point"),
        ([f"2020-01-{day:02}" for day in range(1, 40)] + [""], "'2020-01-32' is not one of that"),
        ([*map(str, range(39)), "12 kg"], "holds numbers, but also '12 kg'"),
        ([np.inf, 1.0] * 20, "contains infinity"),
    ],
    ids=[
        "ambiguous dates",
        "year first",
        "many strays",
        "comma",
        "invalid date",
        "text among numbers",
        "infinity",
    ],
)
def test_an_unclear_column_is_named(cells, message):
    with pytest.raises(ValueError, match=f"Column 'x' .*{message}"):
        AutoSVR().fit({"x": cells}, np.arange(40))


@pytest.mark.parametrize(
    "spelling",
    ["${:,.2f}", "{:.2f}%", "{:.1f} kg", "%Y-%m-%d %H:%M:%S UTC", "%m/%d/%Y, %I:%M:%S %p",
     "%a, %d %b %Y %H:%M:%S GMT", "%A, %B %d, %Y", "%d%b%Y", "%b %Y"],
)  # fmt: skip
def test_units_and_dates_in_text_are_read(spelling):
    days = np.arange(15, 5000, 61)
    moments = [dt.datetime(1970, 1, 1) + dt.timedelta(int(day)) for day in days]
    is_number = "{" in spelling
    cells = [*map(spelling.format, days)] if is_number else [f"{m:{spelling}}" for m in moments]
    values = convert_column(*list_raw_columns({"x": cells})).values
    assert_allclose(values if is_number else values / 86_400, days, atol=31 * (spelling == "%b %Y"))


def test_a_prediction_cannot_change_the_meaning_of_a_column():
    moments = pd.Series(pd.date_range("2024-01-01", periods=40, tz="Asia/Tokyo"))
    table = pd.DataFrame(
        {"zoned": moments, "text": moments.dt.strftime("%d/%m/%Y"), 0: ["a", "b"] * 20}
    )
    model = AutoSVR().fit(table, np.arange(40))
    assert_array_equal(model.predict(table[[0, "text", "zoned"]]), model.predict(table))
    with pytest.raises(ValueError, match="'zoned' had a time zone"):
        model.predict(table.assign(zoned=moments.dt.tz_localize(None)))
    with pytest.raises(ValueError, match="'text' h"):
        model.predict(table.assign(text=moments.dt.strftime("%m/%d/%Y")))
    with pytest.warns(UserWarning, match="No value of the column '0'"):
        model.predict(table.replace({0: {"a": "yes", "b": "no"}}))


@pytest.mark.parametrize("unit", [1, 1e200, 1e-200])
def test_a_positive_target_gets_positive_predictions_on_sorted_rows(unit):
    X = np.sort(np.random.default_rng(0).normal(size=(120, 1)), axis=0)
    y = np.exp(2 * X[:, 0] + np.random.default_rng(1).normal(size=120) / 2)
    model = AutoSVR(cv=LeaveOneOut(), scoring="neg_mean_absolute_error").fit(X, unit * y)
    assert np.corrcoef(np.log(model.predict(X)), np.log(y))[0, 1] > 0.85


def test_an_identifier_that_leaks_the_order_of_the_classes_is_ignored():
    X, y = load_iris(return_X_y=True)
    model = AutoSVC().fit(np.column_stack([np.arange(150), X]), y)
    assert model.score(np.column_stack([np.arange(150)[::-1], X]), y) > 0.93
    days = np.arange(100)[:, None]  # the only column is no identifier
    assert AutoSVR().fit(days, np.sin(days[:, 0] / 9)).validation_score_ > 0.9


def test_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    probabilities = 1 / (1 + np.exp(1.5 - 2 * X[:, 0]))
    y = rng.random(3000) < probabilities
    model = AutoSVC().fit(X[:600], y[:600])
    actual = model.predict_proba(X[600:])[:, 1]
    assert log_loss(y[600:], actual) < log_loss(y[600:], probabilities[600:]) + 0.04
    balanced = AutoSVC(class_weight="balanced", scoring="balanced_accuracy").fit(X[:600], y[:600])
    assert balanced.predict(X).mean() > model.predict(X).mean() + 0.05


@pytest.mark.parametrize("cv", [None, GroupKFold(3)], ids=["default", "splitter"])
def test_groups_keep_near_duplicates_out_of_the_validation(cv):
    rng = np.random.default_rng(0)
    groups = np.arange(40).repeat(6)
    X = rng.normal(size=(40, 5))[groups] + rng.normal(size=(240, 5)) / 100
    y = rng.normal(size=40)[groups]
    assert AutoSVR(cv=cv).fit(X, y, groups=groups).validation_score_ < 0.5
    assert AutoSVR().fit(X, y).validation_score_ > 0.8


def test_rows_without_weight_and_a_class_of_one_row():
    frame, signal = generate_table(200)
    y = np.where(signal > 0, "high", "low")
    y[0] = "odd"
    weights = np.arange(200) < 150
    expected = AutoSVC().fit(frame[:150], y[:150]).predict_proba(frame)
    assert_allclose(AutoSVC().fit(frame, y, weights).predict_proba(frame), expected)


def test_a_large_table_gets_one_model_of_limited_size(monkeypatch):
    for name, value in (
        ("MAX_EXACT_ENTRIES", 1e4),
        ("MAX_SUPPORT", 60),
        ("MAX_ROWS_FOR_ENSEMBLE", 99),
    ):
        monkeypatch.setattr(base, name, value)
    frame, y = generate_table()
    model = AutoSVR().fit(frame, y)
    assert [len(member.support_) for member in model.estimators_] == [60]
    assert model.score(*generate_table(seed=1)) > 0.75


def test_after_max_time_the_search_keeps_its_first_candidate():
    (parameters,) = AutoSVR(max_time=1e-9).fit(*generate_table()).best_params_
    assert (parameters["kernel"], parameters["C"]) == ("laplacian", 2)


def test_a_model_is_saved_whole(regressor):
    frame = generate_table(seed=1)[0].assign(joined=dt.date(2021, 5, 17))
    svmfast.save(regressor, file := BytesIO())
    for copy in svmfast.load(BytesIO(file.getvalue())), pickle.loads(pickle.dumps(regressor)):
        assert vars(copy).keys() == vars(regressor).keys()
        assert_array_equal(copy.predict(frame), regressor.predict(frame))
