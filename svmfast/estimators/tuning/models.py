"""Fits one fold's models along rising values of C: with a kernel, or linear."""

import copy
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from svmfast._core.prediction.votes import compute_ovr_scores, count_votes
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine import (
    Floats,
    FoldFitter,
    Indices,
    Kernel,
    KernelFitResult,
    WeightedTargets,
    select_backend,
)
from svmfast.engine.kernel.dataset import KernelDataset
from svmfast.engine.linear import probability, train
from svmfast.engine.linear.problem import Data, LinearOptions, loops
from svmfast.estimators.inputs import class_weights
from svmfast.estimators.linear_labels import Classes
from svmfast.estimators.tuning.grid import Candidate


class Fold(NamedTuple):
    trained: Indices
    held_out: Indices

    def weigh(self, weights: Floats) -> Floats:
        return weights * np.bincount(self.trained, minlength=len(weights))


class Trial(NamedTuple):
    """One candidate's fit on one fold."""

    scores: Floats
    """The held-out rows' decision function, or a regressor's predictions."""
    predictions: Any
    """Class positions, or the same."""
    warning: str | None
    model: Callable[[], Any]
    """Makes the estimator, which the default score does not need."""


def _with(model: Any, candidate: Candidate) -> Any:
    model = copy.copy(model)
    vars(model).update(candidate)
    return model


class KernelModels:
    """Serves the candidates with one `key`. `model` is unfitted but for its classes."""

    @staticmethod
    def key(candidate: Candidate) -> Hashable:
        return candidate["kernel"], candidate.get("gamma", 1.0)

    def __init__(
        self, model: Any, X: Any, y: Any, weights: Floats, key: Any, cache_bytes: int
    ) -> None:
        self.model = model
        kernel = Kernel(key[0], key[1], model.degree, model.coef0)
        options = model._build_options()._replace(cache_size=cache_bytes / 2**20, callback=None)
        targets = WeightedTargets(y, weights)
        self.fitter = FoldFitter(X, targets, kernel, options, select_backend(model.device))

    def release(self) -> None:
        self.fitter.release_cache()

    def path(
        self, candidates: list[Candidate], fold: Fold, pool: ThreadPool, calibrates: bool
    ) -> Iterator[Trial]:
        model = _with(self.model, candidates[0])
        fitter = self.fitter
        X = fitter.X
        y = fitter.targets.y
        weights = fold.weigh(fitter.targets.weights)
        if isinstance(fitter.kernel.gamma, str):  # it differs by fold
            kernel = KernelDataset(X[fold.trained], fitter.kernel, ThreadPool()).kernel
            fitter = FoldFitter(
                X, WeightedTargets(y, weights), kernel, fitter.options, fitter.backend
            )
        factors = None
        if is_classifier(model):
            factors = class_weights(model.class_weight, model.classes_, y[fold.trained])
            if model.class_weight == "balanced":  # among the classes that this fold has
                factors *= len(factors) / np.count_nonzero(factors)
            model.class_weight_ = factors

        def make(candidate: Candidate, fit: KernelFitResult) -> Any:
            fitted = _with(model, candidate | {"n_jobs": pool.n_threads})
            fitted._adopt_fit(fit, tuple(getattr(X, "shape", (len(y),))))
            return fitted

        formulation = model._build_formulation()
        formulations = [replace(formulation, C=candidate["C"]) for candidate in candidates]
        seed = model._probability_seed() if calibrates else None
        targets = WeightedTargets(y, weights, factors)
        fits = fitter.fit_path(formulations, targets, fold.held_out, pool, seed)
        last = None
        for candidate, fit in zip(candidates, fits, strict=True):
            pairs: Any = fit.held_out_scores
            if fit is not last:
                last, scores, predictions = fit, pairs[:, 0], pairs[:, 0]
                if factors is not None:
                    predictions = count_votes(pairs, n := len(factors))
                    scores = compute_ovr_scores(pairs, n) if n > 2 else -scores
            yield Trial(scores, predictions, fit.warning, partial(make, candidate, fit))


class LinearModels:
    """As `KernelModels`, with nothing to share but X."""

    @staticmethod
    def key(candidate: Candidate) -> Hashable:
        return None

    def __init__(
        self, model: Any, X: Any, y: Any, weights: Floats, key: Any, cache_bytes: int
    ) -> None:
        self.model, self.X, self.y, self.weights = model, X, y, weights

    def release(self) -> None:
        """There is no cache."""

    def path(
        self, candidates: list[Candidate], fold: Fold, pool: ThreadPool, calibrates: bool
    ) -> Iterator[Trial]:
        model, weights = _with(self.model, candidates[0]), fold.weigh(self.weights)
        data = Data(self.X, float(model.intercept_scaling) * model.fit_intercept, pool)
        if classifies := is_classifier(model):
            y = Classes(model, self.y, weights)
            pose: train.ProblemFactory = y.pose
        else:
            is_squared = model.loss.startswith("squared")
            pose = partial(train.regression, self.y, epsilon=model.epsilon, is_squared=is_squared)
        is_l1 = classifies and model.penalty == "l1" and model.multi_class == "ovr"
        settings = LinearOptions(model.tol, model.max_iter, model.random_state, pool.monitor, is_l1)

        def make(candidate: Candidate, fit: train.LinearFitResult, sigmoids: Floats) -> Any:
            fitted = _with(model, candidate)
            fitted._keep(fit, data)
            if classifies:
                fitted.probA_, fitted.probB_ = sigmoids
            else:
                fitted.coef_ = fitted.coef_[0]
            return fitted

        Cs, sigmoids = [candidate["C"] for candidate in candidates], np.empty((2, 0))
        fits = train.train_path(data, pose, weights, Cs, settings)
        with suppress(loops.DeadlineExceeded):
            for candidate, fit in zip(candidates, fits, strict=True):
                if calibrates:
                    sigmoids = probability.calibrate(
                        data, pose, candidate["C"], weights, y.labels, y.positives, settings, fit
                    )
                scores = predictions = data.design.times(fit.weights, fold.held_out)
                if scores.shape[1] > 1:
                    predictions = scores.argmax(axis=1)
                else:
                    scores = scores[:, 0]
                    predictions = scores > 0 if classifies else scores
                warning = None
                if fit.status:
                    warning = f"One ended with a duality gap of {fit.gap:.2g} (tol={model.tol:g})."
                yield Trial(scores, predictions, warning, partial(make, candidate, fit, sigmoids))
