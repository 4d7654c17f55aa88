import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_identical, make, problem, scores
from sklearn.base import clone
from sklearn.datasets import make_blobs, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

import svmfast
from svmfast import SVC, SVCCV, SVR, SVRCV
from svmfast.engine.budget import train
from svmfast.engine.budget.exact import is_exact_model_promising
from svmfast.engine.options import Budget


@pytest.mark.parametrize("kind", ["SVC", "SVR"])
def test_a_fit_is_restricted_only_if_the_exact_model_exceeds_the_limit(kind):
    X, y = problem(kind)
    exact = make(kind).fit(X, y)
    model = make(kind, max_support=len(exact.support_) - 1).fit(X, y)
    assert model.is_restricted_
    assert np.isnan(model.kkt_gap_).all()
    model.set_params(max_support=len(exact.support_)).fit(X, y)
    assert not model.is_restricted_
    assert not hasattr(model, "duality_gap_")
    assert_identical(model, exact)


@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
def test_a_small_exact_model_of_many_rows_is_returned_with_its_probabilities(kernel):
    X, y = make_blobs(2500, centers=[[0, 0], [7, 0], [0, 7]], random_state=0)
    X = X if kernel == "rbf" else X @ X.T
    exact = SVC(C=10, kernel=kernel, probability=True, random_state=0).fit(X, y)
    limited = clone(exact).set_params(max_support=60, max_iter=3).fit(X, y)
    assert_identical(limited, exact)


def test_noisy_rows_are_not_fitted_exactly_beyond_the_first_sample():
    sample_sizes = []

    def count_support(rows):
        sample_sizes.append(len(rows))
        return len(rows) // 2

    groups = [np.arange(label, 10_000, 2) for label in range(2)]
    assert not is_exact_model_promising(count_support, groups, Budget(100, seed=0))
    assert sample_sizes == [400]


def test_a_rare_class_is_calibrated_on_held_out_rows():
    def draw(multiple, seed):
        y = np.repeat([0, 1], [4000 * multiple, 16 * multiple])
        return np.random.default_rng(seed).normal(size=(len(y), 25)) + 0.2 * y[:, None], y

    test_X, test_y = draw(5, seed=1)
    model = SVC(max_support=35, probability=True, random_state=0).fit(*draw(1, seed=0))
    assert model.is_restricted_
    constant_loss = log_loss(test_y, np.full(len(test_y), test_y.mean()))
    assert log_loss(test_y, model.predict_proba(test_X)) < 1.1 * constant_loss


@pytest.mark.parametrize("size", [0, -3, 2.5, 10.0, "10", True])
@pytest.mark.parametrize("kind", [SVC, SVR, SVCCV, SVRCV])
def test_a_budget_is_a_positive_integer(kind, size):
    with pytest.raises(ValueError, match="'max_support' parameter .* a positive int"):
        kind(max_support=size).fit(*problem("SVC"))


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"max_support": 3}, "too small for 4 classes"),
        ({"max_support": 9, "C": np.inf}, "finite C"),
        ({"max_support": 9, "kernel": "sigmoid", "gamma": 5}, "positive semi-definite"),
    ],
)
def test_what_cannot_be_fitted_is_refused(parameters, cause):
    with pytest.raises(ValueError, match=cause):
        SVC(**parameters).fit(*problem("SVC", n_classes=4))


def test_each_class_gets_a_support_vector_from_the_least_budget():
    X, y = problem("SVC", (900, 3, 1), n_classes=6)
    y[y == 5], y[0] = 4, 5
    assert_array_equal(SVC(max_support=6).fit(X, y).n_support_, [1] * 6)


@pytest.mark.parametrize(("n", "n_classes"), [(500, 2), (500, 4), (4000, 3)])
def test_probabilities_are_nearly_as_good_as_the_exact_models(n, n_classes, monkeypatch):
    monkeypatch.setattr(train, "SAMPLE_RANGE", (1500, 1500))
    monkeypatch.setattr(train, "SAMPLE_ROWS", (10, 30))
    X, y = problem("SVC", (n + 1000, 2, 1), n_classes=n_classes)
    exact, restricted = (
        log_loss(y[n:], model.fit(X[:n], y[:n]).predict_proba(X[n:]))
        for model in (SVC(probability=True, random_state=0, max_support=m) for m in (None, 100))
    )
    assert restricted < exact + 0.01


def test_probabilities_come_from_rows_that_were_held_out():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 20)), rng.integers(2, size=(200, 2))
    model = SVC(C=100, probability=True, max_support=190, random_state=0).fit(X, y)
    assert (model.predict(X) == y).mean() > 0.95
    assert abs(model.predict_proba(X) - 0.5).mean() < 0.25


@pytest.mark.parametrize(("kind", "n_classes"), [("SVC", 2), ("SVC", 3), ("SVR", 1)])
def test_it_is_saved_and_exported_like_any_model(kind, n_classes, tmp_path):
    X, y = problem(kind, (400, 3, 1), n_classes=n_classes)
    model = make(kind, max_support=20).fit(X, y)
    svmfast.save(model, tmp_path / "model")
    for copy in (svmfast.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.is_restricted_
        assert_array_equal(copy.duality_gap_, model.duality_gap_)
        assert_array_equal(scores(copy, X), scores(model, X))
    svmfast.write_model(tmp_path / "text", model)
    for copy in (svmfast.read_model(tmp_path / "text"), svmfast.to_sklearn(model)):
        assert_allclose(copy.predict(X), model.predict(X), atol=1e-9)


def test_onnx_keeps_the_scores_although_the_rows_are_nearly_dependent():
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("skl2onnx")
    X, y = make_moons(20_000, noise=0.2, random_state=0)
    model = SVC(max_support=100, gamma=2.0, C=10).fit(X, y)
    session = runtime.InferenceSession(svmfast.to_onnx(model).SerializeToString())
    labels, found = session.run(None, {session.get_inputs()[0].name: np.float32(X)})
    assert (labels == model.predict(X)).mean() > 0.9995
    assert_allclose(abs(found[:, 0]), abs(model.decision_function(X)), atol=0.02)


@pytest.mark.parametrize(("search", "kind"), [(SVCCV, "SVC"), (SVRCV, "SVR")])
def test_a_search_scores_and_refits_under_the_budget(search, kind):
    X, y = problem(kind, (300, 3, 1))
    more = {"epsilons": [0.1]} if kind == "SVR" else {}
    found = search(Cs=[0.01, 3], gammas=[1.0], cv=3, max_support=4, **more).fit(X, y)
    assert len(found.best_estimator_.support_) == 4
    expected, exact = (
        cross_val_score(make(kind, C=3, gamma=1.0, max_support=size), X, y, cv=3).mean()
        for size in (4, None)
    )
    assert abs(found.best_score_ - expected) < abs(found.best_score_ - exact)


def test_a_warm_start_keeps_the_rows_and_adds_to_them():
    X, y = problem("SVC", "narrow")
    model = SVC(max_support=10, warm_start=True).fit(X, y)
    support, objective = set(model.support_), model.dual_objective_
    assert support < set(model.set_params(max_support=25).fit(X, y).support_)
    assert model.dual_objective_ > objective
    model.set_params(max_support=None).fit(X, y)
    assert_allclose(model.dual_objective_, SVC().fit(X, y).dual_objective_, rtol=1e-4)


@pytest.mark.parametrize(
    ("parameters", "status", "cause"),
    [
        ({"max_iter": 1, "tol": 1e-9}, 1, "max_iter=1"),
        ({"max_time": 1e-9}, 2, "max_time"),
        ({"callback": lambda progress: True}, 3, "the callback"),
        ({"callback": lambda progress: progress.n_iter > 0, "tol": 1e-9}, 3, "the callback"),
    ],
)
def test_a_fit_that_is_stopped_warns_and_can_predict(parameters, status, cause):
    X, y = problem("SVC", "narrow", n_classes=3)
    with pytest.warns(ConvergenceWarning, match=f"early by {cause}. The duality gap"):
        model = SVC(max_support=20, probability=True, **parameters).fit(X, y)
    assert model.fit_status_ == status
    assert model.duality_gap_.max() > model.tol
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_progress_counts_every_problem_and_an_interrupt_leaves_no_model():
    X, y = problem("SVC", "narrow", n_classes=3)
    seen = []
    SVC(max_support=20, probability=True, callback=seen.append).fit(X, y)
    assert seen[-1].problems_done == seen[-1].n_problems > 3

    def press(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        (model := SVC(max_support=20, callback=press)).fit(X, y)
    assert not hasattr(model, "classes_")


def test_an_exact_model_that_just_meets_the_limit_is_returned():
    X, y = make_moons(12_000, noise=0.06, random_state=1)
    exact = SVC(C=0.1).fit(X, y)
    assert_identical(SVC(C=0.1, max_support=len(exact.support_)).fit(X, y), exact)
