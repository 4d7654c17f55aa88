"""Problems small enough to solve on paper."""

import ast
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from svmfast import reference

PAIR = np.array([[-1.0], [1.0]])


def test_hard_margin_bisects_the_nearest_points():
    X = np.array([[0, 2, 0], [4.5, 6, 0], [9.5, 6, 40]])
    model = reference.SVC(kernel="linear", C=np.inf, tol=1e-12).fit(X, [0, 0, 1])
    bridge = X[2] - X[1]
    w = 2 * bridge / (bridge @ bridge)
    assert_allclose(model.decision_function(X), (X - (X[1] + X[2]) / 2) @ w)
    assert_allclose(model.dual_objective_, [-w @ w / 2])


def test_two_rbf_points_get_the_closed_form_coefficient():
    model = reference.SVC(C=10, gamma=0.25).fit(PAIR, ["a", "b"])
    alpha = 1 / (1 - np.exp(-1))
    assert_allclose(model.coefficients_, [[alpha, -alpha]])
    assert_allclose(model.dual_objective_, [-alpha])
    assert list(model.predict([[-3], [0.1]])) == ["a", "b"]


def test_quadratic_kernel_solves_xor():
    X, y = [[1, 1], [-1, -1], [1, -1], [-1, 1]], [1, 1, 0, 0]
    model = reference.SVC(kernel="poly", degree=2, gamma=1, coef0=1, tol=1e-12).fit(X, y)
    assert_allclose(abs(model.coefficients_), 1 / 8)
    assert_allclose(model.decision_function([[2, 3]]), [2 * 3])


def test_the_bias_is_the_middle_of_its_interval_when_no_variable_is_free():
    # w = 0.2, and any intercept from -1 to 0.6 keeps both points within the margin.
    model = reference.SVC(kernel="linear", C=0.1).fit([[0], [2]], [0, 1])
    assert_allclose(model.decision_function([[0], [2]]), [-0.2, 0.2])


def test_equal_points_with_opposite_labels_go_to_their_bounds():
    model = reference.SVC(C=3).fit([[1], [1]], [0, 1])
    assert_allclose(model.dual_objective_, [-6])


def test_nu_svc_reports_its_objective_before_dividing_by_the_margin():
    model = reference.NuSVC(kernel="linear", nu=0.25).fit(PAIR, [0, 1])
    assert_allclose(model.dual_objective_, [0.5**2 / 2])  # each alpha is 1/4, so w = 1/2
    assert_allclose(model.decision_function([[3]]), [3])


def test_nu_beyond_the_smaller_class_is_refused():
    with pytest.raises(ValueError, match="infeasible"):
        reference.NuSVC(nu=0.9).fit([[0], [1], [2]], [0, 0, 1])


def test_svr_takes_the_flattest_line_within_the_tube():
    model = reference.SVR(kernel="linear", C=10, epsilon=0.5).fit(PAIR, [1, 5])
    assert_allclose(model.predict([[0], [2]]), [3, 6])
    assert_allclose(model.dual_objective_, [-(1.5**2) / 2])


def test_nu_svr_spends_its_budget_on_the_slope():
    model = reference.NuSVR(kernel="linear", nu=0.5).fit(PAIR, [1, 5])
    assert_allclose(model.predict([[0], [2]]), [3, 5])  # each sign sums to 1/2, so w = 1
    assert_allclose(model.dual_objective_, [0.5 - 2])


def test_one_class_loads_the_points_nearest_the_origin():
    model = reference.OneClassSVM(kernel="linear", nu=0.5).fit([[3], [2], [1]])
    assert_allclose(model.coefficients_, [[0, 0.5, 1]])
    assert_allclose(model.decision_function([[1], [3]]), [-2, 2])
    assert list(model.predict([[1], [3]])) == [-1, 1]


def test_kernel_mean_is_the_nearest_weighted_centroid():
    X, y, weights = [[0], [4], [6], [10]], [0, 0, 1, 2], [3, 1, 1, 5]
    model = reference.KernelMeanClassifier(kernel="linear").fit(X, y, weights)
    assert_allclose(model.decision_function([[2]]), [[2 - 0.5, 12 - 18, 20 - 50]])
    assert list(model.predict([[3.4], [3.6], [8.1]])) == [0, 1, 2]


def test_binary_kernel_mean_is_the_second_class_less_the_first():
    model = reference.KernelMeanClassifier(gamma=0.25).fit(PAIR, [0, 1])
    assert_allclose(model.decision_function([[1]]), [1 - np.exp(-1)])


@pytest.mark.parametrize(
    ("model", "slope", "objective"),
    [
        (reference.LinearSVC(C=0.25, loss="hinge"), 0.5, 0.375),  # w^2/2 + (1 - w)/2
        (reference.LinearSVC(C=0.25), 0.5, 0.25),  # w^2/2 + (1 - w)^2/2
        (reference.LinearSVC(penalty="l1"), 0.75, 0.875),  # |w| + 2(1 - w)^2
        (reference.LinearSVC(C=0.125, multi_class="crammer_singer"), 0.5, 0.1875),
        (reference.LinearSVR(C=5, epsilon=0.25), 0.75, 0.75**2 / 2),
        (reference.LinearSVR(loss="squared_epsilon_insensitive"), 0.8, 0.4),
    ],
)
def test_linear_objectives_on_two_points(model, slope, objective):
    model.fit(PAIR, [-1, 1])
    assert_allclose(model.coef_, slope, atol=1e-8)
    assert_allclose(model.intercept_, 0, atol=1e-8)
    assert_allclose(model.objective_, objective)


def test_objective_penalises_the_scaled_intercept():
    model = reference.LinearSVR(intercept_scaling=2)
    assert model.objective([1], 4, PAIR, [3, 2], [1, 10]) == (1 + 2**2) / 2 + 10 * 3


def test_reference_imports_only_numpy_and_the_standard_library():
    for path in Path(reference.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                names = [node.module or ".."]
            else:
                continue
            for name in names:
                ours = name.startswith("svmfast.reference")
                assert ours or name.split(".")[0] in {"numpy", *sys.stdlib_module_names}, path
