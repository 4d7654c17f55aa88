import copy
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from problems import KINDS, make, problem, run_python, scores
from scipy import sparse
from sklearn.exceptions import NotFittedError

from svmfast import SVC, SVR, NuSVC, NuSVR

X, y = problem("SVC")


def spoiled(array, value):
    array = array.astype(float)
    array[3] = value
    return array


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("C", 0), ("C", np.nan), ("C", "1"), ("nu", 0), ("nu", 1.1), ("epsilon", -1),
        ("kernel", "cubic"), ("degree", -1), ("degree", 2.5), ("gamma", -1), ("gamma", np.inf),
        ("coef0", np.nan), ("tol", 0), ("cache_size", 0), ("max_iter", -2), ("max_time", 0),
        ("n_jobs", 0), ("callback", 3), ("class_weight", "even"), ("random_state", -1),
        ("probability", "yes"), ("decision_function_shape", None), ("shrinking", None),
    ],
)  # fmt: skip
def test_a_bad_parameter_is_named(name, value):
    model = next(m for m in map(make, KINDS) if name in m.get_params())
    with pytest.raises(ValueError, match=f"'{name}' parameter"):
        model.set_params(**{name: value}).fit(X, y)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (SVC(), (spoiled(X, np.nan), y), "NaN"),
        (SVC(), (sparse.coo_array(spoiled(X, np.inf)), y), "infinity"),
        (SVC(), (sparse.lil_array(spoiled(X, np.nan)), y), "NaN"),
        (SVC(), (sparse.dok_array(spoiled(X, np.nan)), y), "NaN"),
        (SVC(), (X + 1j, y), "Complex"),
        (SVC(), (X[:, 0], y), "2D"),
        (SVC(), (X[:0], y[:0]), "0 sample"),
        (SVC(), (X[:, :0], y), "0 feature"),
        (SVC(), (X, y[1:]), "inconsistent numbers"),
        (SVC(), (X, None), "requires y"),
        (SVC(), (X, 0 * y), "1 class"),
        (SVC(), (X, y + 0.5), "continuous"),
        (SVC(), (X, spoiled(y, np.nan)), "NaN"),
        (SVR(), (X, spoiled(y, np.inf)), "infinity"),
        (SVR(), (X, [None, *y[1:]]), "NaN"),
        (SVC(), (X, y, spoiled(y, np.nan)), "sample_weight contains NaN"),
        (SVC(), (X, y, y[1:]), "sample_weight.shape"),
        (SVC(), (X, y, 0 * y), "zero or negative weights"),
        (SVC(), (X, y, y), "same class"),
        (SVC(class_weight={0: -1}), (X, y), "class_weight"),
        (SVC(kernel="precomputed"), (X, y), "square"),
        (SVC(kernel="poly", degree=400, gamma=1e3), (X, y), "overflows"),
        (SVC(), (1e200 * X, y), "overflows"),
        (SVC(C=1e300), (X, y, 1e300), "overflow"),
        (NuSVC(), (X, y, 1e308), "overflow"),
        (NuSVC(nu=0.9), (X, np.arange(40) < 4), "at most nu=0.2"),
        (NuSVR(C=np.inf), (X, y), "finite C"),
        (SVC(), (np.zeros((200_000, 1)), np.arange(200_000)), "200,000 classes"),
    ],
)
def test_bad_data_is_refused_with_its_cause(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("form", ["csr", "csc", "bsr", "coo"])
@pytest.mark.parametrize("value", [-1, 10**9])
def test_a_corrupt_sparse_matrix_is_refused(form, value):
    for part in ("row", "col") if form == "coo" else ("indices", "indptr"):
        S = sparse.csr_array(X).asformat(form)
        getattr(S, part)[1] = value
        with pytest.raises(ValueError, match="corrupt|index|indices"):
            SVC().fit(S, y)


def test_a_failed_fit_leaves_the_last_model():
    model = SVC().fit(X, y)
    expected = model.predict(X)
    with pytest.raises(ValueError, match="same class"):
        model.fit(X[:, :2], y + 5, y)
    assert_array_equal(model.predict(X), expected)


def test_bad_queries_are_refused():
    model = SVC().fit(X, y)
    for queries, message in [(X[:, :2], "2 features"), (spoiled(X, np.nan), "NaN"), (X[0], "2D")]:
        with pytest.raises(ValueError, match=message):
            model.predict(queries)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
@pytest.mark.parametrize("kind", ["SVC", "SVR"])
def test_fitted_arrays_that_no_longer_agree_are_refused(kind, kernel):
    data, targets = problem(kind, (40, 40, 1), n_classes=3)
    fitted = make(kind, kernel=kernel).fit(data @ data.T, targets)
    changes = [
        ("dual_coef_", fitted.dual_coef_[:, 1:]),
        ("dual_coef_", fitted.dual_coef_ * np.nan),
        ("intercept_", np.zeros(7)),
        ("support_", fitted.support_[1:]),
        ("_n_support", fitted.n_support_ + 1),
        ("_n_support", fitted.n_support_ + 0.0),
        ("probA_", np.ones(2)),
    ]
    if kernel == "precomputed":
        changes += [("support_", fitted.support_ + 40), ("support_", fitted.support_ / 2)]
    else:
        vectors = fitted.support_vectors_
        changes += [
            ("support_vectors_", v) for v in (vectors[1:], vectors[:, 1:], np.nan * vectors)
        ]
    for name, value in changes:
        model = copy.deepcopy(fitted)
        model.predict(data)
        setattr(model, name, value)
        with pytest.raises(ValueError, match="altered"):
            model.predict(data)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_sparse_indices_altered_in_place_are_never_followed(kernel):
    data, labels = problem("SVC", "sparse")
    used, unused = (SVC(kernel=kernel).fit(sparse.csr_array(data), labels) for _ in range(2))
    expected = scores(used, data)
    unused.support_vectors_.indices[:] = 10**9
    with pytest.raises(ValueError, match="read-only"):
        used.support_vectors_.indices[:] = 10**9
    assert_array_equal(scores(used, data), expected)
    with pytest.raises(ValueError, match="corrupt"):
        unused.predict(data)


def test_a_query_that_overflows_is_refused_and_not_given_a_class():
    data, labels = problem("SVC", "narrow", n_classes=3)
    model = SVC(kernel="poly").fit(data, labels)
    for n_rows in (1, len(data)):
        with pytest.raises(ValueError, match="overflows"):
            model.predict(1e200 * data[:n_rows])


def test_a_replaced_intercept_is_honoured():
    model = SVR().fit(X, y)
    before = model.predict(X)
    model.intercept_ = model.intercept_ + 1
    np.testing.assert_allclose(model.predict(X), before + 1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
@pytest.mark.measures_memory
def test_a_failed_allocation_raises_and_the_next_fit_works():
    code = """
        import resource
        from problems import make, problem
        X, y = problem("SVC", (3000, 500, 1), n_classes=2)
        for n_jobs in (1, 2):
            model = make("SVC", n_jobs=n_jobs).fit(X[:900], y[:900])
            for megabytes in (1, 4, 9, 14):
                pages = int(open("/proc/self/statm").read().split()[0])
                limit = pages * resource.getpagesize() + (megabytes << 20)
                resource.setrlimit(resource.RLIMIT_AS, (limit, -1))
                try:
                    model.fit(X, y)
                except MemoryError:
                    print("refused")
                resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        print(model.fit(X[:900], y[:900]).fit_status_)
    """
    *refusals, status = run_python(
        code, MALLOC_ARENA_MAX="1", MALLOC_MMAP_THRESHOLD_="65536"
    ).split()
    assert len(refusals) == 8
    assert status == "0"
