"""NaN and infinity are rejected even under scikit-learn's ``assume_finite=True``."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn

import svmfast

ESTIMATORS = [
    *("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "KernelMeanClassifier"),
    *("LinearSVC", "LinearSVR", "OnlineSVC", "LinearSVCCV", "LinearSVRCV", "SVCCV", "SVRCV"),
]
SEARCH_PARAMETERS = {"Cs": [1], "gammas": [1], "cv": 2, "standardize": True}
CONTAINERS = {
    "array": np.asarray,
    "list": np.ndarray.tolist,
    "sparse": sp.csr_array,
    "pandas": lambda X: pytest.importorskip("pandas").DataFrame(X, columns=list("abc")),
    "polars": lambda X: pytest.importorskip("polars").DataFrame(X, list("abc"), orient="row"),
}
X = np.random.default_rng(0).normal(size=(30, 3))
y = np.arange(30.0) % 2

pytestmark = pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity")])


@pytest.fixture(autouse=True)
def enable_assume_finite():
    with sklearn.config_context(assume_finite=True):
        yield
        assert sklearn.get_config()["assume_finite"]


def create_estimator(name):
    estimator = getattr(svmfast, name)()
    keys = SEARCH_PARAMETERS.keys() & estimator.get_params().keys()
    return estimator.set_params(**{key: SEARCH_PARAMETERS[key] for key in keys})


def replace_one_value(array, value):
    array = array.copy()
    array.flat[4] = value
    return array


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("name", ESTIMATORS)
def test_nonfinite_features_are_rejected(name, container, value, message):
    convert = CONTAINERS[container]
    invalid_X = convert(replace_one_value(X, value))
    with pytest.raises(ValueError, match=f"X contains {message}"):
        create_estimator(name).fit(invalid_X, y)
    model = create_estimator(name).fit(convert(X), y)
    for method in ("predict", "decision_function", "predict_proba", "score_samples"):
        if hasattr(model, method):
            with pytest.raises(ValueError, match=f"X contains {message}"):
                getattr(model, method)(invalid_X)


@pytest.mark.parametrize("container", ["array", "list"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_nonfinite_targets_and_weights_are_rejected(name, container, value, message):
    invalid_values = CONTAINERS[container](replace_one_value(y, value))
    with pytest.raises(ValueError, match=f"sample_weight contains {message}"):
        create_estimator(name).fit(X, y, sample_weight=invalid_values)
    if name != "OneClassSVM":
        with pytest.raises(ValueError, match=f"y contains {message}"):
            create_estimator(name).fit(X, invalid_values)


@pytest.mark.parametrize("name", ["SVC", "SVR", "LinearSVC", "LinearSVR"])
def test_nonfinite_target_matrix_is_rejected(name, value, message):
    with pytest.raises(ValueError, match=f"y contains {message}"):
        create_estimator(name).fit(X, replace_one_value(np.column_stack([y, 1 - y]), value))


def test_nonfinite_precomputed_kernel_is_rejected(value, message):
    model = svmfast.SVC(kernel="precomputed").fit(X @ X.T, y)
    with pytest.raises(ValueError, match=message):
        model.predict(replace_one_value(X @ X.T, value))
