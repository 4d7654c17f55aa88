"""An SVM whose score may use only some rows, as a quadratic problem in its primal variables."""

import numpy as np

from .inputs import Array
from .linear_svm import Loss, Objective

RANK_CUTOFF = 1e-13  # of the largest eigenvalue


def least_objective(
    columns: Array, basis: Array, costs: Array, y: Array, epsilon: float | None = None
) -> float:
    """Minimise ``coef' basis coef / 2`` plus the loss of the scores ``columns @ coef + bias``.

    `basis` is the kernel among the chosen rows, and `columns` that between all rows and those. The
    loss is the hinge, for a `y` of 1 and -1; or given `epsilon`, that of regression.
    """
    values, vectors = np.linalg.eigh(basis)
    kept = values > RANK_CUTOFF * values.max(initial=0)
    # In these features the penalty is the weights' squared norm. The bias comes last, and is free.
    features = np.column_stack([columns @ vectors[:, kept] / values[kept] ** 0.5, np.ones(len(y))])
    if epsilon is None:
        loss = Loss((y[:, None] * features)[None], np.ones((1, len(y))), costs)
    else:
        loss = Loss(np.array([features, -features]), np.array([y - epsilon, -y - epsilon]), costs)
    objective = Objective(np.append(np.ones(kept.sum()), 0), [loss])
    return objective(objective.argmin())
