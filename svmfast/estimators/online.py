"""OnlineSVC."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from svmfast.engine import Floats, Indices
from svmfast.engine.linear.online import Stream, learn
from svmfast.engine.linear.problem import Data
from svmfast.engine.runtime.resources import resolve_thread_count
from svmfast.estimators import inputs
from svmfast.estimators.linear_base import LinearClassifier
from svmfast.estimators.parameters import (
    BOOLEAN,
    POSITIVE,
    RULES,
    check_parameters,
    draw_seed,
    integer,
)

_RULES = {
    **RULES,
    "alpha": POSITIVE,
    "fit_intercept": BOOLEAN,
    "max_iter": integer(1),
    "shuffle": BOOLEAN,
}


class OnlineSVC(LinearClassifier):
    """Linear hinge-loss classifier that learns from a stream, by averaged stochastic descent.

    For each class against the rest it approaches the minimum of ``alpha / 2 * |w|^2`` plus the
    mean hinge loss. It has no stopping rule: for data that fit in memory, prefer `LinearSVC`.

    Parameters
    ----------
    alpha : float, default=3e-6
        The weight of the penalty. On n rows it matches ``LinearSVC(C=1 / (alpha * n))``.
    fit_intercept : bool, default=True
        The intercept is the weight of a constant feature of value 1.
    max_iter : int, default=5
        Passes over the rows in `fit`. `partial_fit` makes one.
    shuffle : bool, default=True
        Visit the rows of each pass in random order.
    class_weight : dict or 'balanced', default=None
        Factors on each class's loss. 'balanced' needs all the rows, and so `fit`.
    random_state : int or RandomState, default=None
        Seeds the order. None is as 0.
    n_jobs : int, default=None
        Threads, over which classes are shared out. None uses the cores that the process may use.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
    intercept_ : ndarray of shape (n_classes,) or (1,)
    classes_ : ndarray of shape (n_classes,)
    n_iter_ : int
        Passes in the last call.
    n_steps_ : int
        Rows visited so far.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    Examples
    --------
    >>> from svmfast import OnlineSVC
    >>> model = OnlineSVC()
    >>> for X, y in [([[-2], [2]], [0, 1]), ([[3], [-1]], [1, 0])]:
    ...     model = model.partial_fit(X, y, classes=[0, 1])
    >>> model.predict([[-4], [4]])
    array([0, 1])
    """

    alpha: float
    fit_intercept: bool
    max_iter: int
    shuffle: bool
    class_weight: Any
    random_state: Any
    n_jobs: int | None

    def __init__(
        self,
        *,
        alpha: float = 3e-6,
        fit_intercept: bool = True,
        max_iter: int = 5,
        shuffle: bool = True,
        class_weight: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget what was learnt, and make `max_iter` passes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on the loss. A row whose weight is not positive takes no part.

        Returns
        -------
        self
        """
        check_parameters(self, _RULES)
        with self._restored_on_error():
            X = inputs.check_samples(self, X, reset=True, compact=True)
            data = Data(X, float(self.fit_intercept))
            classes, labels = inputs.check_labels(self, y, data.n_rows)
            weights = self._weights(sample_weight, classes, labels)
            return self._learn(None, data, classes, labels, weights, self.max_iter)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over more rows. A call that fails or is interrupted learns nothing.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        classes : array-like of shape (n_classes,), default=None
            Every label that the stream may hold. The first call needs it.
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on the loss. A row whose weight is not positive takes no part.

        Returns
        -------
        self
        """
        check_parameters(self, _RULES)
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' needs all the rows, so partial_fit cannot use it. "
                "Pass a dict of weights."
            )
        stream = None
        if self.__sklearn_is_fitted__():
            stream = Stream(self._sums, self._first_step, self.n_steps_)
            if classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(f"classes={classes!r} differs from the earlier {self.classes_!r}")
        elif classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        classes = np.unique(classes) if stream is None else self.classes_
        with self._restored_on_error():
            X = inputs.check_samples(self, X, reset=stream is None, compact=True)
            data = Data(X, float(self.fit_intercept))
            present, labels = inputs.check_labels(self, y, data.n_rows)
            if len(unknown := present[~np.isin(present, classes)]):
                raise ValueError(f"y has labels that are not in classes: {unknown[:10].tolist()}")
            labels = classes.searchsorted(present)[labels]
            weights = self._weights(sample_weight, classes, labels)
            return self._learn(stream, data, classes, labels, weights, 1)

    def _weights(self, sample_weight: Any, classes: NDArray[Any], labels: Indices) -> Floats:
        inputs.require_two_classes(classes)
        weights = inputs.check_weights(sample_weight, len(labels))
        return weights * inputs.class_weights(self.class_weight, classes, labels, weights)[labels]

    def _learn(
        self,
        stream: Stream | None,
        data: Data,
        classes: NDArray[Any],
        labels: Indices,
        weights: Floats,
        n_epochs: int,
    ) -> Self:
        if stream is None:
            if not weights.any():
                raise ValueError("class_weight leaves none of the first rows a positive weight")
            stream = Stream.begin(data, weights, len(classes))
        rows = weights.nonzero()[0]
        random = np.random.default_rng([draw_seed(self.random_state), stream.n_steps])

        def generate_orders() -> Iterator[Indices]:
            """Yield `rows` for each epoch, shuffled in place so that an epoch allocates nothing."""
            for _ in range(n_epochs):
                if self.shuffle:
                    random.shuffle(rows)
                yield rows

        orders = generate_orders()
        n_threads = resolve_thread_count(self.n_jobs)
        stream, average = learn(stream, data, labels, weights, orders, self.alpha, n_threads)
        self._sums, self._first_step, self.n_steps_ = stream.sums, stream.first_step, stream.n_steps
        self.classes_, self.n_iter_ = classes, n_epochs
        self.coef_, self.intercept_ = average[:, :-1], average[:, -1] * data.bias
        return self
