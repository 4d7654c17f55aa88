"""SVMs for raw tables."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from svmfast._core.prediction.votes import compute_ovr_scores, count_votes
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.pairs import list_class_pairs
from svmfast.engine import Floats, WeightedTargets
from svmfast.engine.formulations.svr import compute_target_spread
from svmfast.engine.prediction.calibration import couple_probabilities, fit_model_sigmoids
from svmfast.engine.prediction.predictor import BLOCK_VALUES, apply_in_blocks
from svmfast.estimators import inputs
from svmfast.estimators.auto.base import AutoEstimator
from svmfast.estimators.classifiers import SVC
from svmfast.estimators.regressors import SVR
from svmfast.estimators.tuning.scoring import compute_pooled_auc

# The tube's width follows the held-out RMS error, in standard deviations of the target.
EPSILON_PER_ERROR = 0.3
MIN_EPSILON = 0.01
MAX_CALIBRATION_SLOPE = 2.0  # beyond, a regression's held-out scores are mostly noise


def _compute_moments(values: Floats) -> tuple[float, float, float, float]:
    """Return the mean, the standard deviation or 1, the minimum and the maximum."""
    return values.mean(), compute_target_spread(values), values.min(), values.max()


class AutoSVC(ClassifierMixin, AutoEstimator):
    """Classification of a raw table, with the encoding and all parameters chosen from the data.

    Parameters
    ----------
    scoring : str or callable, optional
        What the choices maximise. The default is ROC AUC for two classes, and otherwise accuracy.
        A callable gets an estimator and an X that serve only to call the prediction methods.
    cv : int, splitter or iterable, optional
        The default is three shuffled folds. A split is subsampled to 4,000 training rows, and
        splits are used until 1,800 rows have been held out, or ten splits. A partition into more
        folds, such as leave-one-out, is merged into ten.
    class_weight : dict or 'balanced', optional
        Multiplies the weights of a class's rows, in the fits and in the probabilities.
    max_time : float, optional
        Seconds, of which the search gets half. The result is then one model, and no ensemble.
    n_jobs : int, optional
        Threads. None is every core that this process may use.
    verbose : bool, default=False
        Whether to show a progress bar.
    random_state : int or RandomState, optional
        Seeds the folds and the subsamples.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    column_types_ : list of str
        For each column: 'number', 'date', 'category', or 'identifier' if it is ignored.
    feature_importances_ : ndarray of shape (n_features,)
        The mean squared change of the scores when a column is shuffled, scaled to a sum of 1.
    estimators_ : list of SVC
        Up to three models of the encoded and scaled features, whose scores are averaged.
    best_params_ : list of dict
        For each of them: its weight, kernel, C, gamma, max_support and transforms.
    validation_score_ : float
        ``scoring``, or else `score`, on the held-out rows. The choices were made on these rows,
        and the models had fewer training rows than the final ones.

    Examples
    --------
    >>> from svmfast import AutoSVC
    >>> table = {"colour": ["red", "blue", None] * 10, "size": [1.5, None, 2.5] * 10}
    >>> model = AutoSVC().fit(table, ["yes", "no", "no"] * 10)
    >>> model.predict({"colour": ["Red"], "size": [1.4]}).tolist()
    ['yes']
    """

    _model_class = SVC
    class_weight: dict[Any, float] | str | None

    def __init__(
        self,
        *,
        scoring: Any = None,
        cv: Any = None,
        class_weight: dict[Any, float] | str | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    def _encode_targets(self, y: Any, weights: Floats) -> tuple[Any, Floats]:
        self.classes_, labels = inputs.check_labels(self, y, len(weights))
        inputs.require_two_classes(self.classes_)
        class_weights = inputs.class_weights(self.class_weight, self.classes_, labels, weights)
        return labels, WeightedTargets(labels, weights, class_weights).compute_costs()

    def _fit_model(self, model: Any, Z: Floats, y: Any, weights: Floats) -> Any:
        """Fit with a problem for every pair, by adding a row of weight 0 for an absent class."""
        absent = np.setdiff1d(np.arange(len(self.classes_)), y)
        if len(absent):
            Z = np.vstack([Z, Z[:1].repeat(len(absent), axis=0)])
            y = np.append(y, absent)
            weights = np.append(weights, np.zeros(len(absent)))
        return model.fit(Z, y, weights)

    def _compute_default_score(self, scores: Floats, y: Any, weights: Floats) -> Any:
        class_count = len(self.classes_)
        if class_count == 2:
            return compute_pooled_auc(-scores[:, 0], y, weights)
        accuracy = np.average(count_votes(scores, class_count) == y, weights=weights)
        return accuracy, compute_pooled_auc(compute_ovr_scores(scores, class_count), y, weights)

    def _calibrate(self, scores: Floats, y: Any, weights: Floats) -> None:
        class_count = len(self.classes_)
        pair_indices = np.zeros((class_count, class_count), np.intp)
        first, second = list_class_pairs(class_count).T
        pair_indices[first, second] = pair_indices[second, first] = np.arange(len(first))
        own_pairs = pair_indices[~np.eye(class_count, dtype=bool)].reshape(class_count, -1)
        own_scores = np.take_along_axis(scores, own_pairs[y], axis=1).T
        groups = [(y == label).nonzero()[0] for label in range(class_count)]
        slopes, offsets = fit_model_sigmoids(own_scores, y, weights, groups, ThreadPool())
        self._calibration = np.array([slopes, offsets])

    def predict_proba(self, X: Any) -> Floats:
        """Return calibrated probabilities, of shape (n_samples, n_classes)."""
        scores = self._compute_scores(X)
        class_count = len(self.classes_)
        slopes, offsets = self._calibration
        return apply_in_blocks(
            lambda block: couple_probabilities(block, slopes, offsets, class_count),
            scores,
            BLOCK_VALUES // class_count**2 + 1,
        )

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def decision_function(self, X: Any) -> Floats:
        """Return the log odds of ``classes_[1]``; with more classes, the log probabilities."""
        self._require_fitted()
        if len(self.classes_) > 2:
            return self.predict_log_proba(X)
        (slope,), (offset,) = self._calibration
        return slope * self._compute_scores(X)[:, 0] + offset

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's most probable class."""
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]


class AutoSVR(RegressorMixin, AutoEstimator):
    """Regression on a raw table, with the encoding and all parameters chosen from the data.

    The parameters and the attributes are those of `AutoSVC`, without the classes. The default
    ``scoring`` is R². The target is standardised, after a logarithm if that validates better.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from svmfast import AutoSVR
    >>> X, y = load_diabetes(return_X_y=True)
    >>> AutoSVR().fit(X, y).validation_score_ > 0.4
    True
    """

    _model_class = SVR

    def __init__(
        self,
        *,
        scoring: Any = None,
        cv: Any = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    def _encode_targets(self, y: Any, weights: Floats) -> tuple[Any, Floats]:
        y = inputs.check_targets(self, y, len(weights))
        kept = y[weights > 0]
        variants = [kept, np.log(kept)] if kept.min() > 0 else [kept]
        self._target_moments = np.array([_compute_moments(values) for values in variants])
        return y, weights

    def _allows_log_target(self) -> bool:
        return len(self._target_moments) > 1

    def _transform_targets(self, y: Any, uses_log_target: bool) -> Any:
        mean, scale, *_ = self._target_moments[int(uses_log_target)]
        return ((np.log(y) if uses_log_target else y) - mean) / scale

    def _convert_scores(self, scores: Floats, uses_log_target: bool) -> Floats:
        """Return the predictions as standardised targets."""
        if not uses_log_target:
            return scores
        mean, scale, _, maximum = self._target_moments[1]
        return self._transform_targets(np.exp(np.minimum(mean + scale * scores, maximum)), False)

    def _fit_line(self, scores: Floats, y: Floats, weights: Floats) -> Floats:
        """Return the slope and the offset that take standardised scores to the targets' mean.

        The epsilon-insensitive loss estimates about the median, which a skewed target shifts.
        """
        x = scores[:, 0]
        y = self._transform_targets(y, False)
        x_mean, y_mean = np.average([x, y], axis=1, weights=weights)
        variance, covariance = np.average(
            (x - x_mean) * [x - x_mean, y - y_mean], axis=1, weights=weights
        )
        slope = np.clip(covariance / variance, 0, MAX_CALIBRATION_SLOPE) if variance else 1.0
        mean, scale, minimum, _ = self._target_moments[0]
        lowest = (minimum - mean) / scale
        turns_negative = mean + scale * (y_mean + slope * (lowest - x_mean)) < 0 <= minimum
        if turns_negative and x_mean > lowest:  # the line then keeps the smallest target in place
            slope = (y_mean - lowest) / (x_mean - lowest)
        return np.array([slope, y_mean - slope * x_mean])

    def _compute_default_score(self, scores: Floats, y: Any, weights: Floats) -> Any:
        slope, offset = self._fit_line(scores, y, weights)
        residuals = slope * scores[:, 0] + offset - self._transform_targets(y, False)
        return -np.average(residuals * residuals, weights=weights)

    def _select_epsilon(self, scores: Floats, y: Any, weights: Floats) -> float | None:
        error = np.sqrt(-self._compute_default_score(scores, y, weights))
        return float(max(EPSILON_PER_ERROR * error, MIN_EPSILON))

    def _calibrate(self, scores: Floats, y: Any, weights: Floats) -> None:
        self._calibration = self._fit_line(scores, y, weights)[:, None]

    def predict(self, X: Any) -> Floats:
        """Return the predictions, of shape (n_samples,), within the training targets' range."""
        scores = self._compute_scores(X)[:, 0]
        (slope,), (offset,) = self._calibration
        mean, scale, minimum, maximum = self._target_moments[0]
        return np.clip(mean + scale * (slope * scores + offset), minimum, maximum)
