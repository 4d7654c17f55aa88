"""Ensembles, options and input types: an export predicts as the model does, or is refused."""

import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, multiclass, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from svmfast import SVC, SVR, LinearSVC, OneClassSVM, to_onnx

runtime = pytest.importorskip("onnxruntime")
pytest.importorskip("skl2onnx")

rng = np.random.default_rng(0)
X, QUERIES = rng.normal(size=(2, 90, 4)).astype(np.float32)
TARGET = X[:, 0] + X[:, 1] ** 2 + 0.7 * rng.normal(size=90)
LABELS = {k: TARGET.argsort().argsort() * k // 90 * 5 + 2 for k in (2, 3)}


def run(model, queries=QUERIES, *sample, **arguments):
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    exported = to_onnx(model, *sample, **arguments)
    assert not [node for node in exported.graph.node if node.op_type.startswith("SVM")]
    content = exported.SerializeToString()
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return session.run(None, queries if isinstance(queries, dict) else {"X": queries})


def pair(model):
    return [("a", model), ("b", make_pipeline(StandardScaler(), clone(model)))]


MEMBERS = {
    "plain": SVC(C=20),
    "platt": SVC(C=20, probability=True, random_state=0),
    "linear": LinearSVC(),
    "calibrated": CalibratedClassifierCV(SVC(), cv=2),
}
# Each ensemble, with the members and numbers of classes for which it must be exported.
ENSEMBLES = {
    "ovr": (multiclass.OneVsRestClassifier, "plain2 plain3 calibrated2 calibrated3"),
    "ovo": (multiclass.OneVsOneClassifier, ""),
    "hard": (
        lambda m: ensemble.VotingClassifier(pair(m), flatten_transform=False),
        "plain2 calibrated2 calibrated3",
    ),
    "soft": (
        lambda m: ensemble.VotingClassifier(pair(m), voting="soft", flatten_transform=False),
        "platt2 platt3 calibrated2 calibrated3",
    ),
    "boosting": (
        lambda m: ensemble.AdaBoostClassifier(m, n_estimators=3, random_state=0),
        "plain2 linear3 calibrated2 calibrated3",
    ),
    "bagging": (
        lambda m: ensemble.BaggingClassifier(m, 3, max_features=3, random_state=0),
        "platt2 platt3 calibrated2 calibrated3",
    ),
    "stacking": (
        lambda m: ensemble.StackingClassifier([("a", m)], cv=2),
        "plain3 platt2 platt3 linear3 calibrated2 calibrated3",
    ),
    "sigmoid": (lambda m: CalibratedClassifierCV(m, cv=2), "plain2 plain3 linear2 linear3"),
    "isotonic": (lambda m: CalibratedClassifierCV(m, cv=2, method="isotonic"), ""),
}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("member", MEMBERS)
@pytest.mark.parametrize("name", ENSEMBLES)
def test_an_ensemble_predicts_the_same_or_is_refused_by_name(name, member, n_classes):
    wrap, exported = ENSEMBLES[name]
    model = wrap(MEMBERS[member]).fit(X, LABELS[n_classes])
    if f"{member}{n_classes}" not in exported:
        with pytest.raises(ValueError, match=type(model).__name__):
            to_onnx(make_pipeline(StandardScaler().fit(X), model))
        return
    labels, second = run(model)
    if hasattr(model, "predict_proba"):
        assert_allclose(second, model.predict_proba(QUERIES), atol=1e-5)
    assert_array_equal(labels, model.predict(QUERIES))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (ensemble.VotingRegressor(pair(SVR())), TARGET),
        (ensemble.BaggingRegressor(SVR(), 3, max_features=2, random_state=0), TARGET),
        (ensemble.AdaBoostRegressor(SVR(), n_estimators=3, random_state=0), TARGET),
        (ensemble.StackingRegressor(pair(SVR()), SVR(), cv=2), TARGET),
        (MultiOutputRegressor(SVR()), X[:, :2]),
        (MultiOutputClassifier(SVC()), 1 * (X[:, :2] > 0)),
        (CalibratedClassifierCV(FrozenEstimator(SVC().fit(X, LABELS[2]))), LABELS[2]),
    ],
)
@pytest.mark.filterwarnings("ignore:Option zipmap is ignored")
def test_other_wrappers(model, y):
    expected = model.fit(X, y).predict(QUERIES)
    assert_allclose(run(model)[0].reshape(expected.shape), expected, atol=1e-4)


@pytest.mark.parametrize("kind", [SVC, LinearSVC])
@pytest.mark.parametrize("options", [{}, {"zipmap": False}, {"raw_scores": True}])
def test_options_leave_the_sign_of_scores(kind, options):
    model = kind().fit(X, LABELS[2])
    for whole in (model, make_pipeline(model)):
        scores = run(whole, options=options)[1][:, -1]
        assert_allclose(scores, model.decision_function(QUERIES), atol=1e-4)


@pytest.mark.parametrize("key", ["step", "pipeline", "search", SVC, svm.SVC, "last", "last__"])
def test_options_reach_the_estimator_that_their_key_means(key):
    pipeline = Pipeline([("scale", StandardScaler()), ("last", MEMBERS["platt"])])
    search = GridSearchCV(pipeline, {"last__C": [3]}, cv=2).fit(X, LABELS[2])
    best = search.best_estimator_
    key = {"step": id(best[-1]), "pipeline": id(best), "search": id(search)}.get(key, key)
    options = {"last__raw_scores": True} if key == "last__" else {key: {"raw_scores": True}}
    scores = run(search, options=options)[1][:, 1]
    assert_allclose(scores, search.decision_function(QUERIES), atol=1e-4)
    assert hasattr(search, "predict_proba")


def test_an_option_for_a_stranger_is_refused():
    with pytest.raises(ValueError, match="not that of an estimator in this model"):
        to_onnx(SVC().fit(X, LABELS[2]), options={id(X): {"zipmap": False}})


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.int32, np.int64])
def test_whole_numbers_are_taken_as_they_are(dtype):
    rows = (2 * abs(X)).astype(int).astype(dtype)
    for model in (SVC(), SVR(), LinearSVC(), make_pipeline(StandardScaler(), SVC())):
        found = run(model.fit(rows, LABELS[3]), rows, rows)[0]
        assert_allclose(found.ravel(), model.predict(rows), atol=1e-4)


@pytest.mark.parametrize("last", [SVC(), SVR(), OneClassSVM()])
def test_a_frame_of_float64_integers_and_text(last):
    frame = pd.DataFrame({"a": X[:, 0].astype(float), "b": LABELS[2], "c": ["u", "v"] * 45})
    columns = make_column_transformer((StandardScaler(), ["a"]), (OneHotEncoder(), ["b", "c"]))
    model = make_pipeline(columns, last).fit(frame, LABELS[3])
    found = run(model, {name: frame[[name]].to_numpy() for name in frame}, frame)
    if isinstance(last, OneClassSVM):
        assert_allclose(found[1].ravel(), model.decision_function(frame), atol=1e-4)
    else:
        assert_allclose(found[0].ravel(), model.predict(frame), atol=1e-4)


def test_a_broken_skl2onnx_is_not_called_missing(tmp_path, monkeypatch):
    model = SVC().fit(X, LABELS[2])
    monkeypatch.setitem(sys.modules, "skl2onnx", None)
    with pytest.raises(ImportError, match="pip install"):
        to_onnx(model)
    (tmp_path / "skl2onnx.py").write_text("import a_module_that_it_needs")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "skl2onnx")
    with pytest.raises(ImportError, match="a_module_that_it_needs"):
        to_onnx(model)
