import json
import sys
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from fuzz_files import sealed
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn import config_context, feature_selection, impute, model_selection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multiclass import OutputCodeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import get_tags

import svmfast
from svmfast import SVC
from svmfast.io import FormatError

skops = pytest.importorskip("skops.io")
if "IterativeImputer" not in vars(impute):  # experimental in scikit-learn 1.9
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401

X = np.random.default_rng(0).normal(size=(30, 3))
y = np.arange(30) % 3
FRAME = pd.DataFrame(X, columns=list("abc")).assign(d=["u", "v"] * 15)
TEXTS = [f"word{i % 3} other{i % 5}" for i in range(30)]


def carried(model):
    svmfast.save(model, file := BytesIO())
    return svmfast.load(BytesIO(file.getvalue()))


@pytest.mark.parametrize("storage", [np.array, sp.csr_array])
@pytest.mark.parametrize("name", [name for name in svmfast.__all__ if name[0].isupper()])
def test_every_estimator_comes_back_in_a_pipeline(name, storage):
    last = getattr(svmfast, name)()
    storage = storage if get_tags(last).input_tags.sparse else np.array
    if "Cs" in last.get_params():
        last.set_params(Cs=2, cv=KFold(2))
    model = make_pipeline(MaxAbsScaler(), last).fit(storage(X), y)
    loaded = carried(model)
    assert type(loaded[-1]) is type(last)
    assert vars(loaded[-1]).keys() == vars(last).keys()
    assert_array_equal(loaded.predict(storage(X)), model.predict(storage(X)))


def columns():
    text = make_column_selector(dtype_exclude="number")
    return make_column_transformer((OneHotEncoder(), text), remainder=SimpleImputer())


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (make_pipeline(columns(), SVC(class_weight={1: 2})), FRAME),
        (make_pipeline(TfidfVectorizer(), svmfast.LinearSVC()), TEXTS),
        (make_pipeline(feature_selection.SelectKBest(k=2), FunctionTransformer(np.abs), SVC()), X),
        (CalibratedClassifierCV(FrozenEstimator(SVC().fit(X, y))), X),
        (VotingClassifier([("a", SVC(random_state=np.random.RandomState(0)))]), X),
        (GridSearchCV(SVC(), {"C": [1, 2]}, cv=2), X),
        (GridSearchCV(SVC(), {"C": [1, 2]}, cv=2, scoring="f1_macro"), X),
    ],
)
def test_usual_models_come_back(model, rows):
    assert_array_equal(carried(model.fit(rows, y)).predict(rows), model.predict(rows))


@pytest.mark.filterwarnings("ignore:Label .* is present in all")
@pytest.mark.parametrize(
    "model",
    [
        model_selection.TunedThresholdClassifierCV(SVC(), cv=2, store_cv_results=True),
        model_selection.TunedThresholdClassifierCV(SVC(), cv=2, scoring="matthews_corrcoef"),
        model_selection.FixedThresholdClassifier(SVC(), threshold=0.3),
        GridSearchCV(SVC(), {"C": [1, 2]}, cv=2, scoring=["f1", "roc_auc"], refit="f1"),
        OutputCodeClassifier(SVC(), code_size=5, random_state=0),  # with constant columns
        make_pipeline(impute.IterativeImputer(svmfast.SVR()), SVC()),
    ],
)
def test_meta_estimators_are_saved(model):
    model.fit(X, X[:, 0] > 0)
    assert_array_equal(carried(model).predict(X), model.predict(X))


@pytest.mark.parametrize("is_list", [False, True])
def test_a_randomized_search_keeps_its_distributions(is_list):
    grid = {"C": stats.loguniform(0.1, 10), "gamma": stats.expon(scale=2), "kernel": ["poly"]}
    grid["degree"] = stats.randint(1, 4)
    search = model_selection.RandomizedSearchCV(
        SVC(), [grid] if is_list else grid, n_iter=3, cv=2, random_state=0
    )
    loaded = carried(make_pipeline(search).fit(X, y))[0]
    assert_array_equal(loaded.predict(X), search.predict(X))
    assert loaded.fit(X, y).cv_results_["params"] == search.cv_results_["params"]
    assert grid["C"].args == (0.1, 10)


def test_a_custom_distribution_is_refused():
    distribution = stats.rv_discrete(values=([1, 2], [0.5, 0.5]))()
    with pytest.raises(TypeError, match="not a named distribution"):
        carried(model_selection.RandomizedSearchCV(SVC(), {"C": distribution}))


def test_a_file_with_an_unknown_distribution_is_refused():
    grid = {"C": ("@scipy.stats", "describe", ([1, 2],), {})}
    with pytest.raises(FormatError, match="no distribution named 'describe'"):
        carried(model_selection.RandomizedSearchCV(SVC(), grid))


def test_requests_are_kept_and_a_callback_is_dropped():
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        model = make_pipeline(scaler, SVC(callback=print).set_fit_request(sample_weight=True))
        loaded = carried(model)
        assert str(loaded.get_metadata_routing()) == str(model.get_metadata_routing())
        loaded.fit(X, y, sample_weight=1.0 * (y > 0))
        assert loaded[-1].n_support_[0] == 0
    assert (loaded[-1].callback, model[-1].callback) == (None, print)


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (SVC(kernel=json.dumps), "json.dumps"),
        (FunctionTransformer(lambda rows: rows), "<lambda>"),
        (type("Mine", (SVC,), {})(), "Mine"),
        (DecisionTreeClassifier().fit(X, y), "Tree"),
    ],
)
def test_code_is_refused_by_name_when_saving(step, name, tmp_path):
    with pytest.raises(TypeError, match=f"Cannot save this Pipeline: .*{name}"):
        svmfast.save(make_pipeline(step), tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("archive", "message"),
    [
        (skops.dumps(make_pipeline(FunctionTransformer(json.dumps))), "json.dumps"),
        (skops.dumps([1]), "exactly one estimator"),
        (b"no archive", "not a zip file"),
    ],
    ids=["code", "list", "junk"],
)
def test_a_file_with_anything_else_is_refused(archive, message):
    description = json.dumps(["skops", ["array", "|u1", len(archive)]]).encode()
    with pytest.raises(FormatError, match=message):
        svmfast.load(BytesIO(sealed(description, archive)))


def test_only_a_pipeline_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "skops", None)
    assert carried(SVC(C=2)).C == 2
    with pytest.raises(ImportError, match=r"svmfast\[pipelines\]"):
        carried(make_pipeline(SVC()))


def test_skops_alone_loads_with_our_list():
    model = make_pipeline(StandardScaler(), SVC()).fit(X, y)
    loaded = skops.loads(skops.dumps(model), trusted=svmfast.trusted_types())
    assert_array_equal(loaded.decision_function(X), model.decision_function(X))


def test_mlflow_logs_and_loads_a_model_in_a_local_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("DO_NOT_TRACK", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/runs.db")
    pytest.importorskip("alembic")  # for that database, which mlflow-skinny does not bring
    mlflow = pytest.importorskip("mlflow")
    model = make_pipeline(StandardScaler(), SVC()).fit(X, y)
    with mlflow.start_run():
        info = mlflow.sklearn.log_model(
            model, name="model", skops_trusted_types=svmfast.trusted_types(), pip_requirements=[]
        )
    for flavour in (mlflow.sklearn, mlflow.pyfunc):
        assert_array_equal(flavour.load_model(info.model_uri).predict(X), model.predict(X))
