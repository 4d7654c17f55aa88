"""The interface of LinearSVC and LinearSVR, and control over a running fit."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from svmfast import LinearSVC, LinearSVR, OnlineSVC, l1_min_c
from svmfast._core.runtime.monitor import Monitor
from svmfast.engine.linear import train
from svmfast.engine.linear.problem import Data, LinearOptions

SOLVERS = {
    "newton": (10, {"loss": "hinge"}),
    "descent": (2100, {"C": 0.01}),
    "lasso": (10, {"penalty": "l1"}),
    "joint": (10, {"multi_class": "crammer_singer"}),
}
every_solver = pytest.mark.parametrize(("n_features", "params"), SOLVERS.values(), ids=SOLVERS)


def problem(n_rows=100, n_features=10, n_classes=3):
    return make_classification(
        n_rows, n_features, n_informative=5, n_classes=n_classes, random_state=0
    )


def expected_failures(estimator):
    if not isinstance(estimator, OnlineSVC):
        return {}
    reason = "One long stochastic step is not several short ones."
    return {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}


@parametrize_with_checks(
    [LinearSVC(), LinearSVR(), OnlineSVC()], expected_failed_checks=expected_failures
)
def test_scikit_learns_conventions_hold(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_features", [100, 2100])
def test_results_do_not_depend_on_n_jobs(n_features):
    X, y = problem(520, n_features)
    one, two = (LinearSVC(C=0.001, n_jobs=n, random_state=3).fit(X, y) for n in (1, 2))
    assert_array_equal(one.coef_, two.coef_)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("n_features", "model"),
    [(10, LinearSVR()), (40, LinearSVC("l1")), (12, LinearSVC(multi_class="crammer_singer"))],
)
def test_threads_that_share_one_problem_change_no_bit(n_features, model, storage):
    X, y = problem(25_000, n_features, n_classes=2 + (n_features == 12))
    one, two = (model.set_params(n_jobs=n).fit(storage(X), y).coef_ for n in (1, 2))
    assert_array_equal(one, two)


def test_a_path_on_one_fold_gives_the_fits_to_its_rows():
    (X, y), Cs, kept = problem(120), [0.01, 0.1, 1], np.arange(120) % 4 > 0

    def pose(costs):
        return train.classification(y, costs, np.ones(3), False, False)

    settings = LinearOptions(1e-10, 1000, 0, Monitor())
    for C, fit in zip(Cs, train.train_path(Data(X, 1.0), pose, kept, Cs, settings), strict=True):
        alone = LinearSVC(C=C, loss="hinge", tol=1e-10).fit(X[kept], y[kept])
        assert_allclose(fit.weights[:, :-1], alone.coef_, atol=1e-4)


def test_after_the_time_limit_no_problem_is_begun(monkeypatch):
    begun, solve = [], train.solve
    monkeypatch.setattr(train, "solve", lambda *given: begun.append(1) or solve(*given))
    X, y = np.random.default_rng(0).normal(size=(900, 4)), np.arange(900) % 300
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = LinearSVC(max_time=1e-9, probability=True).fit(X, y)
    assert (len(begun), model.fit_status_) == (1, 2)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("form", [np.array, list])
def test_assigned_and_edited_coefficients_take_effect(form):
    model = LinearSVC()
    model.coef_, model.intercept_, model.classes_ = form([[1, -1]]), form([0]), form(["a", "b"])
    assert model.predict([[0, 1], [1, 0]]).tolist() == ["a", "b"]
    model.coef_[0][1], model.intercept_[0] = 5, -3
    assert model.decision_function(np.eye(2)).tolist() == [-2, 2]
    with pytest.raises(ValueError, match="expecting 2 features"):
        model.predict(np.eye(3))


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="new in 1.9")
def test_sparsify_follows_the_sparse_interface():
    model = LinearSVC().fit(*problem())
    for interface, kind in (("sparray", sp.csr_array), ("spmatrix", sp.csr_matrix)):
        with sklearn.config_context(sparse_interface=interface):
            assert type(model.sparsify().coef_) is kind


def test_random_state_orders_coordinate_descent():
    X, y = problem(60, 2100)
    first, again, other = (LinearSVC(random_state=seed).fit(X, y).coef_ for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@every_solver
def test_a_warm_start_resumes_and_follows_a_change_of_problem(n_features, params):
    X, y = problem(100, n_features)
    model = LinearSVC(warm_start=True, tol=1e-9, **params).fit(X, y)
    assert model.set_params(tol=1e-4).fit(X, y).n_iter_ == 0
    for rows, labels in ((X, np.roll(y, 1)), (X[:50], y[:50]), (X[:, 1:], y % 2)):
        model.set_params(C=model.C / 2, tol=1e-10).fit(rows, labels)
        cold = LinearSVC(**{**model.get_params(), "warm_start": False}).fit(rows, labels)
        assert_allclose(model.decision_function(rows), cold.decision_function(rows), atol=1e-3)


@every_solver
@pytest.mark.parametrize(
    ("limit", "status", "message"),
    [({"max_iter": 1}, 1, "all of max_iter"), ({"max_time": 1e-9}, 2, "max_time")],
)
def test_a_limit_ends_the_fit_with_a_warning(n_features, params, limit, status, message):
    with pytest.warns(ConvergenceWarning, match=message):
        model = LinearSVC(**params, **limit).fit(*problem(100, n_features))
    assert model.fit_status_ == status
    assert model.duality_gap_ > model.tol


@every_solver
def test_a_callback_can_stop_or_interrupt_the_fit(n_features, params):
    X, y = problem(100, n_features)
    model = LinearSVC(callback=lambda progress: progress.n_iter >= 1, n_jobs=1, **params)
    with pytest.warns(ConvergenceWarning, match="callback"):
        model.fit(X, y)
    assert (model.fit_status_, model.n_iter_) == (3, 1)

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), pytest.MonkeyPatch.context() as patch:
        patch.setattr(train, "MIN_THREADED_VALUES", 0)
        LinearSVC(callback=interrupt, n_jobs=2, **params).fit(X, y)


@pytest.mark.parametrize("estimator", [LinearSVC, LinearSVR, OnlineSVC])
@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_failed_fit_leaves_the_estimator_as_it_was(estimator, is_fitted):
    X, y = problem(30)
    model = estimator().fit(X, y) if is_fitted else estimator()
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="overflows"):
        model.fit(X[:, :3] * 1e200, y)
    assert pickle.dumps(model) == before


def test_a_tolerance_beyond_float64_ends_with_advice():
    X, y = problem(300, n_classes=2)
    with pytest.warns(ConvergenceWarning, match="Scale the data"):
        model = LinearSVC("l1", C=1e9).fit(X * 1e9, y)
    assert model.fit_status_ == 4


@every_solver
def test_values_that_overflow_are_refused(n_features, params):
    X, y = problem(30, n_features)
    with pytest.raises(ValueError, match="overflows"):
        LinearSVC(**params).fit(X * 1e200, y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LinearSVC("l1", "hinge"), "Unsupported set.*has no solver"),
        (LinearSVC("l1", dual=True), "needs dual=False"),
        (LinearSVC(loss="hinge", dual=False), "needs dual=True"),
        (LinearSVR(dual=False), "needs dual=True"),
        (LinearSVC(C=np.inf), "'C' parameter"),
        (LinearSVC(intercept_scaling=0), "'intercept_scaling' parameter"),
        (LinearSVR(loss="hinge"), "'loss' parameter"),
        (LinearSVR(epsilon=-1), "'epsilon' parameter"),
    ],
)
def test_bad_parameters_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*problem())


def test_l1_min_c_names_what_is_wrong():
    with pytest.raises(ValueError, match="'loss' parameter of l1_min_c"):
        l1_min_c([[0], [1]], [0, 1], loss="hinge")
    with pytest.raises(ValueError, match="Ill-posed"):
        l1_min_c([[0], [0]], [0, 1])


@pytest.mark.parametrize("n_rows", [1, 700])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_matrix, sp.csr_array])
def test_scores_are_float64_products_for_every_storage(storage, n_rows):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(700, 200)) * (rng.random((700, 200)) < 0.05)).astype(np.float32)
    y, queries = np.arange(700) % 3, storage(X[:n_rows])
    classifier, regressor = LinearSVC().fit(X, y), LinearSVR().fit(X, y)
    wide = X[:n_rows].astype(float)
    assert_allclose(regressor.predict(queries), wide @ regressor.coef_ + regressor.intercept_)
    expected = wide @ classifier.coef_.T + classifier.intercept_
    assert_allclose(classifier.decision_function(queries), expected)
    assert_allclose(classifier.sparsify().decision_function(queries), expected)
    assert_allclose(classifier.densify().decision_function(queries), expected)


def peak_bytes(step):
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def create_sparsified_model(n_features, density):
    rng = np.random.default_rng(0)
    model = LinearSVC().fit(*problem())
    coef = rng.normal(size=(3, n_features)) * (rng.random((3, n_features)) < density)
    coef[1] = 0
    model.coef_, model.n_features_in_ = coef, n_features
    return model.sparsify()


@pytest.mark.parametrize("density", [0, 0.001, 0.5])
@pytest.mark.parametrize("n_rows", [1, 3, 60])
@pytest.mark.parametrize("storage", [sp.csr_array, sp.csr_matrix, sp.csr_array.toarray])
def test_sparsified_scores_equal_the_dense_product(storage, n_rows, density):
    model = create_sparsified_model(20_000, density)
    queries = sp.random_array((n_rows, 20_000), density=0.002, format="lil", rng=0)
    queries[0, [0, -1]] = 1
    queries[1:2] = 0
    expected = queries.toarray() @ model.coef_.toarray().T + model.intercept_
    assert_allclose(model.decision_function(storage(queries.tocsr())), expected)
    assert_allclose(model.decision_function(sp.csr_array((1, 20_000)))[0], model.intercept_)


def test_sparsified_scores_copy_neither_the_coefficients_nor_dense_rows():
    model = create_sparsified_model(200_000, 0.5)
    row = sp.random_array((1, 200_000), density=2e-4, format="csr", rng=0)
    assert peak_bytes(lambda: model.predict(row)) < model.coef_.data.nbytes / 20
    rows = np.ones((20, 200_000))
    assert peak_bytes(lambda: model.predict(rows)) < rows.nbytes / 10


@pytest.mark.parametrize("estimator", [LinearSVC, LinearSVR, OnlineSVC])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8, bool])
def test_narrow_types_are_read_in_place(estimator, dtype):
    rng = np.random.default_rng(0)
    X = rng.integers(-2, 2, (8000, 100)).astype(dtype)
    y = X[:, 0] + rng.normal(size=len(X)) > 0.5
    wide, model = estimator(n_jobs=1).fit(X.astype(float), y), estimator(n_jobs=1)
    assert peak_bytes(lambda: model.fit(X, y).predict(X)) < 3 * X.size
    assert_allclose(model.coef_, wide.coef_, atol=1e-10)
    assert_allclose(model.predict(X), wide.predict(X.astype(float)), atol=1e-9)


def test_epochs_take_no_memory_each():
    X, y = problem(5000)
    # Only the longer fit would start a thread, which without the GIL takes up to 1 MB.
    few, many = (peak_bytes(lambda n=n: OnlineSVC(max_iter=n, n_jobs=1).fit(X, y)) for n in (2, 50))
    assert many < 1.2 * few


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("per_class", [1, 2])
def test_probabilities_from_one_or_two_rows_a_class_are_not_inverted(per_class, n_classes):
    y = np.arange(n_classes * per_class) % n_classes
    X = 5 * np.eye(n_classes)[y] + np.random.default_rng(0).normal(0, 0.2, (len(y), n_classes))
    assert_array_equal(LinearSVC(probability=True).fit(X, y).predict_proba(X).argmax(axis=1), y)


def test_class_weights_leave_probabilities_calibrated():
    rng = np.random.default_rng(0)
    y = rng.random(3000) < 0.05
    X = rng.normal(size=(3000, 3)) + y[:, None]
    model = LinearSVC(class_weight="balanced", probability=True).fit(X, y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.005)


def test_a_fold_that_is_cut_short_shows_in_the_status():
    model = LinearSVC(probability=True, callback=lambda progress: progress.problems_done >= 2)
    with pytest.warns(ConvergenceWarning, match="callback"):
        model.fit(*problem(n_classes=2))
    assert model.fit_status_ == 3
    assert model.duality_gap_ <= model.tol


def test_probabilities_match_the_true_ones():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 2))
    truth = 1 / (1 + np.exp(-2 * X[:, 0] - 0.5))
    y = rng.random(len(X)) < truth
    model = LinearSVC(probability=True).fit(X, y)
    assert np.abs(model.predict_proba(X)[:, 1] - truth).max() < 0.05
    assert_array_equal(model.coef_, LinearSVC().fit(X, y).coef_)


@pytest.mark.parametrize("multi_class", ["ovr", "crammer_singer"])
def test_probabilities_of_many_classes_sum_to_one_even_far_away(multi_class):
    X, y = problem(300)
    model = LinearSVC(probability=True, multi_class=multi_class).fit(X, y)
    assert_allclose(model.predict_proba(X * 1e6).sum(axis=1), 1)
    assert np.mean(model.predict_proba(X).argmax(axis=1) == model.predict(X)) > 0.9


def test_probabilities_come_from_held_out_scores():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 400)), np.arange(200) % 2
    model = LinearSVC(probability=True).fit(X, y)
    assert model.score(X, y) == 1
    assert model.predict_proba(X).max() < 0.8


def test_probabilities_need_to_be_asked_for_before_the_fit():
    X, y = problem()
    model = LinearSVC().fit(X, y)
    assert not hasattr(model, "predict_proba")
    with pytest.raises(NotFittedError, match="probability=False"):
        model.set_params(probability=True).predict_proba(X)
