"""A status of 0 is about the caller's data and the model that is returned."""

import nasty
import numpy as np
import pytest
from certify import certain_gap, kkt_gap
from numpy.testing import assert_allclose, assert_array_equal
from problems import KINDS, advised_nu, make, problem, scores
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from svmfast import SVC, NuSVC


@pytest.mark.parametrize("value", [1e6, -9.2e18, 1e30])
@pytest.mark.parametrize("shape", ["tiny", "narrow", "middling", "sparse"])
@pytest.mark.parametrize("kind", KINDS)
def test_one_huge_cell_only_puts_its_row_far_away(kind, shape, value):
    X, y = problem(kind, shape)
    X[7, 0] = 50
    expected = scores(make(kind, gamma=1, tol=1e-5).fit(X, y), X)
    X[7, 0] = value
    model = make(kind, gamma=1).fit(X, y)
    assert kkt_gap(model, X, y) <= model.tol
    assert_allclose(scores(model, X), expected, atol=0.02)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("kind", ["SVR", "NuSVR"])
def test_huge_targets_and_offsets_change_only_what_they_must(kind, kernel):
    X, y = problem(kind, "narrow")
    y = np.round(64 * y) / 64  # so that the offset is exact
    y[3] = 100
    expected = make(kind, kernel=kernel).fit(X, y).predict(X)
    model = make(kind, kernel=kernel).fit(X, y + 2.0**44)
    assert kkt_gap(model, X, y) <= model.tol
    assert_allclose(model.predict(X) - 2.0**44, expected, atol=0.02)
    for y[3] in (1e18, 1e30):
        assert certain_gap(model.fit(X, y), X, y) <= model.tol
        assert_allclose(model.predict(X), expected, atol=0.02)


@pytest.mark.parametrize("seed", [204, 679, 764, 1541, 2199, 2383, 2409, 2629])
def test_rounding_from_large_moves_that_cancel_is_counted(seed):
    """A huge row's coefficient goes up and back down, or a row's two huge parts cancel."""
    assert nasty.judge(seed) not in ("wrong", "hung")


@pytest.mark.parametrize("nu", [0.1, 0.01, 1e-3, 1e-6])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_small_nu_meets_tol_on_the_scaled_model(nu, n_classes):
    X, y = problem("NuSVC", (400, 6, 1), n_classes=n_classes)
    model = NuSVC(nu=nu, gamma=1).fit(X, y)
    gap = kkt_gap(model, X, y)
    assert gap <= model.tol
    assert model.kkt_gap_.max() == pytest.approx(gap, abs=model.tol / 4)
    assert model.score(X, y) >= 1 - 2 * nu


def test_only_the_pairs_with_no_margin_take_a_larger_nu():
    X, y = problem("NuSVC", (200, 3, 1))
    X, y = np.vstack([X, X[:100] + 30]), np.append(np.unique(y, return_inverse=True)[1], [2] * 100)
    with pytest.warns(ConvergenceWarning, match="some pairs") as caught:
        model = NuSVC(nu=0.02, kernel="linear").fit(X, y)
    assert model.fit_status_ == 4
    for pair, (nu, left_out) in enumerate([(advised_nu(caught[0].message), 2), (0.02, 1)]):
        alone = NuSVC(nu=nu, kernel="linear").fit(X[y != left_out], y[y != left_out])
        assert_allclose(model.coef_[pair], -alone.coef_[0], atol=1e-2)


@pytest.mark.parametrize("seed", [1007, 2320])
def test_a_problem_far_beyond_float64_ends_with_a_warning_or_an_error(monkeypatch, seed):
    monkeypatch.setattr(nasty, "TIMEOUT_SECONDS", 600)
    assert nasty.judge(seed) in ("warned", "refused")


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("kind", "parameters", "size"),
    [
        ("SVC", {"kernel": "linear"}, 1e9),
        ("SVC", {"kernel": "linear", "max_support": 30}, 1e7),
        ("SVC", {"kernel": "poly", "gamma": 1, "degree": 2}, 1e6),
        ("NuSVC", {"kernel": "linear"}, 1e9),
        ("SVR", {"kernel": "linear"}, 1e9),
        ("NuSVR", {"kernel": "linear"}, 1e9),
    ],
)
def test_an_identifier_column_that_leaves_only_noise_is_refused_by_name(
    kind, parameters, size, container
):
    X, y = problem(kind, (300, 4, 1))
    X[:, 2] = np.random.default_rng(0).integers(size, size=300)
    with pytest.raises(ValueError, match="would be noise.*column 2"):
        make(kind, **parameters).fit(container(X), y)


@pytest.mark.parametrize("unit", [1e-3, 1e-8])
@pytest.mark.parametrize("kind", ["SVR", "NuSVR"])
def test_small_targets_are_solved_as_accurately_as_standardised_ones(kind, unit):
    X, y = problem(kind, "narrow")
    expected = make(kind, tol=1e-6).fit(X, y).predict(X)
    parameters = {"C": unit} | ({"epsilon": 0.1 * unit} if kind == "SVR" else {})
    targets = unit * y + 1
    actual = make(kind, **parameters).fit(X, targets).predict(X)
    assert_allclose((actual - 1) / unit, expected, atol=0.005)


def test_a_margin_that_rounding_would_hide_is_refused_without_solving_to_rounding():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(800, 2))
    y = X[:, 1] + 2 * rng.normal(size=800) > 0
    gaps = []
    with pytest.raises(ValueError, match="no margin"):
        NuSVC(n_jobs=1, callback=lambda progress: gaps.append(progress.gap)).fit(X, y)
    assert np.nanmin(gaps) > 1e-12


@pytest.mark.parametrize("n", [60, 700])
def test_a_nu_with_no_margin_is_refused_with_one_that_works(n):
    X, y = problem("NuSVC", (n, 3, 1))
    with pytest.raises(ValueError, match="no margin") as refusal:
        NuSVC(nu=0.02, kernel="linear").fit(X, y)
    nu = advised_nu(refusal.value)
    assert kkt_gap(NuSVC(nu=nu, kernel="linear").fit(X, y), X, y) <= 1e-3


@pytest.mark.parametrize("offset", [0, 3])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_predict_is_the_sign_of_the_score_on_the_boundary_of_very_wide_rows(kernel, offset):
    rng = np.random.default_rng(0)
    X, y = rng.random((60, 20_000)) + offset, np.arange(60) % 2
    model = SVC(kernel=kernel, C=10).fit(X, y)
    left, right = X[::2].copy(), X[1::2].copy()
    queries = []
    for step in range(28):
        middle = (left + right) / 2
        is_right = model.decision_function(middle) > 0
        left[~is_right], right[is_right] = middle[~is_right], middle[is_right]
        queries += [middle] * (step % 4 == 3)
    queries = np.vstack(queries)
    assert_array_equal(model.predict(queries), model.decision_function(queries) > 0)


@pytest.mark.parametrize("name", ["intercept_", "dual_coef_", "support_vectors_"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("kind", ["SVC", "SVR"])
def test_an_edit_in_place_takes_effect_or_raises(kind, kernel, layout, name):
    X, y = problem(kind)
    fresh, used = (make(kind, kernel=kernel).fit(layout(X), y) for _ in range(2))
    before = scores(used, X)
    edited, locked = (getattr(model, name) for model in (fresh, used))
    edited, locked = (a.data if sparse.issparse(a) else a for a in (edited, locked))
    edited *= 2
    assert not np.allclose(scores(fresh, X), before)
    if name != "intercept_":
        with pytest.raises(ValueError, match="read-only"):
            locked *= 2
        locked.flags.writeable = True
    locked *= 2
    assert_array_equal(scores(used, X), scores(fresh, X))


@pytest.mark.parametrize("kind", ["SVR", "NuSVR"])
def test_targets_that_are_mostly_near_zero_do_not_tighten_tol_to_rounding(kind):
    X, _ = problem(kind, "narrow")
    model = make(kind).fit(X, np.exp(-80 * (X[:, 0] - 0.8) ** 2))
    assert model.fit_status_ == 0
    assert model.kkt_gap_.max() > 1e-6
