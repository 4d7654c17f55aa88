"""The resampling functions return what scikit-learn's return around the same estimator."""

import _thread
import tracemalloc
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as expected_module
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer, matthews_corrcoef
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    StratifiedGroupKFold,
    StratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from svmfast import SVC, SVR, NuSVC, NuSVR, OneClassSVM, QuantileSVR, model_selection
from svmfast.engine.resampling import scoring as engine_scoring
from svmfast.engine.resampling import stacked_route

TOL = 1e-8


def generate_classes(row_count=48, feature_count=6, class_count=3, seed=0):
    """Return overlapping classes of unequal sizes, in columns of unequal scales."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(row_count) % (class_count + 1) % class_count)
    X = (
        rng.normal(size=(row_count, feature_count))
        + rng.normal(size=(class_count, feature_count))[y]
    )
    return X * rng.uniform(0.5, 2, feature_count), y


@contextmanager
def require_shared_work():
    """Fail if a function falls back to scikit-learn's, which would make a comparison vacuous."""
    names = "cross_val_score", "cross_val_predict", "permutation_test_score"
    replacements = {name: mock.Mock(side_effect=AssertionError(name)) for name in names}
    with mock.patch.multiple(expected_module, **replacements):
        yield


def assert_same_result(name, estimator, X, y, **options):
    expected = getattr(expected_module, name)(estimator, X, y, **options)
    with require_shared_work():
        actual = getattr(model_selection, name)(estimator, X, y, **options)
    pairs = zip(actual, expected, strict=True) if type(actual) is tuple else [(actual, expected)]
    for actual_part, expected_part in pairs:
        assert_allclose(actual_part, expected_part, atol=1e-5, strict=True)


@pytest.fixture(params=["stacked", "separate"])
def route(request, monkeypatch):
    """Take each route on a small problem, with warm starts for a trial of many folds."""
    monkeypatch.setattr(engine_scoring, "MIN_VARIABLES_FOR_WARM_START", 0)
    if request.param == "separate":
        monkeypatch.setattr(engine_scoring, "MAX_GRAM_ROWS", 0)


ESTIMATORS = {
    "default": SVC(tol=TOL),
    "numeric gamma": SVC(gamma=0.1, C=3, tol=TOL, decision_function_shape="ovo"),
    "no free variable": SVC(kernel="linear", C=1e-3, tol=TOL),
    "balanced": SVC(gamma="auto", class_weight="balanced", tol=TOL),
    "class weights": SVC(kernel="poly", coef0=1, class_weight={0: 3}, tol=TOL),
    "scaler": make_pipeline(StandardScaler(), SVC(kernel="laplacian", tol=TOL)),
    "scaler without mean": make_pipeline(StandardScaler(with_mean=False), SVC(tol=TOL)),
    "callable": SVC(kernel=rbf_kernel, tol=TOL),
    "NuSVC": NuSVC(nu=0.3, gamma=0.1, tol=TOL),
    "SVR": SVR(gamma=0.1, epsilon=0.3, tol=TOL),
    "NuSVR": make_pipeline(StandardScaler(), NuSVR(kernel="linear", tol=TOL)),
    "QuantileSVR": QuantileSVR(quantile=0.3, tol=TOL),
    "OneClassSVM": OneClassSVM(gamma=0.1, tol=TOL),
}


@pytest.mark.parametrize("cv", [KFold(4), LeaveOneOut()], ids=["4 folds", "leave-one-out"])
@pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)
def test_held_out_responses_with_weights(estimator, cv, route):
    X, y = generate_classes(36)
    name = f"{estimator.steps[-1][0]}__sample_weight" if hasattr(estimator, "steps") else None
    weights = np.random.default_rng(1).uniform(0.5, 1.5, 36) * (np.arange(36) != 5)
    method = "decision_function" if hasattr(estimator, "decision_function") else "predict"
    y = None if isinstance(estimator, OneClassSVM) else y
    params = {name or "sample_weight": weights}
    assert_same_result("cross_val_predict", estimator, X, y, cv=cv, method=method, params=params)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 1000),
    kernel=st.sampled_from(["rbf", "linear", "poly", "chi2", "tanimoto", "minmax"]),
    form=st.sampled_from([np.asarray, sp.csr_array, pd.DataFrame, lambda X: X > 1]),
    class_count=st.integers(2, 4),
)
def test_decision_values_for_any_kernel_and_input(seed, kernel, form, class_count):
    X, y = generate_classes(40, 12, class_count, seed)
    model = SVC(kernel=kernel, tol=TOL, decision_function_shape="ovo")  # votes can tie exactly
    X = form(X.clip(min=0))
    assert_same_result("cross_val_predict", model, X, y, cv=3, method="decision_function")


@pytest.mark.parametrize("estimator", ["default", "scaler", "numeric gamma"])
def test_a_held_out_row_does_not_influence_the_others(estimator, route):
    X, y = generate_classes()
    changed = X.copy()
    changed[0] = 1e4
    options = {"cv": KFold(8), "method": "decision_function"}
    before, after = (
        model_selection.cross_val_predict(ESTIMATORS[estimator], rows, y, **options)[1:6]
        for rows in (X, changed)
    )
    assert_allclose(after, before, atol=1e-5)


@pytest.mark.parametrize("subsets", [None, [[0, 1, 2]]], ids=["all", "subset"])
def test_a_linear_kernel_tolerates_a_large_offset(subsets):
    X, y = generate_classes()
    model = SVR(kernel="linear", tol=TOL)
    columns = subsets[0] if subsets else slice(None)
    expected = expected_module.cross_val_score(model, X[:, columns], y)
    with require_shared_work():
        if subsets:
            actual = model_selection.score_feature_subsets(model, X + 1e7, y, subsets)[0]
        else:
            actual = model_selection.cross_val_score(model, X + 1e7, y)
    assert_allclose(actual, expected, atol=1e-5)


BOOTSTRAP = [(np.random.default_rng(seed).integers(36, size=36), np.r_[36:48]) for seed in range(9)]


@pytest.mark.parametrize("estimator", ["balanced", "scaler", "SVR"])
@pytest.mark.parametrize(
    "cv",
    [ShuffleSplit(9, train_size=0.6, test_size=0.2, random_state=0), TimeSeriesSplit(2), BOOTSTRAP],
    ids=["unused rows", "time series", "repeated rows"],
)
def test_folds_that_are_no_partition(estimator, cv, route):
    X, y = generate_classes(class_count=2)
    scoring = "r2" if estimator == "SVR" else "accuracy"
    assert_same_result("cross_val_score", ESTIMATORS[estimator], X, y, cv=cv, scoring=scoring)


@pytest.mark.parametrize(
    ("estimator", "scoring"),
    [
        *(("default", name) for name in (None, "balanced_accuracy", "roc_auc", "f1_macro")),
        ("default", make_scorer(matthews_corrcoef)),
        *(("SVR", f"neg_{name}_error") for name in ("mean_absolute", "root_mean_squared")),
        *(("SVR", name) for name in (None, "neg_mean_squared_error", "explained_variance")),
        ("QuantileSVR", None),
        ("OneClassSVM", "accuracy"),
        ("OneClassSVM", "roc_auc"),
    ],
    ids=lambda value: str(value)[:28],
)
def test_metrics(estimator, scoring):
    X, y = generate_classes(class_count=2)
    y = np.array(["b", "a"])[y] if estimator == "default" else 2 * y - 1
    y = y + X[:, 0] if "SVR" in estimator else y
    options = {"cv": GroupKFold(3), "groups": np.arange(48) % 7, "scoring": scoring}
    assert_same_result("cross_val_score", ESTIMATORS[estimator], X, y, **options)


@pytest.mark.parametrize(
    ("cv", "has_groups"),
    [
        (3, False),
        (StratifiedKFold(3, shuffle=True, random_state=1), False),
        (RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=1), False),
        (KFold(3, shuffle=True, random_state=1), False),
        (GroupKFold(3), True),
        (StratifiedGroupKFold(2), True),
    ],
    ids=["default", "shuffled", "repeated", "unstratified", "groups", "stratified groups"],
)
@pytest.mark.parametrize("estimator", ["default", "scaler"])
def test_permutations_are_those_of_scikit_learn(estimator, cv, has_groups):
    X, y = generate_classes(41)
    groups = np.array([*"cab"])[np.arange(41) % 3] if has_groups else None
    options = {"cv": cv, "groups": groups, "n_permutations": 12, "random_state": 3}
    assert_same_result("permutation_test_score", ESTIMATORS[estimator], X, 5 - y, **options)


def test_permutations_of_a_precomputed_kernel_and_of_regression_targets():
    X, y = generate_classes()
    model = SVR(kernel="precomputed", tol=TOL)
    assert_same_result(
        "permutation_test_score", model, rbf_kernel(X), y + X[:, 0], n_permutations=5
    )


@pytest.mark.parametrize("estimator", ["default", "balanced", "scaler", "NuSVR"])
def test_feature_subsets(estimator, route):
    X, y = generate_classes()
    frame = pd.DataFrame(X, columns=[*"abcdef"])
    subsets = [[0], ["b", "f"], slice(2, 5), X[0] > 0, np.array([-1, 0, 3])]
    columns = [[0], [1, 5], slice(2, 5), X[0] > 0, [5, 0, 3]]
    model = ESTIMATORS[estimator]
    expected = [expected_module.cross_val_score(model, X[:, key], y, cv=3) for key in columns]
    with require_shared_work():
        actual = model_selection.score_feature_subsets(model, frame, y, iter(subsets), cv=3)
    assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("subset", [[], [6], [0.5], [True, False], ["g"], 3, [[0, 1]]], ids=str)
def test_a_bad_subset_is_named(subset):
    X, y = generate_classes()
    with pytest.raises(ValueError, match=r"subsets\[1\]"):
        model_selection.score_feature_subsets(SVC(), X, y, [[0], subset])


def test_leave_one_out_with_a_class_of_one_row(route):
    X, y = generate_classes()
    y[7] = 3
    assert_same_result("cross_val_predict", ESTIMATORS["balanced"], X, y, cv=LeaveOneOut())
    assert_same_result("cross_val_score", ESTIMATORS["numeric gamma"], X, y, cv=LeaveOneOut())


def test_leave_one_out_solves_only_the_folds_of_support_vectors():
    X, y = generate_classes(200, class_count=2)
    model = SVC(gamma=0.05, C=5)
    solve = stacked_route.solve_fold_problems
    with mock.patch.object(stacked_route, "solve_fold_problems", wraps=solve) as spy:
        model_selection.cross_val_score(model, X, y, cv=LeaveOneOut())
    full, *folds = (call.args[2].records for call in spy.call_args_list)
    folds = np.concatenate(folds)
    assert abs(len(folds) - len(model.fit(X, y).support_)) <= 2
    assert folds["n_iter"].mean() < 0.6 * full["n_iter"][0]


@pytest.mark.parametrize(
    "model", [SVC(), NuSVC(nu=0.9)], ids=["one class in training", "infeasible nu"]
)
def test_a_failing_fold_has_the_error_score(model):
    X = generate_classes(20)[0]
    y = np.arange(20) % 2
    cv = [(np.r_[0:16], np.r_[16:20]), (np.r_[0:16:2, 1 : 1 + 2 * hasattr(model, "nu")], [19])]
    with pytest.warns(FitFailedWarning):
        scores = model_selection.cross_val_score(model, X, y, cv=cv, error_score=-1)
    assert scores[0] >= 0
    assert scores[1] == -1


@pytest.mark.parametrize(
    ("model", "scoring"),
    [
        (LogisticRegression(), None),
        (SVC(probability=True, random_state=0), "neg_log_loss"),
        (SVC(), lambda model, X, y: len(model.support_)),
        (SVC(max_support=10, random_state=0), None),
    ],
    ids=["foreign", "probabilities", "callable", "max_support"],
)
def test_other_jobs_go_to_scikit_learn(model, scoring):
    X, y = generate_classes()
    expected = expected_module.cross_val_score(model, X, y, scoring=scoring)
    assert_array_equal(model_selection.cross_val_score(model, X, y, scoring=scoring), expected)
    actual = model_selection.score_feature_subsets(model, X, y, [range(6)], scoring=scoring)
    assert_allclose(actual, [expected])


def test_a_fold_of_constant_targets_has_the_r2_of_scikit_learn():
    X = generate_classes(60)[0]
    assert_same_result("cross_val_score", ESTIMATORS["SVR"], X, np.r_[[0.1] * 10, X[10:, 0]], cv=6)


@pytest.mark.parametrize(
    "options", [{"error_score": "x"}, {"n_jobs": 0}, {"groups": [1], "cv": LeaveOneOut()}]
)
def test_an_invalid_argument_is_refused(options):
    with pytest.raises(ValueError, match=r"error_score|n_jobs|inconsistent numbers"):
        model_selection.cross_val_score(SVC(), *generate_classes(), **options)


def test_routed_metadata_reaches_the_splitter():
    X, y = generate_classes()
    options = {"cv": GroupKFold(3), "params": {"groups": np.arange(48) % 5}}
    with sklearn.config_context(enable_metadata_routing=True):
        expected = expected_module.cross_val_score(SVC(), X, y, **options)
        assert_array_equal(model_selection.cross_val_score(SVC(), X, y, **options), expected)


def test_results_do_not_depend_on_the_threads_and_the_estimator_is_unchanged():
    X, y = generate_classes(150)
    model = SVC()
    options = {"cv": LeaveOneOut(), "method": "decision_function"}
    results = [model_selection.cross_val_predict(model, X, y, n_jobs=n, **options) for n in (1, 2)]
    assert_array_equal(*results)
    assert vars(model) == vars(SVC())


def test_memory_does_not_grow_with_the_permutations():
    X, y = generate_classes(200, class_count=2)
    peaks = []
    for count in 100, 1000:
        tracemalloc.start()
        model_selection.permutation_test_score(SVC(), X, y, n_permutations=count, n_jobs=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_a_long_run_shows_progress_and_obeys_an_interrupt(capsys):
    X, y = generate_classes()

    def generate_subsets():
        for index in range(10**9):
            if index == 2000:
                _thread.interrupt_main()
            yield [index % 6]

    with pytest.raises(KeyboardInterrupt):
        model_selection.score_feature_subsets(SVC(), X, y, generate_subsets(), verbose=1)
    assert "folds" in capsys.readouterr().err
