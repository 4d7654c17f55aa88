"""Recognises the estimators whose fits can share their work."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from svmfast._core.prediction.votes import count_votes
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine import Floats, Indices, count_rows, display_progress
from svmfast.engine.resampling.folds import FoldModel, Standardization, Trial
from svmfast.engine.resampling.scoring import MAX_DENSIFIED_VALUES, TrialScorer, TrialScores
from svmfast.engine.runtime import resources
from svmfast.estimators.classifiers import SVC, NuSVC
from svmfast.estimators.inputs import check_kernel_input, check_weights
from svmfast.estimators.outliers import OneClassSVM
from svmfast.estimators.parameters import RULES, InvalidParameterError, check_parameters
from svmfast.estimators.regressors import SVR, NuSVR, QuantileSVR

KERNEL_ESTIMATORS = (SVC, NuSVC, SVR, NuSVR, QuantileSVR, OneClassSVM)
# Any other value makes a fit something else than the solution of its dual problem on the CPU.
REQUIRED_PARAMETERS = {
    "device": "cpu",
    "max_support": None,
    "max_time": None,
    "max_iter": -1,
    "callback": None,
}


class SharedModel(NamedTuple):
    """An estimator and its validated data."""

    model: FoldModel
    X: Any
    y: Any
    """As a `Trial` has it."""
    weights: Floats
    estimator: Any
    """A copy of the kernel estimator, whose prediction methods take the engine's scores as X."""
    step_name: str | None
    """The kernel estimator's, in a Pipeline."""

    def decode_targets(self, y: Any) -> Any:
        """Return the caller's labels for class indices, and other targets unchanged."""
        return self.estimator.classes_[y] if is_classifier(self.estimator) else y

    def create_thread_pool(self, n_jobs: int | None) -> ThreadPool:
        if not RULES["n_jobs"].accepts(n_jobs):
            raise InvalidParameterError(f"n_jobs must be None or a nonzero int; got {n_jobs!r}")
        n_jobs = self.estimator.n_jobs if n_jobs is None else n_jobs
        return resources.create_thread_pool(resources.resolve_thread_count(n_jobs))

    @contextmanager
    def score_trials(
        self,
        trials: Iterable[Trial],
        trial_count: int,
        folds_per_trial: int,
        n_jobs: int | None,
        verbose: object,
    ) -> Iterator[Iterator[TrialScores]]:
        """Yield an iterator over the trials' scores. The counts may be estimates."""
        finished_count = 0

        def report_folds(count: int) -> None:
            nonlocal finished_count
            finished_count += count
            show_progress(finished_count, "folds")

        with (
            display_progress(trial_count * folds_per_trial, verbose) as show_progress,
            self.create_thread_pool(n_jobs) as pool,
        ):
            scorer = TrialScorer(self.X, self.weights, self.model, pool, report_folds)
            yield scorer.score_trials(trials, trial_count)


class _ScorePredictor(NamedTuple):
    """Has the methods of `Predictor` that the estimators call, for an X of finished scores."""

    n_classes: int

    def compute_scores(self, X: Floats, n_threads: int) -> Floats:
        return X

    def map_scores(self, function: Callable[[Floats], Any], X: Floats, n_threads: int) -> Any:
        return function(X)

    def predict_class_indices(self, X: Floats, n_threads: int) -> Indices:
        return count_votes(X, self.n_classes)


def describe_shared_model(
    estimator: Any, X: Any, y: Any, params: Mapping[str, Any] | None = None, groups: Any = None
) -> SharedModel | None:
    """Return None if scikit-learn's function must do the job, or must report its error."""
    params = dict(params or {})
    if get_config()["enable_metadata_routing"] and (params or groups is not None):
        return None
    step_name = None
    standardization = Standardization()
    if type(estimator) is Pipeline and estimator.steps:
        *transformers, (step_name, estimator) = estimator.steps
        transformers = [step for _, step in transformers if step not in (None, "passthrough")]
        if transformers:
            if len(transformers) > 1 or type(transformers[0]) is not StandardScaler:
                return None
            standardization = Standardization(transformers[0].with_mean, transformers[0].with_std)
    weights = params.pop(f"{step_name}__sample_weight" if step_name else "sample_weight", None)
    if params or type(estimator) not in KERNEL_ESTIMATORS:
        return None
    try:
        y = None if y is None else np.asarray(y)
        if y is not None and y.shape != (count_rows(X),):
            return None
        return _validate_model(copy.copy(estimator), X, y, weights, standardization, step_name)
    except ValueError, TypeError:
        return None


def _validate_model(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    standardization: Standardization,
    step_name: str | None,
) -> SharedModel | None:
    check_parameters(estimator)
    parameters = vars(estimator)
    if any(parameters.get(name, value) != value for name, value in REQUIRED_PARAMETERS.items()):
        return None
    parameters.pop("feature_names_in_", None)  # of an earlier fit
    X = check_kernel_input(estimator, X, estimator.kernel, reset=True)
    kernel = estimator._build_kernel()
    takes_counts = not kernel.is_user_supplied and kernel.formula.takes_counts
    if takes_counts and (standardization.centres or X.min() < 0):
        return None
    if any(standardization) and (
        kernel.is_user_supplied
        or (sp.issparse(X) and (standardization.centres or np.prod(X.shape) > MAX_DENSIFIED_VALUES))
    ):
        return None
    weights = check_weights(sample_weight, count_rows(X))
    targets = estimator._encode(y, weights)
    class_count = 1
    class_weights = targets.class_weights
    if is_classifier(estimator):
        class_count = len(estimator.classes_)
        class_weights = "balanced" if estimator.class_weight == "balanced" else class_weights
    formulation = estimator._build_formulation()
    formulation.group_rows(targets)  # checks the size of the model
    # A seed for probabilities would be drawn from the caller's generator.
    parameters.update(probability=False, n_outputs_=1, intercept_=None)
    options = estimator._build_options()._replace(verbose=False)
    estimator._prepare = lambda scores: (_ScorePredictor(class_count), scores, 1)
    model = FoldModel(formulation, kernel, options, standardization, class_count, class_weights)
    if targets.y is not None:
        y = targets.y
    return SharedModel(
        model, X, np.zeros(len(weights)) if y is None else y, weights, estimator, step_name
    )
