"""LIBSVM's model files, to and from the engine's `KernelModel`."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmfast.engine import FORMULAS, Floats, Kernel, KernelModel, all_finite
from svmfast.engine.prediction.model import ModelKind
from svmfast.io.header import Header, are_integers
from svmfast.io.liblinear import LiblinearModel, read_weights
from svmfast.io.rows import join, read_rows, write_rows
from svmfast.io.streams import File, FormatError, name_of, reading, replacing
from svmfast.io.tables import Schema

# Both are in the order of the numbers that svm-train gives them.
KINDS: dict[str, ModelKind] = {
    "c_svc": "SVC",
    "nu_svc": "NuSVC",
    "one_class": "OneClassSVM",
    "epsilon_svr": "SVR",
    "nu_svr": "NuSVR",
}
KERNELS = {
    "linear": "linear",
    "polynomial": "poly",
    "rbf": "rbf",
    "sigmoid": "sigmoid",
    "precomputed": "precomputed",
}
# Every kernel that the command line takes. Only a table's model can hold those beyond LIBSVM's.
KERNEL_PARAMETERS = {name: formula.parameters for name, formula in FORMULAS.items()}
KERNEL_PARAMETERS["precomputed"] = ()
N_MARKS = 10


@dataclass
class LibsvmModel:
    """All that a model file holds."""

    model: KernelModel
    labels: Floats = field(default_factory=lambda: np.empty(0))
    """A classifier's labels, in the model's class order."""
    laplace_scale: float | None = None
    """The spread of a regressor's errors, if it was estimated."""
    density_marks: Floats = field(default_factory=lambda: np.empty(0))
    """The scores at which a one-class model's probability steps up by a tenth, or none."""
    schema: Schema | None = None
    """Our addition to the format, for a model that was trained on a table."""


def check_kernel(name: Any) -> None:
    """Refuse a kernel that LIBSVM's format lacks."""
    if name not in KERNELS.values():
        kernel = "a callable kernel" if callable(name) else f"the {name} kernel"
        raise ValueError(
            f"A LIBSVM model file cannot hold {kernel}, only {', '.join(KERNELS)}."
            + " Use svmfast.save in Python, or train on a table" * (not callable(name))
        )


def _read_kernel(header: Header, schema: Schema | None) -> Kernel:
    others = {name: name for name in KERNEL_PARAMETERS if schema}
    name = header.choice("kernel_type", KERNELS | others)
    parameters: dict[str, Any] = {
        key: (header.integers if key == "degree" else header.numbers)(key, 1).item()
        for key in KERNEL_PARAMETERS[name]
    }
    if parameters.get("gamma", 0) < 0:
        raise header.error("gamma", "is negative")
    return Kernel(name, **parameters)


def read_text(file: File, *, zero_based: bool) -> LibsvmModel | LiblinearModel:
    """Read a model file. The support vectors are CSR, as wide as their largest index."""
    name = name_of(file)
    with reading(file) as stream:
        header = Header(stream, name)
        if "solver_type" in header.entries:
            return read_weights(header, stream)
        schema = header.schema()
        kind, kernel = header.choice("svm_type", KINDS), _read_kernel(header, schema)
        n_classes = header.integers("nr_class", 1, least=2).item()
        if kind not in ("SVC", "NuSVC") and n_classes != 2:
            raise header.error("nr_class", "must be 2 for this svm_type")
        n_pairs = n_classes * (n_classes - 1) // 2
        intercept = -header.numbers("rho", n_pairs)
        total = header.integers("total_sv", 1)
        blocks = read_rows(
            stream,
            name,
            zero_based=zero_based or kernel.name == "precomputed" or bool(schema),
            n_leading=n_classes - 1,
            leading_name="coefficient",
            line=header.n_lines + 1,
            whole_lines=True,
        )
        rows = join(blocks)
    found = len(rows.lengths)
    header.check_count(found, total.item(), "support vectors")

    support, vectors = np.arange(found, dtype=np.int32), rows.matrix()
    if kernel.name == "precomputed":
        serials = rows.matrix(1).toarray().ravel()
        if not are_integers(serials).all() or (serials < 1).any():
            raise FormatError(f"{name}: each support vector needs '0:n', its row's number from 1")
        support, vectors = serials.astype(np.int32) - 1, np.empty((0, 0))
    dual_coef = np.ascontiguousarray(rows.leading.reshape(found, n_classes - 1).T)
    model = KernelModel(kind, kernel, support, vectors, total, dual_coef, intercept)
    labels = header.labels(n_classes) if model.is_classifier else np.empty(0)
    if schema and (
        kernel.name == "precomputed"
        or vectors.shape[1] > len(schema.columns)
        or sorted(labels) != list(range(len(schema.classes)))
    ):
        raise header.error("table", "does not fit the rest of the model")
    content = LibsvmModel(model, labels, schema=schema)
    if not model.is_classifier:
        if kind != "OneClassSVM" and "probA" in header.entries:
            content.laplace_scale = header.numbers("probA", 1).item()
        if kind == "OneClassSVM" and "prob_density_marks" in header.entries:
            content.density_marks = header.numbers("prob_density_marks", N_MARKS)
            if (content.density_marks[1:] < content.density_marks[:-1]).any():
                raise header.error("prob_density_marks", "must be in ascending order")
        return content

    model.n_support = header.integers("nr_sv", n_classes)
    if model.n_support.sum(dtype=np.int64) != found:
        raise header.error("nr_sv", f"does not add up to total_sv, {found}")
    if header.entries.keys() & {"probA", "probB"}:
        model.prob_a = header.numbers("probA", n_pairs)
        model.prob_b = header.numbers("probB", n_pairs)
    return content


def write_text(file: File, content: LibsvmModel, *, zero_based: bool) -> None:
    """Write a model file in which every number reads back the same."""
    model, kernel = content.model, content.model.kernel
    name, schema = str(kernel.name), content.schema
    if not schema:
        check_kernel(kernel.name)
    n_rows, total = model.dual_coef.shape
    scale = [] if content.laplace_scale is None else [content.laplace_scale]
    entries = {
        **{key: [getattr(kernel, key)] for key in KERNEL_PARAMETERS[name]},
        "nr_class": [n_rows + 1],
        "total_sv": [total],
        "rho": -model.intercept,
        "label": content.labels,
        "probA": model.prob_a if model.is_classifier else scale,
        "probB": model.prob_b,
        "prob_density_marks": content.density_marks,
        "nr_sv": model.n_support if model.is_classifier else [],
    }
    lines = [f"svm_type {_key_of(KINDS, model.kind)}"]
    lines.append(f"kernel_type {_key_of(KERNELS, name)}")
    if schema:
        lines.insert(0, f"table {json.dumps(schema._asdict(), allow_nan=False)}")
    for key, values in entries.items():
        if not all_finite(np.asarray(values, np.float64)):
            raise ValueError(f"The model's {key} is not finite")
        if len(values):
            lines.append(" ".join([key, *(f"{value:.17g}" for value in values)]))
    vectors = model.support_vectors
    if kernel.name == "precomputed":
        vectors, zero_based = sp.csr_matrix(model.support[:, None] + 1.0), True
    with replacing(file) as stream:
        stream.write("\n".join([*lines, "SV", ""]).encode())
        write_rows(stream, model.dual_coef.T, vectors, zero_based=zero_based or bool(schema))


def _key_of(table: dict[str, Any], value: str) -> str:
    return next((key for key in table if table[key] == value), value)
