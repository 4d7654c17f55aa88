"""Default and explicit requests for sample_weight under metadata routing."""

import pickle
from io import BytesIO

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import metadata_routing

import svmfast

needs_auto_requests = pytest.mark.skipif(
    not hasattr(metadata_routing, "AutoRequestMixin"), reason="needs scikit-learn 1.10"
)
X = np.random.default_rng(0).normal(size=(40, 3))
y = (X[:, 0] + X[:, 1] ** 2 > 1).astype(int)
WEIGHTS = np.linspace(0.1, 3, len(X))


@pytest.fixture(autouse=True)
def enable_routing():
    with config_context(enable_metadata_routing=True):
        yield


def copy_through_pickle(model):
    return pickle.loads(pickle.dumps(model))


def copy_through_file(model):
    svmfast.save(model, file := BytesIO())
    return svmfast.load(BytesIO(file.getvalue()))


def copy_through_scikit_learn(model):
    return svmfast.from_sklearn(svmfast.to_sklearn(model))


COPY_FUNCTIONS = [
    clone,
    copy_through_pickle,
    copy_through_file,
    svmfast.to_sklearn,
    copy_through_scikit_learn,
]


def is_weight_requested(model, method):
    return bool(metadata_routing.get_routing_for_object(model).consumes(method, ["sample_weight"]))


@needs_auto_requests
@pytest.mark.parametrize("name", [name for name in svmfast.__all__ if name[0].isupper()])
def test_a_pipeline_passes_weights_by_default(name):
    model = getattr(svmfast, name)()
    overrides = {"Cs": 2, "gammas": 1, "cv": 2, "random_state": 0}
    model.set_params(**{key: overrides[key] for key in overrides.keys() & model.get_params()})
    pipeline = make_pipeline(clone(model)).fit(X, y, sample_weight=WEIGHTS)
    model.fit(X, y, sample_weight=WEIGHTS)
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    assert_allclose(getattr(pipeline, method)(X), getattr(model, method)(X))


@needs_auto_requests
def test_bagging_uses_weights_instead_of_resampling():
    bagging = BaggingClassifier(svmfast.SVC(), 1, random_state=0).fit(X, y)
    member = bagging.estimators_[0]
    assert_array_equal(member.support_vectors_, X[member.support_])


@needs_auto_requests
@pytest.mark.parametrize("copy_model", COPY_FUNCTIONS)
def test_an_unset_request_stays_unset(copy_model):
    model = copy_model(svmfast.SVC().set_score_request(sample_weight=False))
    assert is_weight_requested(model, "fit")
    assert not is_weight_requested(model, "score")
    with config_context(enable_metadata_auto_requests=False):
        assert not is_weight_requested(model, "fit")


@pytest.mark.parametrize("alias", [None, False, True, "weight"])
@pytest.mark.parametrize("copy_model", COPY_FUNCTIONS)
def test_an_explicit_request_is_kept(copy_model, alias):
    model = copy_model(svmfast.SVR().set_fit_request(sample_weight=alias))
    assert metadata_routing.get_routing_for_object(model).fit.requests["sample_weight"] == alias


@needs_auto_requests
def test_none_in_a_state_from_release_0_2_is_unset():
    model = svmfast.SVC()
    requests = {"fit": {"sample_weight": None}, "score": {"sample_weight": False}}
    model.__setstate__(model.__getstate__() | {"@requests": requests})
    assert is_weight_requested(model, "fit")
    assert not is_weight_requested(model, "score")
