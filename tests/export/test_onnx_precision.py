"""Models that are sensitive to float32: each export matches the model or raises ValueError."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from svmfast import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM, to_onnx

runtime = pytest.importorskip("onnxruntime")
data_types = pytest.importorskip("skl2onnx.common.data_types")

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 3))
TARGET = X[:, 0] - X[:, 1] + np.sin(2 * X[:, 2]) + 0.3 * rng.normal(size=120)
RANKS = TARGET.argsort().argsort()
UNSCALED_X = (X * [1, 30, 1000] + [2e4, -5e4, 1e5]).astype(np.float32)
FLOAT64_INPUT = [("X", data_types.DoubleTensorType([None, 3]))]


def make_labels(class_count):
    return RANKS * class_count // len(RANKS)


def run_export(model, rows, **arguments):
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    content = to_onnx(model, **arguments).SerializeToString()
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return session.run(None, {"X": rows})


def assert_export_matches(model, rows, **arguments):
    outputs = run_export(model, rows, **arguments)
    if len(outputs) == 1:
        expected = model.predict(rows)
        assert_allclose(outputs[0].reshape(expected.shape), expected, rtol=0, atol=1e-4)
        return
    assert_array_equal(outputs[0].ravel(), model.predict(rows))
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    expected = getattr(model, method)(rows)
    actual = outputs[1] if expected.ndim == 2 else outputs[1][:, -1]
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (SVC(kernel="linear", C=100), make_labels(2)),
        (SVC(kernel="linear", probability=True, random_state=0), make_labels(4)),
        (SVC(kernel="poly", degree=2, C=1e5), make_labels(3)),
        (SVC(C=1e7, decision_function_shape="ovo"), make_labels(4)),
        (NuSVC(nu=0.3, gamma=1e-6), make_labels(2)),
        (SVR(kernel="linear"), TARGET),
        (NuSVR(C=1e6), TARGET),
        (SVR(C=1e6, max_support=20, random_state=0), TARGET),
        (LinearSVC(), make_labels(3)),
        (CalibratedClassifierCV(SVC(kernel="linear"), cv=2), make_labels(2)),
        (BaggingRegressor(SVR(kernel="linear"), 2, random_state=0), TARGET),
        (MultiOutputRegressor(SVR(kernel="linear")), X[:, :2]),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_unscaled_features_are_exported_exactly(model, y):
    assert_export_matches(model.fit(UNSCALED_X, y), UNSCALED_X)


def test_a_linear_kernel_stores_no_support_vectors():
    model = SVC(kernel="linear", C=0.01).fit(X, make_labels(2))
    assert max(np.prod(tensor.dims) for tensor in to_onnx(model).graph.initializer) <= 4


def test_an_rbf_kernel_on_distant_clusters():
    rows = X.astype(np.float32)
    rows[::2, 0] = 1e8
    assert_export_matches(SVR(gamma=1).fit(rows, TARGET), rows)


@pytest.mark.parametrize("scalers", [[], [StandardScaler()], [MinMaxScaler()]])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_one_class_labels_of_training_rows(kernel, dtype, scalers):
    rows = (5 * X + 100).astype(dtype)
    model = make_pipeline(*scalers, OneClassSVM(kernel=kernel, nu=0.05)).fit(rows)
    assert_array_equal(run_export(model, rows.astype(np.float32))[0].ravel(), model.predict(rows))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("gamma", [0.03, 1.1, 70.3, 1e5])
def test_one_class_labels_survive_the_graphs_own_distance_error(gamma, dtype):
    rows = (300 * X).round().astype(dtype)  # exact in float32, so input rounding adds no error
    model = OneClassSVM(nu=0.1, gamma=gamma).fit(rows)
    queries = np.vstack([rows, rows + 1000])
    arguments = {"initial_types": FLOAT64_INPUT} if dtype is np.float64 else {}
    assert_array_equal(run_export(model, queries, **arguments)[0].ravel(), model.predict(queries))


def test_one_class_score_samples_option():
    model = OneClassSVM().fit(X)
    outputs = run_export(model, X.astype(np.float32), options={"score_samples": True})
    assert_allclose(outputs[2].ravel(), model.score_samples(X), rtol=1e-5)


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("classifier", [SVC, NuSVC])
def test_tied_votes_follow_break_ties(classifier, probability):
    labels = np.array([*"abcde"])[np.arange(len(X)) % 5]
    queries = np.random.default_rng(1).normal(size=(2000, 3)).astype(np.float32)
    model = classifier(gamma=1, probability=probability, random_state=0).fit(X, labels)
    assert_export_matches(model, queries)
    lowest_classes = model.predict(queries)
    model.set_params(break_ties=True)
    assert (model.predict(queries) != lowest_classes).sum() > 5
    assert_export_matches(model, queries)


@pytest.mark.parametrize("break_ties", [False, True])
@pytest.mark.parametrize("class_count", [2, 3])
def test_scores_of_exactly_zero(class_count, break_ties):
    model = SVC(kernel="linear", break_ties=break_ties).fit(X, make_labels(class_count))
    model.intercept_ = np.zeros_like(model.intercept_)
    assert_export_matches(model, np.zeros((1, 3), np.float32))


def test_a_class_without_support_vectors():
    labels = make_labels(3)
    model = SVC(probability=True, random_state=0).fit(X, labels, sample_weight=labels != 1)
    assert_export_matches(model, X.astype(np.float32))


@pytest.mark.parametrize(
    "model",
    [
        SVC(gamma=1),
        SVC(kernel="linear"),
        make_pipeline(StandardScaler(), LinearSVC()),
        make_pipeline(MinMaxScaler(), SVC()),
        make_pipeline(RobustScaler(), SVC(probability=True, random_state=0)),
        make_pipeline(PCA(svd_solver="full"), SVC()),
    ],
)
def test_an_unresolvable_feature_needs_float64_input(model):
    rows = X + np.array([0, 1e8, 0])
    model.fit(rows, make_labels(2))
    with pytest.raises(ValueError, match=r"cannot resolve feature 1 .* float64 input"):
        to_onnx(model)
    assert_export_matches(model, rows, initial_types=FLOAT64_INPUT)


def test_zipmap_with_float64_input():
    model = SVC(probability=True, random_state=0).fit(X, make_labels(3))
    maps = run_export(model, X, initial_types=FLOAT64_INPUT, options={"zipmap": True})[1]
    assert_allclose([list(row.values()) for row in maps], model.predict_proba(X), atol=1e-6)


def test_a_constant_feature_before_a_scaler_is_accepted():
    rows = X.astype(np.float32)
    rows[:, 1] = 1e8
    assert_export_matches(make_pipeline(StandardScaler(), SVC()).fit(rows, make_labels(2)), rows)


def test_a_polynomial_that_cancels_in_float64_is_refused():
    model = SVR(kernel="poly", gamma=1).fit(X, TARGET)
    rows = 1e8 + X[:2] * 1e-8
    model.support_vectors_ = np.resize(rows, model.support_vectors_.shape)
    with pytest.raises(ValueError, match="cancels even in float64"):
        to_onnx(model, initial_types=FLOAT64_INPUT)


@pytest.mark.parametrize("model", [SVR(), LinearSVR(C=1e8, loss="squared_epsilon_insensitive")])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_large_target_offset_gives_float64_output(model):
    rows = X.astype(np.float32)
    assert run_export(model.fit(rows, TARGET + 100), rows)[0].dtype == np.float32
    assert_export_matches(model.fit(rows, TARGET + 1e8), rows)
    with pytest.raises(ValueError, match="cannot resolve the predictions"):
        to_onnx(BaggingRegressor(model, 2, random_state=0).fit(rows, TARGET + 1e8))


def test_a_constant_member_of_an_ensemble_is_accepted():
    model = BaggingRegressor(SVR(C=1e-9), 2, random_state=0).fit(X, TARGET + 5)
    assert_export_matches(model, X.astype(np.float32))


@pytest.mark.parametrize("target_opset", [12, 15, 21])
def test_older_opsets(target_opset):
    model = SVC(probability=True, break_ties=True, random_state=0).fit(X, make_labels(3))
    assert_export_matches(model, X.astype(np.float32), target_opset=target_opset)


def test_export_needs_no_onnxruntime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert to_onnx(make_pipeline(StandardScaler(), OneClassSVM()).fit(X)).graph.node
