"""Puts our estimators under the names of ``sklearn.svm``, for code that cannot be edited."""

from collections.abc import Callable
from typing import Any

import sklearn.svm
from joblib.parallel import LokyBackend, register_parallel_backend

import svmfast
from svmfast.export.scikit_learn import SKLEARN_SVMS


def patch_sklearn() -> None:
    """Make the estimators of ``sklearn.svm`` svmfast's, here and in joblib's worker processes.

    Call it before importing the code that uses them. Calling it again changes nothing.

    Examples
    --------
    >>> import sklearn.svm, svmfast
    >>> svmfast.patch_sklearn()
    >>> sklearn.svm.SVC is svmfast.SVC
    True
    >>> svmfast.unpatch_sklearn()
    """
    # sklearn.svm._classes stays as it is: scikit-learn's pickles find their classes there.
    vars(sklearn.svm).update({name: getattr(svmfast, name) for name in SKLEARN_SVMS})
    register_parallel_backend("loky", _PatchedWorkers)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Names that were imported meanwhile stay svmfast's."""
    vars(sklearn.svm).update(SKLEARN_SVMS)
    register_parallel_backend("loky", LokyBackend)


class _PatchedWorkers(LokyBackend):
    """joblib's default backend. An unpatched worker would find ``isinstance(model, SVC)`` false."""

    def configure(self, *arguments: Any, **options: Any) -> int:
        asked = getattr(self, "backend_kwargs", {}) | options
        own_start = asked.get("initializer"), asked.get("initargs", ())
        options.update(initializer=_start_worker, initargs=own_start)
        return super().configure(*arguments, **options)


def _start_worker(initializer: Callable[..., object] | None, arguments: tuple[Any, ...]) -> None:
    patch_sklearn()
    if initializer:
        initializer(*arguments)
