"""The nearest class mean in a kernel's feature space."""

import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine import Floats, Indices, Kernel, as_matrix, count_rows, take_rows, to_dense
from svmfast.engine.kernel.dataset import OVERFLOW_MESSAGE
from svmfast.engine.kernel.precomputed import create_dataset
from svmfast.engine.prediction.expansions import create_expansion
from svmfast.engine.prediction.predictor import BLOCK_VALUES, apply_in_blocks
from svmfast.engine.runtime.resources import create_thread_pool, resolve_thread_count
from svmfast.estimators import inputs
from svmfast.estimators.base import Estimator
from svmfast.estimators.parameters import check_parameters
from svmfast.estimators.prepared import prepared

_model_parts = operator.itemgetter("support_", "support_vectors_", "dual_coef_", "n_support_")


def _similarities(means: Any, X: Any, pool: ThreadPool) -> Floats:
    """The inner product of each row with each mean, given as an expansion."""
    return apply_in_blocks(
        lambda rows: means.compute_sums(rows, pool)[:, :, 0], X, BLOCK_VALUES // means.width + 1
    )


class KernelMeanClassifier(ClassifierMixin, Estimator):
    """Assigns a point to the class whose mean in feature space is nearest.

    A class's score is the point's average similarity to its rows, less half of their average
    similarity to each other. There is no solver and no C, so this is a quick test of a kernel.

    Parameters
    ----------
    kernel, degree, gamma, coef0, n_jobs
        As in `SVC`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    support_ : ndarray of shape (n_kept,)
        The rows of X whose weight is positive, grouped by class.
    n_support_ : ndarray of shape (n_classes,)
    dual_coef_ : ndarray of shape (n_kept,)
        Each of those rows' share of its class's weight.
    support_vectors_ : ndarray or CSR of shape (n_kept, n_features)
        Those rows. The linear kernel keeps the class means instead, and 'precomputed' nothing.
    intercept_ : ndarray of shape (n_classes,)
        Minus half of each mean's squared length; -inf for a class that has no weight.

    Examples
    --------
    >>> from svmfast import KernelMeanClassifier
    >>> model = KernelMeanClassifier(kernel="linear").fit([[0], [2], [5]], ["a", "a", "b"])
    >>> model.predict([[2.9], [3.1]]).tolist()
    ['a', 'b']
    """

    __slots__ = ("_prepared",)  # kept out of __dict__, and so out of every saved form

    def __init__(
        self,
        *,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        return inputs.set_kernel_tags(super().__sklearn_tags__(), self.kernel)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the class means. If this raises, the estimator stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Or a kernel matrix, or a sequence for a callable kernel, as in `SVC.fit`.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Weights within each class's mean. A row whose weight is not positive takes no part.
        """
        check_parameters(self)
        with (
            self._restored_on_error(),
            create_thread_pool(resolve_thread_count(self.n_jobs)) as pool,
        ):
            X = inputs.check_kernel_input(self, X, self.kernel, reset=True)
            self._fit(X, y, sample_weight, pool)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, pool: ThreadPool) -> None:
        n_rows = count_rows(X)
        self.classes_, labels = inputs.check_labels(self, y, n_rows)
        inputs.require_two_classes(self.classes_)
        weights = inputs.check_weights(sample_weight, n_rows)
        weights /= weights.max()  # so that their sums cannot overflow
        kernel = Kernel(self.kernel, self.gamma, self.degree, self.coef0)
        kernel = create_dataset(X, kernel, pool).kernel
        self._kernel_name, self._gamma, self._degree, self._coef0 = kernel

        order = labels.argsort(kind="stable")
        self.support_ = rows = order[weights[order] > 0]
        self.n_support_ = counts = np.bincount(labels[rows], minlength=len(self.classes_))
        self.dual_coef_ = coef = weights[rows] / np.bincount(labels, weights)[labels[rows]]
        edges, lengths = np.append(0, counts.cumsum()), np.zeros(len(counts))

        def vectors(chosen: Indices) -> Any:
            return chosen if kernel.name == "precomputed" else take_rows(X, chosen)

        if kernel.name == "linear":
            means = as_matrix(sp.csr_array((coef, rows, edges), (len(counts), n_rows)) @ X)
            self.support_vectors_, lengths = means, (means * means).sum(axis=1)
        else:
            self.support_vectors_ = (
                np.empty((0, 0)) if self.kernel == "precomputed" else vectors(rows)
            )
            for label in counts.nonzero()[0]:  # a mean's length needs only its own class's rows
                own = slice(edges[label], edges[label + 1])
                mean = create_expansion(
                    kernel, vectors(rows[own]), counts[[label]], coef[None, own], pool
                )
                lengths[label] = (
                    coef[own] @ _similarities(mean, take_rows(X, rows[own]), pool)[:, 0]
                )
        if not np.isfinite(lengths).all():
            raise ValueError(OVERFLOW_MESSAGE)
        self.intercept_ = np.where(counts > 0, -lengths / 2, -np.inf)

    def _means(self, pool: ThreadPool) -> Any:
        """The means as an expansion. Compiled code reads them, so their sizes are checked first."""
        support, vectors, coef, counts = _model_parts(vars(self))
        kernel = Kernel(self._kernel_name, self._gamma, self._degree, self._coef0)
        vectors = support if kernel.name == "precomputed" else vectors
        if not (
            counts.min() >= 0
            and count_rows(vectors) == counts.sum() == len(coef)
            and (kernel.is_user_supplied or vectors.shape[1:] == (self.n_features_in_,))
        ):
            raise ValueError(
                "The fitted arrays of KernelMeanClassifier no longer agree. Fit it again."
            )
        return create_expansion(kernel, vectors, counts, coef[None], pool)

    def _scores(self, X: Any) -> tuple[Floats, Any]:
        """The scores in two terms, of which the second is the same for every class."""
        self._require_fitted()
        X = inputs.check_kernel_input(self, X, self._kernel_name, reset=False)
        if self._kernel_name != "linear":
            parts = _model_parts(vars(self))
            large = parts[0], parts[2], None if callable(self._kernel_name) else parts[1]
            with create_thread_pool(resolve_thread_count(self.n_jobs)) as pool:
                means = prepared(self, parts, large, parts[3:], lambda: self._means(pool))
                return _similarities(means, X, pool) + self.intercept_, 0.0
        means, is_used = self.support_vectors_, self.n_support_ > 0
        if sp.issparse(means):
            return to_dense(X @ means.T) + self.intercept_, 0.0
        # Far from the origin, the shared term would round the classes' differences away.
        centre = means[is_used].mean(axis=0)
        offsets = np.where(is_used, ((means - centre) * (means + centre)).sum(axis=1) / 2, np.inf)
        return X @ (means - centre).T - offsets, (X @ centre - centre @ centre / 2)[:, None]

    def decision_function(self, X: Any) -> Floats:
        """Score each row.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            For two classes, shape (n_samples,): the second's score less the first's.
        """
        scores, shared = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores + shared

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the class of the nearest mean, shape (n_samples,)."""
        scores, _ = self._scores(X)
        return self.classes_.take(scores.argmax(axis=1))
