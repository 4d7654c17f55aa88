"""What every svmfast estimator shares: a versioned state made of plain values."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from svmfast.estimators import schema

try:
    from sklearn.utils.metadata_routing import AutoRequestMixin
except ImportError:

    class AutoRequestMixin:  # type: ignore[no-redef]
        """Under scikit-learn 1.9, no estimator requests ``sample_weight`` by default."""


class Estimator(AutoRequestMixin, BaseEstimator):
    """Fitted state is arrays, sparse matrices, numbers and strings in ``__dict__``."""

    _fitted_marker = "intercept_"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Our slots hold caches, and work without this list of their names. FrozenEstimator would
        # take the list for its own, and refuse to be copied.
        if cls.__module__.startswith("svmfast."):
            cls.__slots__ = ()

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments, given as its ``locals()``."""
        self.__dict__.update(arguments)
        del self.__dict__["self"]

    @contextmanager
    def _restored_on_error(self) -> Iterator[dict[str, Any]]:
        """Yield the state before a fit, and put it back if the fit raises."""
        before = dict(vars(self))
        try:
            yield before
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted_marker in vars(self)

    def _require_fitted(self) -> None:
        if self._fitted_marker not in vars(self):
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with "
                "appropriate arguments before using this estimator."
            )

    def __getstate__(self) -> dict[str, Any]:
        kind: type = type(self)
        state = schema.pack(kind, self.__dict__)
        if self._fitted_marker in vars(self) and "device" in schema.layout(kind)[1]:
            state["device"] = "cpu"  # a fitted model must open on any machine
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        schema.unpack(self, state)
