import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, svm
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import svmfast
from svmfast import from_sklearn, to_onnx, to_sklearn

# scikit-learn warns of its own probability=True.
pytestmark = pytest.mark.filterwarnings("ignore:.*probability.*:FutureWarning")

rng = np.random.default_rng(0)
X, QUERIES = rng.normal(size=(2, 80, 4)) * (rng.random((2, 80, 4)) < 0.8)
TARGET = X[:, 0] + X[:, 1] ** 2 + 0.3 * rng.normal(size=80)
RANKS = TARGET.argsort().argsort()
TWO, FOUR = np.where(RANKS < 40, "low", "high"), 10 * (RANKS // 20) - 3

KERNEL_CASES = [
    ("SVC", {}, TWO),
    ("SVC", {"kernel": "linear", "decision_function_shape": "ovo"}, FOUR),
    ("SVC", {"probability": True, "random_state": 0}, TWO),
    ("SVC", {"probability": True, "random_state": 0, "class_weight": {7: 2}}, FOUR),
    ("NuSVC", {"kernel": "poly", "degree": 2, "coef0": 1}, FOUR),
    ("NuSVC", {"kernel": "sigmoid", "gamma": 0.05, "nu": 0.85}, TWO),
    ("SVR", {"C": 3}, TARGET),
    ("SVR", {"epsilon": 100}, TARGET),  # no support vectors
    ("NuSVR", {"kernel": "linear"}, TARGET),
    ("OneClassSVM", {"nu": 0.2}, None),
]
LINEAR_CASES = [
    ("LinearSVC", {}, TWO),
    ("LinearSVC", {"fit_intercept": False}, FOUR),
    ("LinearSVR", {"random_state": 0, "max_iter": 10**5}, TARGET),
]
every_case = pytest.mark.parametrize(("kind", "parameters", "y"), KERNEL_CASES + LINEAR_CASES)
every_layout = pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])


def assert_same_answers(model, other, queries):
    if is_classifier(model):
        assert_array_equal(other.predict(queries), model.predict(queries))
    else:
        assert_allclose(other.predict(queries), model.predict(queries), atol=1e-9)
    # LIBSVM stops its coupling of probabilities early.
    for method, atol in (
        ("decision_function", 1e-9),
        ("score_samples", 1e-9),
        ("predict_proba", 6e-3),
    ):
        assert hasattr(other, method) == hasattr(model, method)
        if hasattr(model, method):
            assert_allclose(
                getattr(other, method)(queries), getattr(model, method)(queries), atol=atol
            )


@every_case
@every_layout
def test_scikit_learn_gives_our_answers(kind, parameters, y, layout):
    model = getattr(svmfast, kind)(**parameters).fit(layout(X), y)
    other = to_sklearn(model)
    assert type(other) is getattr(svm, kind)
    assert b"svmfast" not in pickle.dumps(other)
    assert_same_answers(model, other, layout(QUERIES))
    assert_same_answers(model, from_sklearn(other), layout(QUERIES))
    if parameters.get("kernel") == "linear":
        assert abs(other.coef_ - model.coef_).max() < 1e-9
    assert clone(other).fit(X, y).get_params().items() >= parameters.items()


@every_case
@every_layout
def test_we_give_scikit_learns_answers(tmp_path, kind, parameters, y, layout):
    model = getattr(svm, kind)(**parameters).fit(layout(X), y)
    other = from_sklearn(model)
    assert type(other) is getattr(svmfast, kind)
    svmfast.save(other, tmp_path / "model")
    assert_same_answers(model, svmfast.load(tmp_path / "model"), layout(QUERIES))
    assert other.set_params(warm_start=True).fit(X, y).fit_status_ == 0


@pytest.mark.parametrize(("library", "convert"), [(svmfast, to_sklearn), (svm, from_sklearn)])
class TestBothWays:
    @pytest.mark.parametrize(("kind", "y"), [("SVC", FOUR), ("SVR", TARGET)])
    def test_given_kernels(self, library, convert, kind, y):
        model = getattr(library, kind)(kernel=rbf_kernel).fit(X, y)
        assert_same_answers(model, convert(model), QUERIES)
        model = getattr(library, kind)(kernel="precomputed").fit(rbf_kernel(X), y)
        assert_same_answers(model, convert(model), rbf_kernel(QUERIES, X))

    def test_feature_names_are_kept(self, library, convert):
        frame = pd.DataFrame(X, columns=list("abcd"))
        with pytest.raises(ValueError, match="feature names"):
            convert(library.SVC().fit(frame, TWO)).predict(frame[list("dcba")])

    @pytest.mark.parametrize(
        "wrap",
        [
            lambda model: make_pipeline(StandardScaler(), model),
            lambda model: GridSearchCV(make_pipeline(model), {"svc__C": [1, 9]}, cv=2),
            lambda model: CalibratedClassifierCV(model, cv=2),
            lambda model: BaggingClassifier(model, 2, random_state=0),
            lambda model: VotingClassifier([("only", model)]),
            OneVsRestClassifier,
        ],
    )
    def test_models_inside_others(self, library, convert, wrap):
        model = wrap(library.SVC()).fit(X, FOUR)
        other = convert(model)
        assert_same_answers(model, other, QUERIES)
        old_home = library.SVC.__module__.encode()
        assert old_home in pickle.dumps(model)
        assert old_home not in pickle.dumps(other)

    def test_the_copy_shares_no_array(self, library, convert):
        model = library.SVR().fit(X, TARGET)
        assert not np.shares_memory(convert(model).support_vectors_, model.support_vectors_)

    def test_unfitted_stays_unfitted(self, library, convert):
        other = convert(library.SVC(C=7))
        assert other.C == 7
        with pytest.raises(NotFittedError):
            other.predict(X)

    def test_what_is_no_model_is_refused(self, library, convert):
        with pytest.raises(TypeError, match="Expected an estimator"):
            convert("model.pkl")
        with pytest.raises(ValueError, match="refit=True"):
            convert(GridSearchCV(library.SVC(), {"C": [1]}, refit=False).fit(X, TWO))


def test_a_class_without_weight():
    model = svmfast.SVC().fit(X, FOUR, FOUR != 7)
    assert_same_answers(model, to_sklearn(model), QUERIES)
    with pytest.raises(ValueError, match="zero weight"):
        from_sklearn(svm.SVC().fit(X, FOUR, 1.0 * (FOUR != 7)))


def test_requests_travel_both_ways():
    with config_context(enable_metadata_routing=True):
        model = (
            svmfast.SVC().set_fit_request(sample_weight="w").set_score_request(sample_weight=False)
        )
    theirs = to_sklearn(model.fit(X, TWO))
    assert b"svmfast" not in pickle.dumps(theirs)
    for other in (theirs, from_sklearn(theirs)):
        routing = other.get_metadata_routing()
        assert routing.fit.requests == {"sample_weight": "w"}
        assert routing.score.requests == {"sample_weight": False}


@pytest.mark.parametrize(("convert", "library"), [(to_sklearn, "scikit-learn"), (to_onnx, "ONNX")])
def test_a_kernel_or_several_outputs_that_they_lack_are_refused(convert, library):
    pytest.importorskip("skl2onnx")
    model = svmfast.SVR().fit(X, TARGET)
    model.n_outputs_ = 2
    with pytest.raises(ValueError, match=f"SVR has 2 outputs, and an SVM of {library}"):
        convert(model)
    model.n_outputs_, model._kernel_name = 1, "laplacian"
    with pytest.raises(ValueError, match=f"{library} has no 'laplacian' kernel"):
        convert(make_pipeline(model))


def test_what_scikit_learn_lacks_is_named():
    with pytest.raises(ValueError, match="no 'chi2' kernel"):
        to_sklearn(svmfast.SVC(kernel="chi2"))
    with pytest.raises(TypeError, match="KernelMeanClassifier has no counterpart"):
        to_sklearn(svmfast.KernelMeanClassifier().fit(X, TWO))
    with pytest.warns(UserWarning, match="no probabilities"):
        to_sklearn(svmfast.LinearSVC(probability=True).fit(X, TWO))


def test_to_sklearn_warns_of_an_unfitted_linear_models_probability():
    with pytest.warns(UserWarning, match="no probabilities"):
        to_sklearn(svmfast.LinearSVC(probability=True))


@pytest.mark.parametrize("is_fitted", [False, True])
def test_to_sklearn_raises_once_scikit_learn_removes_probability(monkeypatch, is_fitted):
    names = [name for name in svm.SVC._get_param_names() if name != "probability"]
    monkeypatch.setattr(svm.SVC, "_get_param_names", classmethod(lambda cls: names))
    model = svmfast.SVC(probability=True)
    if is_fitted:
        model.fit(X, TWO)
    with pytest.raises(ValueError, match=r"no parameter 'probability'.*CalibratedClassifierCV"):
        to_sklearn(make_pipeline(model))
    assert type(to_sklearn(model.set_params(probability=False))) is svm.SVC


def run_onnx(model, *sample):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("skl2onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    content = to_onnx(model, *sample).SerializeToString()
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return session.run(None, {"X": QUERIES.astype(np.float32)})


def assert_onnx_agrees(model, *sample):
    first, *second = run_onnx(model, *sample)
    if not second:
        assert_allclose(first.ravel(), model.predict(QUERIES), atol=1e-4)
        return
    assert_array_equal(first.ravel(), model.predict(QUERIES))
    if hasattr(model, "predict_proba"):
        assert_allclose(second[0], model.predict_proba(QUERIES), atol=1e-5)
    else:
        expected = model.decision_function(QUERIES)
        assert_allclose(second[0] if expected.ndim == 2 else second[0][:, -1], expected, atol=1e-3)


@every_case
@every_layout
def test_onnxruntime_gives_our_answers(kind, parameters, y, layout):
    assert_onnx_agrees(getattr(svmfast, kind)(**parameters).fit(layout(X), y))


@pytest.mark.parametrize(("kind", "parameters", "y"), KERNEL_CASES[2:7] + LINEAR_CASES[:1])
def test_onnx_of_a_search_over_a_pipeline(kind, parameters, y):
    pipeline = make_pipeline(StandardScaler(), getattr(svmfast, kind)(**parameters))
    search = GridSearchCV(pipeline, {"standardscaler__with_std": [True, False]}, cv=2)
    assert_onnx_agrees(search.fit(X, y), X[:1].astype(np.float32))


@every_layout
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("kind", "y"), [("SVCCV", FOUR), ("SVRCV", TARGET)])
def test_our_searches_keep_their_scaling(kind, y, standardize, layout):
    search = getattr(svmfast, kind)(Cs=[3], gammas=2, cv=2, standardize=standardize)
    search.fit(layout(X * [1, 2, 3, 4] + (X != 0)), y)
    assert_same_answers(search, to_sklearn(search), layout(QUERIES))
    assert_onnx_agrees(search)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("standardize", [False, True])
def test_our_searches_keep_their_feature_names(standardize):
    frame = pd.DataFrame(X, columns=list("abcd"))
    search = svmfast.SVCCV(Cs=1, gammas=1, cv=2, standardize=standardize).fit(frame, TWO)
    assert_same_answers(search, to_sklearn(search), frame)


def test_onnx_of_a_calibrated_linear_model():
    assert_onnx_agrees(CalibratedClassifierCV(svmfast.LinearSVC(), cv=2).fit(X, FOUR))


@pytest.mark.parametrize("layout", [np.asarray, np.ndarray.tolist, sp.coo_matrix, pd.DataFrame])
def test_onnx_takes_one_float32_matrix_whatever_the_sample(layout):
    assert_onnx_agrees(svmfast.SVR().fit(X, TARGET), layout(X))


def test_onnx_of_nested_pipelines():
    model = make_pipeline("passthrough", make_pipeline(StandardScaler(), svmfast.LinearSVC()))
    assert_onnx_agrees(model.fit(X, FOUR))


def test_onnx_refuses_what_it_cannot_say():
    with pytest.raises(NotFittedError):
        run_onnx(svmfast.SVC())
    with pytest.raises(ValueError, match="callable kernels"):
        run_onnx(svmfast.SVC(kernel=rbf_kernel).fit(X, TWO))
    with pytest.raises(ValueError, match="break_ties must be False"):
        run_onnx(
            svmfast.SVC(decision_function_shape="ovo").fit(X, FOUR).set_params(break_ties=True)
        )
