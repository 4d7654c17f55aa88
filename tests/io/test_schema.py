"""The saved state, which pickles and files share."""

import copy
import pickle
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

import svmfast
from svmfast.estimators import schema

X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("abc"))
y = np.arange(30) % 3
OPTIONS = {"probability": True, "warm_start": True, "standardize": True, "Cs": 2, "gammas": 1}
every_estimator = pytest.mark.parametrize("name", [n for n in svmfast.__all__ if n[0].isupper()])


def fitted(name):
    """With the options that add to the state, and after a prediction, which may cache."""
    model = getattr(svmfast, name)()
    model.set_params(**{key: OPTIONS[key] for key in OPTIONS.keys() & model.get_params()})
    model.fit(X, y).predict(X)
    return model


def through_file(model):
    svmfast.save(model, file := BytesIO())
    return svmfast.load(BytesIO(file.getvalue()))


def through_pickle(model):
    return pickle.loads(pickle.dumps(model))


@every_estimator
def test_the_schema_covers_every_attribute(name):
    model = fitted(name)
    uncovered = vars(model).keys() - model.get_params().keys() - {*schema.FIELDS[name].values()}
    assert not uncovered - {"_bends_nu"}, "add these to svmfast/estimators/schema.py"


@every_estimator
def test_the_manual_describes_every_field(name):
    manual = (Path(__file__).parents[2] / "docs" / "files.md").read_text("utf-8")
    assert not [field for field in schema.FIELDS[name] if f"`{field}`" not in manual]


def test_the_state_does_not_depend_on_attribute_names(monkeypatch):
    content = pickle.dumps(model := fitted("SVC"))
    assert b"intercept_" not in content
    monkeypatch.setitem(schema.FIELDS["SVC"], "bias", "renamed")
    assert_array_equal(pickle.loads(content).renamed, model.intercept_)


@every_estimator
def test_a_frozen_estimator_is_copied_and_pickled(name):
    frozen = FrozenEstimator(fitted(name))
    for twin in (copy.copy(frozen), copy.deepcopy(frozen), through_pickle(frozen)):
        assert_array_equal(twin.predict(X), frozen.predict(X))


@every_estimator
@pytest.mark.parametrize("carry", [through_file, through_pickle, copy.deepcopy])
def test_requests_are_kept(name, carry):
    with config_context(enable_metadata_routing=True):
        model = clone(getattr(svmfast, name)().set_fit_request(sample_weight="w"))
    routing = carry(model).get_metadata_routing()
    assert routing.fit.requests["sample_weight"] == "w"
    assert str(routing) == str(model.get_metadata_routing())


class Extended(svmfast.SVC):
    def __init__(self, flavour="plain"):
        super().__init__(C=2)
        self.flavour, self.handle = flavour, lambda: None

    def __getstate__(self):
        state = super().__getstate__()
        del state["handle"]
        return state


def test_what_a_subclass_or_a_user_adds_survives():
    model = Extended("rich").fit(X, y)
    model.bias, model._model, model.scale_, model.itself = 1, 2, 3, model
    twin = copy.deepcopy(model)
    assert (twin.flavour, twin.C, twin.bias, twin._model, twin.scale_) == ("rich", 2, 1, 2, 3)
    assert twin.itself is twin
    assert_array_equal(twin.decision_function(X), model.decision_function(X))
    assert "intercept_" not in model.__getstate__()


def test_io_keeps_its_names_for_saving():
    assert (svmfast.io.save, svmfast.io.load) == (svmfast.save, svmfast.load)
