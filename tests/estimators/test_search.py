import pickle
import signal
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.datasets import make_classification, make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from svmfast import SVC, SVCCV, SVR, SVRCV
from svmfast.engine import fold_paths
from svmfast.engine.dual import batch
from svmfast.estimators.tuning import base

CS, GAMMAS = [10.0, 0.1, 1.0], [0.01, 0.1]


def classes(n=240, n_features=8, n_classes=3):
    return make_classification(
        n,
        n_features,
        n_informative=5,
        n_classes=n_classes,
        random_state=0,
        weights=[0.6, 0.25][: n_classes - 1],
    )


def means(search):
    return search.cv_results_["mean_test_score"]


@parametrize_with_checks(
    [SVCCV(Cs=[1, 10], gammas=[0.1], cv=2), SVRCV(Cs=[1, 10], gammas=[0.1], epsilons=[0.1], cv=2)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("n_features", [8, 150])  # the wide data shares cached rows among folds
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_scores_equal_a_grid_searchs(layout, n_features, class_weight):
    X, y = classes(n_features=n_features)
    common = {"class_weight": class_weight, "tol": 1e-6}
    ours = SVCCV(Cs=CS, gammas=[0.01, "scale"], **common).fit(layout(X), y)
    grid = {"C": CS, "gamma": [0.01, "scale"], "kernel": ["rbf"]}
    theirs = GridSearchCV(SVC(**common), grid).fit(X, y)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert_allclose(means(ours), means(theirs))
    assert ours.best_params_ == theirs.best_params_
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("scoring", ["roc_auc", "f1", "neg_log_loss"])
def test_any_scorer_equals_a_grid_searchs(scoring):
    X, y = classes(n_classes=2)
    common = {"probability": scoring == "neg_log_loss", "random_state": 0, "tol": 1e-6}
    ours = SVCCV(Cs=CS, gammas=GAMMAS, scoring=scoring, **common).fit(X, y)
    theirs = GridSearchCV(SVC(**common), {"C": CS, "gamma": GAMMAS}, scoring=scoring).fit(X, y)
    assert_allclose(means(ours), means(theirs), atol=1e-4)


def test_regression_standardised_in_each_fold_equals_a_pipeline():
    X, y = make_friedman1(200, noise=1, random_state=0)
    X *= np.geomspace(1, 1e4, 10)
    ours = SVRCV(Cs=CS, gammas=GAMMAS, epsilons=[0.1, 1], standardize=True, tol=1e-6).fit(X, y)
    grid = {"svr__C": CS, "svr__gamma": GAMMAS, "svr__epsilon": [0.1, 1]}
    theirs = GridSearchCV(make_pipeline(StandardScaler(), SVR(tol=1e-6)), grid).fit(X, y)
    assert_allclose(means(ours), means(theirs), atol=1e-5)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)


def test_weights_and_groups_reach_the_fits_the_scores_and_the_splitter():
    X, y = classes()
    weights, groups = np.arange(240) % 4 * 1.0, np.arange(240) // 20
    search = SVCCV(Cs=[3], gammas=[0.1], cv=GroupKFold(3), tol=1e-6).fit(X, y, weights, groups)
    for fold, (train, test) in enumerate(GroupKFold(3).split(X, y, groups)):
        model = SVC(C=3, gamma=0.1, tol=1e-6).fit(X[train], y[train], weights[train])
        expected = model.score(X[test], y[test], weights[test])
        assert search.cv_results_[f"split{fold}_test_score"][0] == pytest.approx(expected)


@pytest.mark.parametrize("standardize", [False, True])
def test_held_out_rows_do_not_influence_their_folds_model(standardize):
    X, y = classes(n_features=150, n_classes=2)
    split = next(KFold(4).split(X))
    other_X, other_y = X.copy(), y.copy()
    other_X[split[1]] *= 3
    other_y[split[1]] = 0

    def intercept(model, X, y):
        return model.intercept_[0]

    search = SVCCV(Cs=CS, gammas=["scale", 0.01], cv=[split], scoring=intercept, tol=1e-8)
    search.set_params(standardize=standardize, class_weight="balanced")
    assert_allclose(means(search.fit(X, y)), means(search.fit(other_X, other_y)), atol=1e-6)


def test_given_kernels_score_like_the_built_in_one():
    X, y = classes()
    expected = means(SVCCV(Cs=CS, gammas=[1 / 8], tol=1e-6).fit(X, y))
    assert_allclose(means(SVCCV(Cs=CS, kernels=rbf_kernel, tol=1e-6).fit(X, y)), expected)
    gram = SVCCV(Cs=CS, kernels="precomputed", tol=1e-6).fit(rbf_kernel(X), y)
    assert_allclose(means(gram), expected)


def test_the_linear_kernel_is_tried_once_for_all_gammas():
    results = SVCCV(Cs=CS, gammas=GAMMAS, kernels=["linear", "rbf"]).fit(*classes()).cv_results_
    assert len(results["params"]) == 9
    assert_array_equal(results["param_gamma"].mask, results["param_kernel"] == "linear")


def test_default_grids_follow_the_scale_of_the_data():
    X, y = make_friedman1(80, random_state=0)
    plain, scaled = SVRCV(tol=1e-6).fit(X, y), SVRCV(tol=1e-4).fit(1e3 * X, 100 * y)
    assert_allclose(means(plain), means(scaled), atol=1e-4)


def test_results_do_not_depend_on_threads_or_the_backend():
    X, y = classes(600, 150)
    search = SVCCV(Cs=CS, gammas=GAMMAS, scoring=lambda model, X, y: model.intercept_[0])
    alone = means(search.set_params(n_jobs=1).fit(X, y))
    assert_array_equal(means(search.set_params(n_jobs=2).fit(X, y)), alone)
    with parallel_config("loky"):
        assert_array_equal(means(search.fit(X, y)), alone)


def test_a_backend_that_cannot_stream_results_works():
    search = SVCCV(Cs=CS, gammas=GAMMAS, n_jobs=1)
    expected = means(search.fit(*classes()))
    with parallel_config("multiprocessing"):
        assert_array_equal(means(search.fit(*classes())), expected)


def test_fits_that_fall_short_give_one_warning():
    with pytest.warns(ConvergenceWarning) as caught:
        SVCCV(Cs=CS, gammas=GAMMAS, max_iter=2).fit(*classes())
    assert sum("30 of the search's 30" in str(warning.message) for warning in caught) == 1


def test_a_search_survives_pickling_and_shows_progress(capsys):
    X, y = classes()
    search = SVCCV(Cs=2, gammas=2, standardize=True, verbose=True).fit(X, y.astype(str))
    assert "20/20" in capsys.readouterr().err
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


@pytest.mark.parametrize(
    "bad", [{"Cs": []}, {"Cs": [1, -1]}, {"gammas": 0}, {"gammas": ["big"]}, {"kernels": ["cubic"]}]
)
def test_a_bad_grid_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        SVCCV(**bad).fit(*classes())


@pytest.mark.parametrize("scoring", [None, "neg_mean_squared_error", "neg_max_error"])
def test_score_uses_the_scoring_with_weights_where_it_takes_them(scoring):
    X, y = make_friedman1(80, random_state=0)
    weights = np.arange(80) % 3 + 1.0
    search = SVRCV(Cs=[3], gammas=[0.1], epsilons=[0.1], scoring=scoring).fit(X, y, weights)
    errors = search.predict(X) - y
    expected = {
        None: search.best_estimator_.score(X, y, weights),
        "neg_mean_squared_error": -np.average(errors**2, weights=weights),
        "neg_max_error": -abs(errors).max(),
    }
    assert search.score(X, y, weights) == pytest.approx(expected[scoring])


@pytest.mark.parametrize("rare", [-1, 3])
def test_balanced_weights_count_only_the_classes_that_a_fold_has(rare):
    X, y = classes()
    y[0] = rare
    common = {"class_weight": "balanced", "tol": 1e-8}
    how = {"cv": KFold(3), "scoring": lambda model, X, y: abs(model.dual_coef_).sum()}
    ours = SVCCV(Cs=CS, gammas=GAMMAS, **common, **how).fit(X, y)
    theirs = GridSearchCV(SVC(**common), {"C": CS, "gamma": GAMMAS}, **how).fit(X, y)
    assert_allclose(means(ours), means(theirs), rtol=1e-5)


def test_a_fold_that_cannot_be_used_is_named():
    X, y = classes()
    with pytest.raises(ValueError, match="Fold 3 of 3 would train on fewer than two classes"):
        SVCCV(cv=KFold(3)).fit(X, np.arange(240) > 230)
    with pytest.raises(ValueError, match="Fold 1 of 3 has no test row"):
        SVRCV(cv=3).fit(X, y, np.arange(240) >= 80)


def test_routed_groups_and_weights_reach_a_search_in_a_pipeline_in_cross_validate():
    X, y = classes()
    given = {"sample_weight": np.arange(240) % 4 + 0.5, "groups": np.arange(240) // 20}
    search = SVCCV(Cs=CS, gammas=GAMMAS, cv=GroupKFold(3), scoring="f1_macro")
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(search.set_fit_request(groups=True, sample_weight=True))
        scorer = make_scorer(accuracy_score).set_score_request(sample_weight=True)
        found = cross_validate(
            pipeline, X, y, cv=GroupKFold(2), scoring=scorer, params=given, return_estimator=True
        )
    rows, _ = next(GroupKFold(2).split(X, y, given["groups"]))
    search.fit(X[rows], y[rows], **{name: values[rows] for name, values in given.items()})
    assert_array_equal(means(found["estimator"][0][-1]), means(search))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kernel", ["rbf", rbf_kernel])
def test_a_data_frame_raises_no_warning(kernel):
    X, y = classes()
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcdefgh"))
    search = SVCCV(Cs=[1], gammas=["auto"], kernels=kernel, probability=np.True_).fit(frame, y)
    assert search.predict_proba(frame).shape == (240, 3)
    assert search.score(frame, y) == (search.predict(frame) == y).mean()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_scorers_error_reaches_the_caller(n_jobs):
    search = SVCCV(Cs=CS, gammas=GAMMAS, scoring=lambda model, X, y: len(5), n_jobs=n_jobs)
    with pytest.raises(TypeError, match="no len"):
        search.fit(*classes())
    assert not hasattr(search, "n_features_in_")


def test_ctrl_c_that_the_solver_hears_stays_a_keyboard_interrupt(monkeypatch):
    def hear_ctrl_c(pool, *arguments):
        monitor = pool.monitor
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt as error:
            monitor.abort(error)
        monitor.check()

    monkeypatch.setattr(batch, "solve_problems", hear_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        SVCCV(n_jobs=1).fit(*classes())


def test_with_many_classes_memory_does_not_grow_with_the_grid(monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(400) % 40
    X = rng.normal(size=(40, 4))[y] + rng.normal(size=(400, 4)) / 3

    def run(n_values):
        tracemalloc.start()
        scores = means(SVCCV(Cs=n_values, gammas=1, cv=2, n_jobs=1, tol=1e-6).fit(X, y))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return scores, peak

    expected = run(20)[0]
    monkeypatch.setattr(base, "KEPT_SCORES", 0)
    monkeypatch.setattr(fold_paths, "MAX_PATH_BYTES", 2 * 8 * 40 * 400)
    (scores, peak), (_, small_peak) = run(20), run(4)
    assert_allclose(scores, expected, atol=0.01)
    assert peak < 1.2 * small_peak
