"""The kernels, one row at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .inputs import Array, dense


def _ratio(top: Array, bottom: Array, otherwise: float) -> Array:
    return np.divide(top, bottom, out=np.full(top.shape, float(otherwise)), where=bottom > 0)


@dataclass(kw_only=True, eq=False)
class KernelModel:
    """A model that compares points with its training rows through a kernel."""

    kernel: str = "rbf"
    gamma: float | str = "scale"
    degree: int = 3
    coef0: float = 0.0

    def _remember(self, X: Any) -> None:
        self._X = dense(X)
        if self.gamma == "scale":
            variance = float(self._X.var())
            self._gamma = 1 / (self._X.shape[1] * variance) if variance else 1.0
        elif self.gamma == "auto":
            self._gamma = 1 / self._X.shape[1]
        else:
            self._gamma = float(self.gamma)

    def _select(self, rows: Array) -> Array:
        """Return training rows as `_similarity` wants them: by number if precomputed."""
        return rows if self.kernel == "precomputed" else self._X[rows]

    def _similarity(self, x: Array, others: Array) -> Array:
        """Return the kernel between the point `x` and each of `others`."""
        match self.kernel:
            case "precomputed":
                return x[others]
            case "linear":
                return others @ x
            case "poly":
                return (self._gamma * (others @ x) + self.coef0) ** self.degree
            case "sigmoid":
                return np.tanh(self._gamma * (others @ x) + self.coef0)
            case "rbf":
                return np.exp(-self._gamma * ((others - x) ** 2).sum(axis=1))
            case "laplacian":
                return np.exp(-self._gamma * abs(others - x).sum(axis=1))
            case "chi2":
                terms = _ratio((others - x) ** 2, others + x, otherwise=0)
                return np.exp(-self._gamma * terms.sum(axis=1))
            case "tanimoto":
                return _ratio(others @ x, (others * others).sum(axis=1) + x @ x - others @ x, 1)
            case "minmax":
                smaller, larger = np.minimum(others, x), np.maximum(others, x)
                return _ratio(smaller.sum(axis=1), larger.sum(axis=1), otherwise=1)
            case "intersection":
                return np.minimum(others, x).sum(axis=1)
        raise ValueError(f"unknown kernel {self.kernel!r}")

    def _expand(self, X: Any, coefficients: Array) -> Array:
        """Return K(X, training rows) @ coefficients.T, of shape (n_queries, n_expansions)."""
        support = np.flatnonzero(coefficients.any(axis=0))
        others, coefficients = self._select(support), coefficients[:, support]
        return np.array([coefficients @ self._similarity(x, others) for x in dense(X)])
