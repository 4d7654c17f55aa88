"""The reference poses scikit-learn's problems: its signs, scalings and weights."""

import numpy as np
import pytest
from sklearn import svm

from svmfast import reference

KERNELS = [
    {"kernel": "rbf"},
    {"kernel": "rbf", "gamma": "auto"},
    {"kernel": "linear"},
    {"kernel": "poly", "degree": 2, "coef0": 1.0, "gamma": 0.3},
    {"kernel": "sigmoid", "gamma": 0.02, "coef0": -0.5},
    {"kernel": "precomputed"},
]


def sample(n_classes):
    """Return X, y and weights; y is continuous if there are no classes."""
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (45, 4))
    y = X[:, 0] + rng.normal(size=45)
    if n_classes:
        y = np.digitize(y, np.quantile(y, [0.4, 0.7][: n_classes - 1]))
    return X, y, rng.uniform(0.5, 2, 45)


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize(
    ("name", "n_classes", "parameters"),
    [
        ("SVC", 2, {"C": 2, "class_weight": {0: 3}}),
        ("SVC", 3, {"class_weight": "balanced"}),
        ("NuSVC", 2, {"nu": 0.75}),
        ("NuSVC", 3, {"nu": 0.75}),
        ("SVR", 0, {"epsilon": 0.3}),
        ("NuSVR", 0, {"nu": 0.4, "C": 0.5}),
        ("OneClassSVM", 0, {"nu": 0.3}),
    ],
)
def test_kernel_models_score_as_libsvm_does(name, n_classes, parameters, kernel):
    X, y, weights = sample(n_classes)
    if kernel["kernel"] == "precomputed":
        X = np.exp(-abs(X[:, None] - X).sum(axis=2))
    ours = getattr(reference, name)(tol=1e-7, **parameters, **kernel).fit(X, y, weights)
    theirs = getattr(svm, name)(tol=1e-7, **parameters, **kernel).fit(X, y, weights)
    theirs.decision_function_shape = "ovo"
    scores = getattr(theirs, "decision_function", theirs.predict)(X)
    np.testing.assert_allclose(ours.decision_function(X), scores, atol=2e-3)
    if n_classes:
        np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("intercept", [{"fit_intercept": False}, {"intercept_scaling": 3.0}])
@pytest.mark.parametrize(
    ("n_classes", "parameters"),
    [(0, {"loss": "epsilon_insensitive"}), (0, {"loss": "squared_epsilon_insensitive"})]
    + [(0, {"epsilon": 0.4})]
    + [
        (n_classes, {**form, "class_weight": class_weight})
        for n_classes in (2, 3)
        for class_weight in ("balanced", {0: 3})
        for form in ({}, {"loss": "hinge"}, {"penalty": "l1"})
    ],
    ids=str,
)
def test_linear_models_reach_liblinears_optimum(n_classes, parameters, intercept):
    X, y, weights = sample(n_classes)
    weights[3] = 0
    name = "LinearSVC" if n_classes else "LinearSVR"
    parameters = {"C": 0.5, **parameters, **intercept}
    ours = getattr(reference, name)(**parameters).fit(X, y, weights)
    theirs = getattr(svm, name)(tol=1e-8, max_iter=10**6, random_state=0, **parameters)
    theirs.fit(X, y, weights)
    objective = ours.objective(theirs.coef_, theirs.intercept_, X, y, weights)
    assert ours.objective_ <= objective * (1 + 1e-9)
    assert ours.objective_ == pytest.approx(objective, rel=1e-6)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3)
    theirs.coef_, theirs.intercept_ = ours.coef_, ours.intercept_  # so that ties fall alike
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X))
