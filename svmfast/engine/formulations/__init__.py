"""Each kind of kernel model, as data for the one dual problem that `problems.py` describes."""

from svmfast.engine.formulations.base import Formulation
from svmfast.engine.formulations.c_svc import CSvcFormulation
from svmfast.engine.formulations.nu_svc import NuSvcFormulation
from svmfast.engine.formulations.nu_svr import NuSvrFormulation
from svmfast.engine.formulations.one_class import OneClassFormulation
from svmfast.engine.formulations.quantile import QuantileFormulation
from svmfast.engine.formulations.svr import SvrFormulation

LIBSVM_FORMULATIONS: dict[str, type[Formulation]] = {
    formulation.model_kind: formulation
    for formulation in (
        CSvcFormulation,
        NuSvcFormulation,
        SvrFormulation,
        NuSvrFormulation,
        OneClassFormulation,
    )
}
"""The formulation for each kind of model that LIBSVM's files and command line have."""

__all__ = [
    "LIBSVM_FORMULATIONS",
    "CSvcFormulation",
    "Formulation",
    "NuSvcFormulation",
    "NuSvrFormulation",
    "OneClassFormulation",
    "QuantileFormulation",
    "SvrFormulation",
]
