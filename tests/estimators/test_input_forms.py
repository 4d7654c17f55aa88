"""Sparse matrices, odd arrays, the user's own kernel, and weights."""

import pickle
import tracemalloc

import numpy as np
import pytest
from certify import as_array, kkt_gap
from numpy.testing import assert_allclose, assert_array_equal
from problems import KINDS, assert_identical, make, problem, scores
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from svmfast import SVC, SVR, LinearSVR


def from_parts(X, values, indices, indptr, index_type=np.int32):
    result = sparse.csr_array(X.shape)
    result.data, result.indices = values, indices.astype(index_type)
    result.indptr = indptr.astype(index_type)
    return result


def long_indices(X):
    S = sparse.csr_array(X)
    return from_parts(X, S.data, S.indices, S.indptr, np.int64)


def unsorted(X):
    S = sparse.csr_array(X[:, ::-1])
    return from_parts(X, S.data, X.shape[1] - 1 - S.indices, S.indptr)


def duplicated(X):
    S = sparse.csr_array(X)
    return from_parts(X, S.data.repeat(2) / 2, S.indices.repeat(2), 2 * S.indptr)


def stored_zeros(X):
    S = sparse.csr_array(np.ones(X.shape))
    return from_parts(X, X.ravel(), S.indices, S.indptr)


def spare_capacity(X):
    S = sparse.csr_array(X)
    return from_parts(X, np.append(S.data, np.nan), np.append(S.indices, np.int32(-7)), S.indptr)


def read_only(X):
    S = unsorted(X)
    S.data.flags.writeable = S.indices.flags.writeable = S.indptr.flags.writeable = False
    return S


def strided(X):
    return X.repeat(2, axis=1)[:, ::2]


def big_endian(X):
    return X.astype(">f8")


def misaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


def misaligned_parts(X):
    S = sparse.csr_array(X)
    S.data, S.indices, S.indptr = map(misaligned, (S.data, S.indices, S.indptr))
    return S


FORMS = [
    *(getattr(sparse, f"{name}_{family}")
      for name in ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")
      for family in ("array", "matrix")),
    long_indices, unsorted, duplicated, stored_zeros, spare_capacity, read_only,
    strided, big_endian, misaligned, misaligned_parts, np.asfortranarray, np.ndarray.tolist,
]  # fmt: skip


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("shape", [(50, 6, 0.5), (50, 120, 0.05)], ids=str)
@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.__name__)
def test_every_form_of_a_matrix_gives_one_model_and_is_left_alone(form, shape):
    X, y = problem("SVC", shape, n_classes=3)
    X[[0, 20, -1]] = 0
    given = form(X)
    before = pickle.dumps(given)
    for kernel in ("rbf", "linear"):
        plain, model = (make("SVC", kernel=kernel).fit(data, y) for data in (X, given))
        assert_allclose(as_array(model.dual_coef_), plain.dual_coef_, atol=1e-9)
        for fitted, queries in [(model, given), (model, X), (plain, given)]:
            assert_allclose(scores(fitted, queries), scores(plain, X), atol=1e-9)
    assert pickle.dumps(given) == before


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32, np.longdouble])
def test_every_number_type_is_read_as_its_values(dtype, layout):
    X, y = problem("SVC", "sparse")
    X = (100 * (X != 0)).astype(dtype)
    assert_identical(SVC().fit(layout(X), y), SVC().fit(X.astype(float), y))


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_matrix_of_zeros_gives_a_constant(kind, kernel):
    X, y = problem(kind, (20, 50, 1))
    empty = sparse.csr_array(X.shape)
    values = scores(make(kind, kernel=kernel).fit(empty, y), empty)
    assert np.isfinite(values).all()
    assert np.ptp(values) == 0


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("width", [10**6, 2**31 - 1])
def test_unused_columns_cost_little_memory_and_change_nothing(width, kernel):
    X, y = problem("SVC", "sparse", n_classes=3)
    X[:300, :20] = 0  # these columns occur only in the queries
    S = sparse.csr_array(X)
    wide = sparse.csr_array((S.data, S.indices * (width // 200), S.indptr), (len(X), width))
    model = make("SVC", kernel=kernel, gamma=1, tol=1e-6)
    expected = model.fit(S[:300], y[:300]).decision_function(S)
    tracemalloc.start()
    try:
        values = model.fit(wide[:300], y[:300]).decision_function(wide)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_allclose(values, expected, atol=1e-4)
    assert peak < 50e6


@pytest.mark.parametrize("shape", ["tiny", "middling"])
@pytest.mark.parametrize("kind", KINDS)
def test_precomputed_and_callable_kernels_match_the_built_in_one(kind, shape):
    X, y = problem(kind, shape, n_classes=3)
    expected = scores(make(kind, gamma=1, tol=1e-7).fit(X, y), X[:9] / 2)
    model = make(kind, kernel="precomputed", tol=1e-7).fit(rbf_kernel(X, gamma=1), y)
    assert_allclose(scores(model, rbf_kernel(X[:9] / 2, X, gamma=1)), expected, atol=1e-4)
    model = make(kind, kernel=lambda A, B: rbf_kernel(A, B, gamma=1), tol=1e-7).fit(X, y)
    assert_allclose(scores(model, X[:9] / 2), expected, atol=1e-4)


@pytest.mark.parametrize("n", [1200, 4200])
@pytest.mark.parametrize("kind", ["SVC", "SVR"])
def test_a_callable_is_asked_for_blocks_and_then_only_for_support_vectors(kind, n):
    X, y = problem(kind, (n, 3, 1))
    calls = []

    def kernel(A, B):
        calls.append((len(A), B))
        return np.exp(A @ B.T / 4)

    model = make(kind, kernel=kernel).fit(X, y)
    assert max(height * len(B) for height, B in calls) < n * n / 2
    assert len(calls) == 3 or n > 4096  # a matrix that is small enough comes in a few blocks
    calls.clear()
    model.predict(X[:5])
    assert_array_equal(np.vstack([B for _, B in calls]), X[model.support_])


def shared_letters(A, B):
    return [[len(set(a) & set(b)) for b in B] for a in A]


@pytest.mark.parametrize("container", ["list", "tuple", "array", "pandas", "polars"])
def test_a_callable_may_take_strings(container):
    wrap = {"list": list, "tuple": tuple, "array": np.array}.get(container)
    wrap = wrap or pytest.importorskip(container).Series
    model = SVC(kernel=shared_letters).fit(wrap(["ab", "abc", "ca", "xy", "yz", "zx"]), [*"aaaxxx"])
    assert pickle.loads(pickle.dumps(model)).predict(wrap(["cab", "zzy"])).tolist() == ["a", "x"]


@pytest.mark.parametrize("n", [30, 300])
@pytest.mark.parametrize("kind", KINDS)
def test_an_indefinite_kernel_ends_at_a_stationary_point(kind, n):
    noise, y = problem(kind, (n, n, 1))
    for K in (noise + noise.T, -noise @ noise.T):
        try:
            model = make(kind, kernel="precomputed").fit(K, y)
        except ValueError as refusal:  # the margin at that point can be negative
            assert kind == "NuSVC" and "no margin" in str(refusal)
            continue
        assert kkt_gap(model, K, y) <= model.tol


@pytest.mark.parametrize(("n", "failing_call"), [(700, 1), (700, 2), (4200, 1), (4200, 5)])
def test_an_exception_in_a_callable_reaches_the_caller(n, failing_call):
    X, y = problem("SVC", (n, 4, 1), n_classes=3)
    calls = []

    def kernel(A, B):
        calls.append(None)
        if len(calls) == failing_call:
            raise ZeroDivisionError("mine")
        return A @ B.T

    with pytest.raises(ZeroDivisionError, match="mine"):
        SVC(kernel=kernel, n_jobs=2).fit(X, y)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda A, B: A @ A.T, "must return a matrix of shape"),
        (lambda A, B: np.nan * A @ B.T, "NaN"),
    ],
)
def test_a_callable_with_bad_results_is_named(kernel, message):
    with pytest.raises(ValueError, match=message):
        SVC(kernel=kernel).fit(*problem("SVC", "narrow"))


@pytest.mark.parametrize("layout", ["dense", "sparse", "precomputed", "callable"])
@pytest.mark.parametrize("kind", KINDS)
def test_an_integer_weight_repeats_a_row_and_zero_removes_it(kind, layout):
    X, y = problem(kind, (45, 60, 0.1), n_classes=3)
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    kernel = {"precomputed": layout, "callable": rbf_kernel}.get(layout, "rbf")

    def fit(rows, weights):
        data = rbf_kernel(X, X[rows]) if layout == "precomputed" else X
        data = sparse.csr_array(data) if layout == "sparse" else data
        model = make(kind, kernel=kernel, gamma=1, tol=1e-9).fit(data[rows], y[rows], weights)
        return model, scores(model, data)

    model, weighted = fit(np.arange(len(X)), weights)
    assert_allclose(weighted, fit(np.arange(len(X)).repeat(weights), None)[1], atol=1e-5)
    assert (weights[model.support_] > 0).all()


@pytest.mark.parametrize("kind", ["SVC", "NuSVC"])
def test_class_weights_multiply_the_rows_weights(kind):
    X, y = problem(kind, n_classes=3)
    by_class = make(kind, class_weight={0: 1.5, 2: 0.75}).fit(X, y)
    assert_identical(by_class, make(kind).fit(X, y, np.array([1.5, 1, 0.75])[y]))


@pytest.mark.parametrize("absent", [0, 1, 2])
@pytest.mark.parametrize("kind", ["SVC", "NuSVC"])
def test_a_class_without_weight_keeps_its_place_and_is_never_predicted(kind, absent):
    X, y = problem(kind, "narrow", n_classes=3)
    kept = y != absent
    model = make(kind, gamma=1, probability=True, tol=1e-7).fit(X, y, kept)
    assert model.classes_.tolist() == [0, 1, 2]
    assert_array_equal(
        model.predict(X), make(kind, gamma=1, tol=1e-7).fit(X[kept], y[kept]).predict(X)
    )
    assert model.predict_proba(X)[:, absent].max() < 1e-3


@pytest.mark.parametrize("model", [SVR(), LinearSVR(random_state=0)], ids=repr)
def test_misaligned_targets_weights_and_fitted_arrays_are_read(model):
    """Most processors forgive such a read, so this test has its teeth under the sanitizers."""
    X, y = problem("SVR")
    weights = np.linspace(1, 2, len(y))
    expected = model.fit(X, y, weights).predict(X)
    model.fit(X, misaligned(y), misaligned(weights))
    buffers = []
    content = pickle.dumps(model, protocol=5, buffer_callback=buffers.append)
    shifted = [misaligned(np.frombuffer(buffer.raw(), np.uint8)) for buffer in buffers]
    assert_array_equal(pickle.loads(content, buffers=shifted).predict(X), expected)
