"""QuantileSVR: its optimum, its coverage, and every interface that a kernel estimator has."""

import pickle
from io import BytesIO

import numpy as np
import pytest
import sklearn.svm
from certify import kkt_gap
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import mean_pinball_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import svmfast
from svmfast import QuantileSVR, reference
from svmfast.inspection import profile_fit

WEIGHT_CHECKS = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]


def generate_data(row_count=80, feature_count=3, seed=0):
    """Return X, targets with heteroscedastic noise, and weights of which some are 0."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, feature_count))
    y = np.sin(2 * X[:, 0]) + (0.2 + 0.3 * abs(X[:, 0])) * rng.normal(size=row_count)
    return X, y, rng.choice([0, 0.3, 1, 4], row_count)


def assert_optimal(model, X, y, weights=None):
    assert model.fit_status_ == 0
    assert kkt_gap(model, X, y, weights) <= model.tol * (1 + 1e-6)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "laplacian"])
@pytest.mark.parametrize("quantile", [0.07, 0.5, 0.83])
def test_agrees_with_the_oracle(quantile, kernel, layout):
    X, y, weights = generate_data(40)
    parameters = {"quantile": quantile, "kernel": kernel, "gamma": 0.4, "C": 2, "tol": 1e-7}
    expected = reference.QuantileSVR(**parameters).fit(X, y, weights)
    actual = QuantileSVR(**parameters).fit(layout(X), y, weights)
    assert_allclose(actual.predict(X + 0.1), expected.predict(X + 0.1), atol=1e-5)
    assert_allclose(actual.dual_objective_, expected.dual_objective_, rtol=1e-7)


@pytest.mark.parametrize(
    ("shape", "parameters"),
    [
        ((1500, 2), {"gamma": 20}),
        ((600, 3), {"C": 1000}),
        ((1500, 5), {"kernel": "linear", "C": 1000}),
        ((600, 3), {"kernel": "poly", "coef0": 1}),
        ((400, 140), {}),
    ],
)
@pytest.mark.parametrize("quantile", [0.05, 0.9])
def test_meets_the_kkt_conditions(quantile, shape, parameters):
    X, y, weights = generate_data(*shape)
    assert_optimal(QuantileSVR(quantile=quantile, **parameters).fit(X, y, weights), X, y, weights)


def test_the_certificate_rejects_another_quantile():
    X, y, _ = generate_data()
    assert kkt_gap(QuantileSVR(quantile=0.2).fit(X, y).set_params(quantile=0.8), X, y) == np.inf


@pytest.mark.parametrize("quantile", [0.1, 0.8])
def test_merged_duplicates_keep_each_rows_asymmetric_bounds(quantile):
    X, y, _ = generate_data(200)
    weights = generate_data(1600)[2]
    indices = np.random.default_rng(1).integers(200, size=1600)
    model = QuantileSVR(quantile=quantile, gamma=1, tol=1e-7)
    assert profile_fit(model, X[indices], y[indices], weights).plan.merges_duplicates
    assert_optimal(model, X[indices], y[indices], weights)
    expected = clone(model).fit(X, y, np.bincount(indices, weights, 200))
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-4)


@pytest.mark.parametrize("seed", range(60))
def test_training_weight_on_each_side_is_bounded_by_the_quantile(seed):
    rng = np.random.default_rng(seed)
    row_count = rng.choice([2, 7, 60, 300, 1200])
    X, y, weights = generate_data(row_count, rng.integers(1, 6), seed)
    weights[0] = 1
    if rng.random() < 0.4:  # ties and duplicates
        X, y = X.round(), y.round()
    y = y * 10 ** rng.uniform(-2, 2) + rng.choice([0, 1e4])
    quantile = rng.uniform(0.001, 0.999)
    kernel = str(rng.choice(["rbf", "linear", "laplacian"]))
    model = QuantileSVR(quantile=quantile, kernel=kernel, C=10 ** rng.uniform(-3, 2), tol=1e-6)
    residuals = y - model.fit(X, y, weights).predict(X)
    assert np.average(residuals < -2 * model.tol, weights=weights) <= quantile + 1e-9
    assert np.average(residuals > 2 * model.tol, weights=weights) <= 1 - quantile + 1e-9


def test_the_median_is_svr_without_a_tube_at_half_the_cost():
    X, y, weights = generate_data()
    expected = svmfast.SVR(C=1.5, epsilon=0, tol=1e-8).fit(X, y, weights).predict(X)
    assert_allclose(QuantileSVR(C=3, tol=1e-8).fit(X, y, weights).predict(X), expected, atol=1e-6)


def test_precomputed_and_callable_kernels():
    X, y, _ = generate_data()
    model = QuantileSVR(quantile=0.27, gamma=1 / 3, tol=1e-8)
    expected = model.fit(X, y).predict(X)
    assert_allclose(model.set_params(kernel=rbf_kernel).fit(X, y).predict(X), expected, atol=1e-6)
    gram = rbf_kernel(X)
    model.set_params(kernel="precomputed")
    assert_allclose(model.fit(gram, y).predict(gram), expected, atol=1e-6)


def test_each_target_is_its_own_problem():
    X, y, _ = generate_data()
    targets = np.column_stack([y, 5 - 2 * y])
    model = QuantileSVR(quantile=0.27, tol=1e-8)
    expected = np.column_stack([model.fit(X, column).predict(X) for column in targets.T])
    assert_allclose(model.fit(X, targets).predict(X), expected, atol=1e-6)
    assert 0 < model.score(X, targets) < 1


@pytest.mark.parametrize("repeat_count", [1, 4])
@pytest.mark.parametrize("change", [{"quantile": 0.95}, {"quantile": 0.01, "C": 5}, {"C": 0.1}])
def test_warm_start_after_a_parameter_changes(change, repeat_count):
    X, y, weights = (array.repeat(repeat_count, axis=0) for array in generate_data(400))
    model = QuantileSVR(quantile=0.2, warm_start=True).fit(X, y, weights)
    cold_iteration_count = model.n_iter_
    assert model.fit(X, y, weights).n_iter_ < cold_iteration_count / 4
    assert_optimal(model.set_params(**change).fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("quantile", [0, 1, -0.1, 95, np.nan, "0.5", True, None, [0.1, 0.9]])
def test_an_invalid_quantile_is_refused(quantile):
    with pytest.raises(ValueError, match=r"'quantile' parameter .* range \(0.0, 1.0\)"):
        QuantileSVR(quantile=quantile).fit(*generate_data())


def test_unsupported_parameters_are_refused_by_name():
    with pytest.raises(ValueError, match="QuantileSVR needs a finite C"):
        QuantileSVR(C=np.inf).fit(*generate_data())
    for name in ("epsilon", "max_support"):
        with pytest.raises(TypeError, match=name):
            QuantileSVR(**{name: 1})


def test_score_is_the_fraction_of_pinball_loss_removed():
    X, y, _ = generate_data(81)
    model = QuantileSVR(quantile=0.9).fit(X, y)
    constant_loss = min(mean_pinball_loss(y, np.full(81, value), alpha=0.9) for value in y)
    expected = 1 - mean_pinball_loss(y, model.predict(X), alpha=0.9) / constant_loss
    assert model.score(X, y) == pytest.approx(expected, abs=2e-3)
    weights = np.arange(81) % 3
    expected = model.score(X.repeat(weights, axis=0), y.repeat(weights))
    assert model.score(X, y, weights) == pytest.approx(expected, abs=2e-3)


def test_a_search_by_the_default_score_keeps_the_coverage():
    X, y, _ = generate_data(2600)
    search = GridSearchCV(QuantileSVR(quantile=0.9), {"gamma": [0.3, 10], "C": [1, 100]}, cv=3)
    search.fit(X[:600], y[:600])
    assert np.mean(y[600:] < search.predict(X[600:])) == pytest.approx(0.9, abs=0.04)


@estimator_checks.parametrize_with_checks(
    [QuantileSVR()],
    expected_failed_checks=lambda _: dict.fromkeys(WEIGHT_CHECKS, "gamma='scale' is unweighted"),
)
def test_passes_the_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", WEIGHT_CHECKS)
def test_passes_the_weight_checks_with_a_fixed_gamma(name):
    getattr(estimator_checks, name)("QuantileSVR", QuantileSVR(quantile=0.3, gamma=0.5))


def copy_through_pickle(model):
    return pickle.loads(pickle.dumps(model))


def copy_through_file(model, write, read=svmfast.load):
    write(file := BytesIO(), model)
    return read(BytesIO(file.getvalue()))


def save_model(file, model):
    svmfast.save(model, file)


def test_saved_models_keep_the_quantile():
    X, y, _ = generate_data()
    model = QuantileSVR(quantile=0.9).fit(X, y)
    for restored in (copy_through_pickle(model), copy_through_file(model, save_model)):
        assert repr(restored) == "QuantileSVR(quantile=0.9)"
        assert_array_equal(restored.predict(X), model.predict(X))


def test_a_saved_pipeline_is_trusted():
    pytest.importorskip("skops")
    X, y, _ = generate_data()
    model = make_pipeline(StandardScaler(), QuantileSVR(quantile=0.9)).fit(X, y)
    assert_array_equal(copy_through_file(model, save_model).predict(X), model.predict(X))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
def test_a_fitted_model_is_exported_as_an_svr(layout):
    X, y, _ = generate_data()
    model = QuantileSVR(quantile=0.9, C=3).fit(layout(X), y)
    converted = svmfast.to_sklearn(model)
    from_file = copy_through_file(model, svmfast.write_model, svmfast.read_model)
    assert (type(converted), type(from_file)) == (sklearn.svm.SVR, svmfast.SVR)
    for exported in (converted, from_file):
        assert_allclose(exported.predict(layout(X)), model.predict(X), atol=1e-10)


def test_an_unfitted_model_has_no_counterpart():
    with pytest.raises(TypeError, match="unfitted QuantileSVR has no counterpart in scikit-learn"):
        svmfast.to_sklearn(make_pipeline(StandardScaler(), QuantileSVR()))


@pytest.mark.parametrize("scalers", [[], [StandardScaler()]])
def test_onnx_export(scalers):
    runtime = pytest.importorskip("onnxruntime")
    X, y, _ = generate_data()
    model = make_pipeline(*scalers, QuantileSVR(quantile=0.9)).fit(X, y)
    session = runtime.InferenceSession(svmfast.to_onnx(model).SerializeToString())
    actual = session.run(None, {"X": X.astype(np.float32)})[0]
    assert_allclose(actual.ravel(), model.predict(X), atol=1e-5)


def test_patching_does_not_add_it_to_scikit_learn():
    svmfast.patch_sklearn()
    try:
        assert not hasattr(sklearn.svm, "QuantileSVR")
    finally:
        svmfast.unpatch_sklearn()


def test_the_plot_has_no_tube():
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    X, y, _ = generate_data(feature_count=1)
    model = QuantileSVR(quantile=0.9).fit(X, y)
    axes = svmfast.plot.regression_tube(model, X, y, ax=Figure().subplots())
    x, curve = axes.lines[0].get_data()
    assert_allclose(curve, model.predict(x[:, None]))
    assert not any("tube" in label for label in axes.get_legend_handles_labels()[1])


@pytest.mark.parametrize("row_count", [300, 2500])
def test_fit_on_a_device(row_count):
    pytest.importorskip("array_api_strict")
    X, y, weights = generate_data(row_count)
    model = QuantileSVR(quantile=0.9, device="array_api_strict:device2").fit(X, y, weights)
    assert_optimal(model, X, y, weights)
    assert_allclose(model.predict(X), copy_through_pickle(model).predict(X), atol=1e-4)


def test_fit_on_dask():
    distributed = pytest.importorskip("distributed")
    import dask.array as da

    X, y, weights = generate_data(1500)
    model = QuantileSVR(quantile=0.1)
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, processes=False, host="127.0.0.1", protocol="tcp",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):  # fmt: skip
        svmfast.dask.fit(model, da.from_array(X, chunks=(400, 3)), y, client, weights)
    assert_optimal(model, X, y, weights)
