"""The certificate measures the true gap, and rejects what is not a solution."""

import certify
import numpy as np
import pytest
from certify import certain_gap, kkt_gap, rounding_floor
from scipy import sparse
from sklearn import svm
from sklearn.base import clone

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 4)) * (rng.random((90, 4)) < 0.8)
TARGETS = X[:, 0] + rng.normal(size=90)
LABELS = np.array(["a", "b", "c"])[np.digitize(TARGETS, [-0.5, 0.5])]
WEIGHTS = rng.uniform(0.5, 2, 90)
CASES = [
    (svm.SVC(C=3, class_weight={True: 2}), TARGETS > 0),
    (svm.SVC(class_weight="balanced", kernel="poly", coef0=1), LABELS),
    (svm.SVC(kernel="sigmoid", gamma="auto"), LABELS),
    (svm.NuSVC(), LABELS),
    (svm.SVR(kernel="linear"), TARGETS),
    (svm.NuSVR(), TARGETS),
    (svm.NuSVR(nu=1, C=5), TARGETS),  # the tube closes, and multipliers cancel
    (svm.OneClassSVM(), None),
]


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(("model", "y"), CASES)
def test_gap_follows_the_tolerance_of_the_fit(model, y, layout, monkeypatch):
    monkeypatch.setattr(certify, "BLOCK_ENTRIES", 1000)
    for tol in (1e-1, 1e-4):
        fitted = clone(model).set_params(tol=tol).fit(layout(X), y, WEIGHTS)
        gap = kkt_gap(fitted, layout(X), y, WEIGHTS)
        if isinstance(model, svm.NuSVC):  # LIBSVM meets tol before it divides by the margin
            problems = certify.binary_problems(fitted, X, y, WEIGHTS)
            scales = [problem.budget / (0.5 * WEIGHTS[problem.rows].sum()) for problem in problems]
            assert tol / 5 * min(scales) < gap < tol * 1.05 * max(scales)
        else:
            assert tol / 5 < gap < tol * 1.05


@pytest.mark.parametrize(("model", "y"), CASES)
def test_broken_sum_and_broken_bound_are_infeasible(model, y):
    model = clone(model).fit(X, y)
    assert kkt_gap(model, X, y, np.arange(90) != model.support_[0]) == np.inf
    model.dual_coef_[0, abs(model.dual_coef_[0]).argmax()] *= 0.99
    assert kkt_gap(model, X, y) == np.inf


def test_gap_of_two_points_is_the_closed_form():
    X, y = [[-1.0], [1.0]], [0, 1]
    model = svm.SVC(kernel="linear", C=0.2).fit(X, y)
    assert kkt_gap(model, X, y) == 0
    assert kkt_gap(model.set_params(C=np.inf), X, y) == pytest.approx(2 * (1 - 0.4))


def test_nu_svr_must_spend_its_budget_while_the_tube_is_open():
    model = svm.NuSVR(nu=0.2).fit(X, TARGETS)
    assert kkt_gap(model.set_params(nu=0.4), X, TARGETS) > 0.5


def test_rows_of_zero_weight_take_no_part():
    model = svm.SVC(gamma=0.3).fit(X[:60], LABELS[:60])
    assert kkt_gap(model, X, LABELS, np.arange(90) < 60) <= 1e-3 < kkt_gap(model, X, LABELS)


def test_precomputed_and_callable_kernels_give_the_same_gap():
    model = svm.SVC(kernel="linear").fit(X, LABELS)
    gap = pytest.approx(kkt_gap(model, X, LABELS))
    assert kkt_gap(model.set_params(kernel="precomputed"), X @ X.T, LABELS) == gap
    assert kkt_gap(model.set_params(kernel=lambda A, B: A @ B.T), X, LABELS) == gap


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("copies", [1, 5])
def test_rbf_gap_survives_a_large_offset(layout, copies):
    grid = np.round(np.tile(X, copies) * 64) / 64  # so that adding the offset is exact
    model = svm.SVC(gamma=0.3).fit(grid, LABELS)
    gap = kkt_gap(model, grid, LABELS)
    assert kkt_gap(model, layout(grid + 2.0**30), LABELS) == pytest.approx(gap, abs=1e-12)


def test_a_huge_target_excuses_no_other_row_and_an_offset_hides_nothing():
    targets = np.round(TARGETS * 8) / 8
    model = svm.SVR(tol=0.3).fit(X, targets)
    gap = kkt_gap(model, X, targets)
    assert kkt_gap(model, X, targets + 2.0**48) == gap > 0.1
    targets[model.support_[model.dual_coef_[0] == 1][0]] = 1e30
    assert certain_gap(model, X, targets) == pytest.approx(gap)


def test_rounding_floor_is_one_rounding_of_each_term():
    X, y = [[-1.0], [1.0]], [0, 1]
    model = svm.SVC(kernel="linear").fit(X, y)  # both coefficients are 1/2
    eps = np.finfo(float).eps
    assert rounding_floor(model, X, y) / eps == 2 * (1 + 1)
    assert rounding_floor(model, np.multiply(X, 1000), y) / eps == 2 * (1e6 + 1)
