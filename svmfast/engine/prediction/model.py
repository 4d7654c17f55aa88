"""A fitted kernel model, as arrays."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmfast._core.smo.pairs import list_class_pairs
from svmfast.engine.data.matrices import Floats, find_columns_to_renumber, renumber_columns
from svmfast.engine.kernel.formulas import Kernel

# A sum of coefficients below this fraction of their absolute sum is rounding error around 0.
ZERO_SUM_TOLERANCE = 1e-11

type ModelKind = Literal["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]


@dataclass
class KernelModel:
    """A fitted model in LIBSVM's layout, with ``intercept = -rho``.

    Support vectors are grouped by class. Pairs run (0, 1), (0, 2), ...; in pair (i, j), class i's
    coefficients are in row j - 1 of ``dual_coef`` and class j's in row i, and a positive score
    means class i, for two classes too. Other models have one group, and a row and an intercept
    for each output; a positive score then means that a row has the label.
    """

    kind: ModelKind
    kernel: Kernel
    support: NDArray[np.int32]
    """Rows of the training set; with a precomputed kernel, the columns that prediction reads."""
    support_vectors: Any
    """A `Matrix`; unused with a precomputed kernel, and the caller's objects with a callable."""
    n_support: NDArray[np.int32]
    dual_coef: Floats
    intercept: Floats
    prob_a: Floats = field(default_factory=lambda: np.empty(0))
    """With ``prob_b``, each pair's P(first class) = 1 / (1 + exp(a * score + b)); or empty."""
    prob_b: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def is_classifier(self) -> bool:
        return self.kind in ("SVC", "NuSVC")

    def compute_weights(self) -> Any:
        """Return a linear kernel's weights, one row per pair; sparse for sparse support vectors."""
        vectors = self.support_vectors
        columns = find_columns_to_renumber(vectors)
        if columns is None:
            return self._compute_weights_from(vectors)
        renumbered = self._compute_weights_from(renumber_columns(vectors, columns))
        csr_arrays = (renumbered.data, columns[renumbered.indices // 2], renumbered.indptr)
        return sp.csr_array(csr_arrays, (renumbered.shape[0], vectors.shape[1]))

    def _compute_weights_from(self, vectors: Any) -> Any:
        if not isinstance(vectors, np.ndarray):
            return self._sum_weighted_vectors(sp.csc_array(self.dual_coef), vectors)
        if not len(vectors):
            return self._sum_weighted_vectors(self.dual_coef, vectors)
        # Most formulations' coefficients sum to 0, but not exactly enough to cancel an offset of
        # 1e9 in the features. So centre the vectors, and add the offset back for nonzero sums only.
        median = np.median(vectors[:: len(vectors) // 8 + 1].astype(float), axis=0)
        ones = np.ones((len(vectors), 1))
        sums = self._sum_weighted_vectors(self.dual_coef, ones)
        absolute_sums = self._sum_weighted_vectors(abs(self.dual_coef), ones)
        weights = self._sum_weighted_vectors(self.dual_coef, vectors - median)
        is_nonzero = abs(sums) > ZERO_SUM_TOLERANCE * absolute_sums
        if not is_nonzero.any():
            return weights
        return weights + np.where(is_nonzero, sums, 0.0) * median

    def _sum_weighted_vectors(self, coef: Any, vectors: Any) -> Any:
        """Return the sum of `vectors` weighted by `coef`, one row per pair or output."""
        is_dense = isinstance(vectors, np.ndarray)
        offsets = [0, *self.n_support.cumsum().tolist()]
        class_sums = [
            coef[:, start:stop] @ vectors[start:stop] for start, stop in pairwise(offsets)
        ]
        if len(class_sums) == 1:
            return class_sums[0] if is_dense else class_sums[0].tocsr()
        table = np.vstack(class_sums) if is_dense else sp.vstack(class_sums, format="csr")
        i, j = list_class_pairs(len(class_sums)).T
        return table[i * len(self.dual_coef) + j - 1] + table[j * len(self.dual_coef) + i]
