import numpy as np
import pytest
from certify import kkt_gap
from numpy.testing import assert_allclose
from problems import KINDS, make, scores
from sklearn.metrics.pairwise import rbf_kernel

from svmfast import reference
from svmfast._core.smo import probes
from svmfast.engine.backends.cpu_matrices import HostMatrix
from svmfast.engine.dual.model_builder import ModelBuilder
from svmfast.engine.formulations.problems import COEF, ERROR, GRADIENT, LINEAR


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_that_shrinks_reaches_the_oracles_optimum(kind, monkeypatch):
    rng, stores, make_store = np.random.default_rng(0), [], HostMatrix.create_store
    monkeypatch.setattr(
        HostMatrix, "create_store", lambda *given: stores.append(make_store(*given)) or stores[-1]
    )
    X = rng.normal(size=(1500 if kind.endswith("SVR") else 3000, 2))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + 0.3 * rng.normal(size=len(X))
    y = y > 0 if kind.endswith("SVC") else y
    parameters = {"gamma": 0.5, "tol": 1e-3} | ({} if kind in ("SVC", "SVR") else {"nu": 0.3})
    oracle = make(kind, reference, **parameters).fit(X, y)
    for shrinking in (True, False):
        model = make(kind, shrinking=shrinking, **parameters).fit(X, y)
        assert (0 < probes.get_shrunk_size(stores[-1]) < 1800) == shrinking
        assert kkt_gap(model, X, y) <= model.tol
        assert_allclose(model.dual_objective_, oracle.dual_objective_, rtol=1e-5)
        assert_allclose(scores(model, X[:99]), scores(oracle, X[:99]), atol=0.02)


@pytest.mark.parametrize("kind", ["SVC", "SVR"])
@pytest.mark.parametrize("density", [1, 0.04])
def test_every_gradient_is_within_its_bound_after_shrinking(kind, density, monkeypatch):
    """With hundreds of net moves, active variables keep the shrunk problem's gradient."""
    rng, solved, add = np.random.default_rng(0), [], ModelBuilder.add_solution
    monkeypatch.setattr(
        ModelBuilder, "add_solution", lambda *given: solved.append(given[1]) or add(*given)
    )
    shape = (4000, 8 if density == 1 else 200)
    X = rng.normal(size=shape) * (rng.random(shape) < density)
    y = X.sum(axis=1) + 0.3 * rng.normal(size=len(X))
    model = make(kind, gamma=0.15, C=5).fit(X, y > 0 if kind == "SVC" else y)
    variables, rows = solved[0].variables, solved[0].rows
    exact = rbf_kernel(X, gamma=0.15) @ np.bincount(rows, variables[COEF])
    assert (abs(exact[rows] + variables[LINEAR] - variables[GRADIENT]) <= variables[ERROR]).all()
    assert variables[ERROR].max() < 5 * model.tol
