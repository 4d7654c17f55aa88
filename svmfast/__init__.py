"""Fast, exact support vector machines: a drop-in for ``sklearn.svm``."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Names load on first use, so that the command line does not wait for scikit-learn.
_HOMES = {
    "SVC": "estimators.classifiers",
    "NuSVC": "estimators.classifiers",
    "SVR": "estimators.regressors",
    "NuSVR": "estimators.regressors",
    "QuantileSVR": "estimators.regressors",
    "OneClassSVM": "estimators.outliers",
    "AutoSVC": "estimators.auto.estimators",
    "AutoSVR": "estimators.auto.estimators",
    "SVCCV": "estimators.search",
    "SVRCV": "estimators.search",
    "LinearSVC": "estimators.linear",
    "LinearSVR": "estimators.linear",
    "LinearSVCCV": "estimators.linear_search",
    "LinearSVRCV": "estimators.linear_search",
    "l1_min_c": "estimators.linear_bounds",
    "OnlineSVC": "estimators.online",
    "KernelMeanClassifier": "estimators.kernel_mean",
    "from_sklearn": "export",
    "to_onnx": "export",
    "to_sklearn": "export",
    "read_model": "estimators.model_files",
    "write_model": "estimators.model_files",
    "load": "saving",
    "save": "saving",
    "trusted_types": "saving.pipelines",
    "patch_sklearn": "patch",
    "unpatch_sklearn": "patch",
}
_SUBMODULES = (
    "dask", "feature_selection", "inspection", "io", "model_selection", "plot", "reference",
)  # fmt: skip
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from svmfast.estimators.auto.estimators import AutoSVC as AutoSVC
    from svmfast.estimators.auto.estimators import AutoSVR as AutoSVR
    from svmfast.estimators.classifiers import SVC as SVC
    from svmfast.estimators.classifiers import NuSVC as NuSVC
    from svmfast.estimators.kernel_mean import KernelMeanClassifier as KernelMeanClassifier
    from svmfast.estimators.linear import LinearSVC as LinearSVC
    from svmfast.estimators.linear import LinearSVR as LinearSVR
    from svmfast.estimators.linear_bounds import l1_min_c as l1_min_c
    from svmfast.estimators.linear_search import LinearSVCCV as LinearSVCCV
    from svmfast.estimators.linear_search import LinearSVRCV as LinearSVRCV
    from svmfast.estimators.model_files import read_model as read_model
    from svmfast.estimators.model_files import write_model as write_model
    from svmfast.estimators.online import OnlineSVC as OnlineSVC
    from svmfast.estimators.outliers import OneClassSVM as OneClassSVM
    from svmfast.estimators.regressors import SVR as SVR
    from svmfast.estimators.regressors import NuSVR as NuSVR
    from svmfast.estimators.regressors import QuantileSVR as QuantileSVR
    from svmfast.estimators.search import SVCCV as SVCCV
    from svmfast.estimators.search import SVRCV as SVRCV
    from svmfast.export import from_sklearn as from_sklearn
    from svmfast.export import to_onnx as to_onnx
    from svmfast.export import to_sklearn as to_sklearn
    from svmfast.patch import patch_sklearn as patch_sklearn
    from svmfast.patch import unpatch_sklearn as unpatch_sklearn
    from svmfast.saving import load as load
    from svmfast.saving import save as save
    from svmfast.saving.pipelines import trusted_types as trusted_types


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"svmfast.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'svmfast' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"svmfast.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
