"""Work that small calls leave out."""

import threading

import numpy as np
import pytest
from problems import problem

import svmfast
from svmfast.engine.runtime import resources
from svmfast.estimators import parameters, schema


@pytest.mark.parametrize("name", schema.FIELDS)
def test_the_defaults_which_no_fit_checks_are_valid(monkeypatch, name):
    monkeypatch.setattr(parameters, "layout", lambda kind: ({}, {}))
    X = np.random.default_rng(0).normal(size=(20, 2))
    assert getattr(svmfast, name)().fit(X, np.arange(20) % 2).predict(X).shape == (20,)


def test_only_a_call_that_can_use_threads_counts_the_cores(monkeypatch):
    asked = []
    monkeypatch.setattr(resources, "count_usable_cores", lambda: asked.append(1) or 1)
    X, y = problem("SVC", (3000, 4, 1))
    svmfast.SVC().fit(X[:150], y[:150]).predict(X[:150])
    assert not asked
    svmfast.SVC().fit(X, y)
    assert asked


def test_a_searchs_threads_end_with_it_even_after_an_error():
    def fail(model, X, y):
        raise ZeroDivisionError

    before = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        svmfast.SVCCV(scoring=fail, n_jobs=2).fit(*problem("SVC", (60, 2, 1)))
    assert threading.active_count() == before
