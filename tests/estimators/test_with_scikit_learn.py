"""The estimators as scikit-learn's tools and users see them."""

import pickle

import joblib
import numpy as np
import pytest
import sklearn
from certify import as_array
from numpy.testing import assert_allclose, assert_array_equal
from problems import KINDS, assert_identical, make, problem, scores
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from threadpoolctl import threadpool_limits

import svmfast
from svmfast import SVC, NuSVC
from svmfast.engine.runtime import resources

WEIGHT_CHECKS = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]


def expected_failures(estimator):
    return dict.fromkeys(WEIGHT_CHECKS, "gamma='scale' is unweighted")


@estimator_checks.parametrize_with_checks(
    [getattr(svmfast, kind)() for kind in KINDS], expected_failed_checks=expected_failures
)
def test_passes_the_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", WEIGHT_CHECKS)
@pytest.mark.parametrize("kind", KINDS)
def test_passes_the_weight_checks_with_a_fixed_gamma(kind, name):
    estimator = getattr(svmfast, kind)(gamma=0.5)
    if kind == "NuSVC":
        estimator.nu = 0.2  # the check's classes are too uneven for the default
    getattr(estimator_checks, name)(kind, estimator)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize(
    ("kind", "n_classes"), [*((kind, 2) for kind in KINDS), ("SVC", 4), ("NuSVC", 3)]
)
def test_attributes_and_signs_are_scikit_learns(kind, n_classes, kernel, layout):
    X, y = problem(kind, (40, 50, 0.5), n_classes=n_classes)
    X = layout(X)
    ours, theirs = (make(kind, lib, kernel=kernel, tol=1e-8).fit(X, y) for lib in (svmfast, svm))
    names = "support_ n_support_ support_vectors_ dual_coef_ intercept_ coef_ classes_ offset_"
    for name in [*names.split(), "class_weight_", "shape_fit_", "n_features_in_", "fit_status_"]:
        if name == "class_weight_" and not kind.endswith("SVC"):
            continue
        if name == "n_support_" and not kind.endswith("SVC"):  # wrong in their sparse fits
            assert ours.n_support_.tolist() == [len(theirs.support_)]
            continue
        assert hasattr(ours, name) == hasattr(theirs, name), name
        if hasattr(ours, name):
            mine, expected = getattr(ours, name), getattr(theirs, name)
            assert sparse.issparse(mine) == sparse.issparse(expected), name
            assert np.shape(mine) == np.shape(expected), name
            assert_allclose(as_array(mine), as_array(expected), atol=1e-4, err_msg=name)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    assert_allclose(scores(ours, X), scores(theirs, X), atol=1e-4)


@pytest.mark.parametrize("break_ties", [False, True])
def test_votes_ties_and_balancing_are_scikit_learns(break_ties):
    X, y = problem("SVC", (90, 2, 1), n_classes=6)
    queries, labels = problem("SVC", (500, 2, 1), seed=1)[0], np.array([*"zzbcda"])[y]
    parameters = {"tol": 1e-8, "C": 5, "break_ties": break_ties, "class_weight": "balanced"}
    ours, theirs = (lib.SVC(**parameters).fit(X, labels) for lib in (svmfast, svm))
    assert_allclose(ours.decision_function(queries), theirs.decision_function(queries), atol=1e-4)
    assert_array_equal(ours.predict(queries), theirs.predict(queries))


@pytest.mark.parametrize("kind", KINDS)
def test_defaults_are_scikit_learns(kind):
    ours, theirs = (getattr(lib, kind)().get_params() for lib in (svmfast, svm))
    assert {name for name in theirs if ours[name] != theirs[name]} <= {"cache_size", "probability"}


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("classifier", [SVC, NuSVC])
def test_probabilities_are_calibrated_and_repeatable(classifier, n_classes):
    X, y = problem("SVC", (1400, 2, 1), n_classes=n_classes)
    train, test = (X[:700], y[:700]), (X[700:], y[700:])
    model = classifier(probability=True, random_state=0, n_jobs=1).fit(*train)
    chances = model.predict_proba(test[0])
    assert_allclose(chances.sum(axis=1), 1)
    assert_allclose(np.exp(model.predict_log_proba(test[0])), chances)
    rival = CalibratedClassifierCV(classifier(), ensemble=False).fit(*train)
    assert log_loss(test[1], chances) < 1.1 * log_loss(test[1], rival.predict_proba(test[0]))
    assert_identical(model, clone(model).set_params(n_jobs=2).fit(*train))
    assert (model.probA_ != clone(model).set_params(random_state=1).fit(*train).probA_).any()
    assert_array_equal(model.dual_coef_, classifier().fit(*train).dual_coef_)


@pytest.mark.parametrize("size", [1, 3])
def test_probabilities_cope_with_a_tiny_class(size):
    X, y = problem("SVC")
    y[:size] = 2
    chances = SVC(probability=True, random_state=0).fit(X, y).predict_proba(X)
    assert chances.shape == (len(X), 3)
    assert (chances > 0).all()


def test_probabilities_honour_weights():
    X, y = problem("SVC", (200, 2, 1))
    model, kept = SVC(probability=True, random_state=0, gamma=1), np.arange(200) % 3 > 0
    without = model.fit(X[kept], y[kept]).predict_proba(X)
    assert_allclose(model.fit(X, y, kept).predict_proba(X), without, atol=1e-3)
    assert (
        model.fit(X, y, kept * (1 + 9 * y)).predict_proba(X)[:, 1].mean()
        > without[:, 1].mean() + 0.05
    )


def test_probabilities_from_weights_too_small_to_matter_are_even():
    X, y = problem("SVC")
    assert_allclose(SVC(probability=True).fit(X, y, 1e-200).predict_proba(X), 0.5)


@pytest.mark.parametrize("off", [False, "deprecated"])
def test_probabilities_are_absent_unless_asked_for(off):
    model = SVC(probability=off).fit(*problem("SVC"))
    assert not hasattr(model, "predict_proba")
    assert model.probA_.size == model.probB_.size == 0


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_data_frames_bring_names_and_string_labels(library):
    frames = pytest.importorskip(library)
    X, y = problem("SVC")
    frame, labels = frames.DataFrame(dict(zip("abc", X.T, strict=True))), np.array(["no", "yes"])[y]
    model = SVC().fit(frame, frames.Series(labels.tolist()))
    assert_array_equal(model.predict(frame), SVC().fit(X, labels).predict(X))
    if not hasattr(StandardScaler().fit(frame), "feature_names_in_"):
        pytest.skip(f"this scikit-learn cannot read the column names of this {library}")
    assert model.feature_names_in_.tolist() == [*"abc"]
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[[*"cba"]])
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_meta_estimators_give_what_they_give_with_scikit_learns():
    X, y = problem("SVC", (90, 3, 1), n_classes=3)

    def results(svc):
        search = GridSearchCV(make_pipeline(StandardScaler(), svc), {"svc__C": [0.3, 9]}, n_jobs=2)
        with joblib.parallel_config("threading"):
            yield search.fit(X, y).cv_results_["mean_test_score"]
        yield CalibratedClassifierCV(svc).fit(X, y).predict_proba(X)
        yield BaggingClassifier(svc, 3, random_state=0).fit(X, y).predict(X)
        yield cross_val_score(svc.set_params(kernel="precomputed"), X @ X.T, y)

    for ours, theirs in zip(results(SVC(tol=1e-8)), results(svm.SVC(tol=1e-8)), strict=True):
        assert_allclose(ours, theirs, atol=1e-3)


def test_weights_are_routed():
    X, y = problem("SVC")
    weights = np.linspace(0, 3, len(X))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(SVC().set_fit_request(sample_weight=True))
        routed = clone(pipeline).fit(X, y, sample_weight=weights)[-1]
    assert_identical(routed, SVC().fit(X, y, weights))


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_parallel_searches_do_not_oversubscribe(backend):
    def threads_used(model, X, y):
        return resources.resolve_thread_count(model.n_jobs)

    search = GridSearchCV(SVC(), {"C": [1]}, scoring=threads_used, cv=2, n_jobs=2, refit=False)
    with joblib.parallel_config(backend):
        assert search.fit(*problem("SVC")).best_score_ <= max(
            1, resources.count_usable_cores() // 2
        )


def test_threadpoolctl_limits_the_default_but_not_an_explicit_n_jobs():
    with threadpool_limits(1):
        assert resources.resolve_thread_count(None) == 1
        assert resources.resolve_thread_count(-1) == resources.count_usable_cores()


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", KINDS)
def test_pickles_and_memory_maps_score_alike(kind, layout, kernel, tmp_path):
    X, y = problem(kind, (50, 120, 0.05), n_classes=3)
    X = layout(X)
    model = make(kind, kernel=kernel).fit(X, y)
    expected = scores(model, X)
    assert b"svmfast._core" not in pickle.dumps(model)
    joblib.dump((model, X), tmp_path / "model")
    for copy, data in [
        pickle.loads(pickle.dumps((model, X))),
        joblib.load(tmp_path / "model", "r"),
    ]:
        assert_array_equal(scores(copy, data), expected)
        assert_allclose(
            scores(copy.set_params(warm_start=True).fit(data, y), X), expected, atol=1e-2
        )


def test_a_pickle_of_another_format_is_refused():
    with pytest.raises(ValueError, match="format 99"):
        SVC().__setstate__(SVC().__getstate__() | {"_format": 99})


def test_class_weights_that_make_nu_infeasible_still_favour_the_heavier_class():
    X, y = make_classification(200, class_sep=0.5, flip_y=0, random_state=0)
    shares = [
        NuSVC(class_weight={1: weight}).fit(X, y).predict(X).mean() for weight in (1, 2, 4, 100)
    ]
    assert shares == sorted(shares)
    assert shares[-1] > 0.9
