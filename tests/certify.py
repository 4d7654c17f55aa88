"""Certify a fitted kernel SVM from its public attributes, whichever library fitted it.

The gap is that of the maximal violating pair, recomputed in float64: the greatest gradient of a
coefficient that can decrease, less the least of one that can increase. It is in the scale of the
model's scores, for NuSVC too.
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

EPS = np.finfo(float).eps
BLOCK_ENTRIES = 2**21  # 16 MB of kernel values at a time
# Dot products give an RBF value only if they round it by under this many units in the last place.
RBF_ULPS = 64
FEW_FEATURES = 16  # up to about here differences cost no more than dot products


def kkt_gap(model, X, y=None, sample_weight=None, *, slack=1e-9):
    """Return the worst gap over the model's binary problems, or inf if one is infeasible.

    X, y and sample_weight are what the model was fitted on. A sum or a bound may be missed by
    the share `slack` of its size, and a coefficient that near its bound is taken to be on it.
    """
    problems = binary_problems(model, X, y, sample_weight)
    products = kernel_products(model, X, problems, kernel_block)
    return max(p.gap(product, slack) for p, product in zip(problems, products, strict=True))


def certain_gap(model, X, y=None, sample_weight=None, *, slack=1e-9):
    """Return the part of `kkt_gap` that float64's own rounding cannot explain.

    Each gradient is forgiven its own rounding only, so one huge row excuses no other.
    """
    problems = binary_problems(model, X, y, sample_weight)
    products = kernel_products(model, X, problems, kernel_block)
    errors = rounding_errors(model, X, problems)
    return max(p.gap(k, slack, e) for p, k, e in zip(problems, products, errors, strict=True))


def rounding_floor(model, X, y=None, sample_weight=None):
    """Return the most that float64's own rounding can add to `kkt_gap`."""
    errors = rounding_errors(model, X, binary_problems(model, X, y, sample_weight))
    return max(2 * float(error.max(initial=0)) for error in errors)


def rounding_errors(model, X, problems):
    """One rounding of every term of each gradient, all falling the same way."""
    absolute = [replace(problem, a=abs(problem.a)) for problem in problems]
    sizes = kernel_products(model, X, absolute, kernel_magnitudes)
    return [EPS * (size + abs(p.targets)) for p, size in zip(problems, sizes, strict=True)]


@dataclass
class Problem:
    """Minimise a'Ka/2 - targets'a + epsilon |a|_1 over the rows, with lower <= a <= upper."""

    rows: np.ndarray
    a: np.ndarray
    targets: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    total: float = 0.0  # of a
    epsilon: float = 0.0
    budget: float | None = None  # the two-sum forms fix |a|_1 too
    stray: bool = False  # a coefficient lies on a row that has no place in the problem

    def feasible(self, slack):
        size = abs(self.a).sum()
        # NuSVR's two parts of a row may cancel, which leaves their rounding in the sum.
        cancelled = 16 * EPS * (self.budget or 0)
        return (
            not self.stray
            and np.isfinite(size)
            and (self.a >= self.lower * (1 + slack)).all()
            and (self.a <= self.upper * (1 + slack)).all()
            and abs(self.a.sum() - self.total) <= slack * size + cancelled
            and (self.budget is None or size <= self.budget * (1 + slack))
        )

    def gap(self, product, slack, error=0.0):
        if not self.feasible(slack) or not np.isfinite(product).all():
            return np.inf
        a, gradient = self.a, product - self.targets
        up, down = gradient + error, gradient - error
        # Each coefficient is a positive part plus a negative part.
        positive_up = up[(self.upper > 0) & (a < self.upper * (1 - slack))].min(initial=np.inf)
        positive_down = down[a > 0].max(initial=-np.inf)
        negative_up = up[a < 0].min(initial=np.inf)
        negative_down = down[(self.lower < 0) & (a > self.lower * (1 - slack))].max(initial=-np.inf)
        if self.budget is None:
            lowest = min(positive_up + self.epsilon, negative_up - self.epsilon)
            highest = max(positive_down + self.epsilon, negative_down - self.epsilon)
            return float(max(0, highest - lowest))
        gaps = [0, positive_down - positive_up, negative_down - negative_up]
        if abs(a).sum() < self.budget * (1 - slack):
            # NuSVR spent the rest on rows whose two parts cancel. Such a row is in both sums, so
            # wherever it lies, one of the two gaps is at least half of the tube's width.
            gaps.append((negative_down - positive_up) / 2)
        return float(max(gaps))


def as_array(values):
    return np.asarray(values.toarray() if sparse.issparse(values) else values, dtype=float)


def scaled(C, weights):
    """Return C * weights, with inf * 0 = 0."""
    return np.where(weights > 0, C, 0) * weights


def binary_problems(model, X, y, sample_weight):
    n = X.shape[0] if hasattr(X, "shape") else len(X)
    weights = np.ones(n) if sample_weight is None else np.maximum(as_array(sample_weight), 0)
    weights = np.broadcast_to(weights, n)
    dual_coef, parameters = as_array(model.dual_coef_), model.get_params()
    coefficients = np.zeros((len(dual_coef), n))
    coefficients[:, model.support_] = dual_coef
    if hasattr(model, "classes_"):
        return list(list_class_pairs(model, coefficients, np.ravel(y), weights))
    rows, a = np.arange(n), coefficients[0]
    if "C" not in parameters:
        return [Problem(rows, a, np.zeros(n), np.zeros(n), weights, model.nu * weights.sum())]
    bounds, targets = scaled(model.C, weights), as_array(y).ravel()
    targets = targets - np.median(targets)  # an offset moves only the bias, but rounds the gradient
    if "quantile" in parameters:
        return [Problem(rows, a, targets, (model.quantile - 1) * bounds, model.quantile * bounds)]
    if "nu" in parameters:
        return [Problem(rows, a, targets, -bounds, bounds, budget=model.nu * bounds.sum())]
    return [Problem(rows, a, targets, -bounds, bounds, epsilon=model.epsilon)]


def list_class_pairs(model, coefficients, y, weights):
    members = [y == label for label in model.classes_]
    stray = coefficients[:, ~np.any(members, axis=0)].any()
    if model.class_weight == "balanced":
        by_class = [len(y) / (len(np.unique(y)) * member.sum()) for member in members]
    else:
        by_class = [(model.class_weight or {}).get(label, 1.0) for label in model.classes_]
    if len(members) == 2:
        coefficients = -coefficients  # a lone pair is published with its second class positive
    for i, j in combinations(range(len(members)), 2):
        rows = np.flatnonzero(members[i] | members[j])
        first = members[i][rows]
        a = np.where(first, coefficients[j - 1, rows], coefficients[i, rows])
        bounds = weights[rows] * np.where(first, by_class[i], by_class[j])
        if "nu" in model.get_params():
            # The model is the solution over its margin, which scales the bounds and the sum alike.
            total = min(model.nu * bounds.sum(), 2 * bounds[first].sum(), 2 * bounds[~first].sum())
            p, budget = np.zeros(len(rows)), abs(a).sum()
            if 0 < budget < np.inf:
                bounds = bounds * (budget / total)
            else:
                a = np.full(len(a), np.nan)
        else:
            p, budget, bounds = np.where(first, 1.0, -1.0), None, scaled(model.C, bounds)
        lower, upper = np.where(first, 0, -bounds), np.where(first, bounds, 0)
        yield Problem(rows, a, p, lower, upper, budget=budget, stray=stray)


def kernel_products(model, X, problems, block):
    """Return K @ a for each problem, computing each row of K once, a block at a time."""
    X = as_samples(model, X)
    n, support = X.shape[0], np.sort(model.support_)
    if not len(support):
        return [np.zeros(len(problem.rows)) for problem in problems]
    gamma = resolve_gamma(model, X)
    if model.kernel == "linear" and not sparse.issparse(X) and not problems[0].total:
        X = X - np.median(X, axis=0)  # as with the targets
    vectors = support if model.kernel == "precomputed" else X[support]
    columns = [np.searchsorted(support, problem.rows[problem.a != 0]) for problem in problems]
    columns = [np.minimum(c, len(support) - 1) for c in columns]  # NaN marks non-support rows too
    values = [problem.a[problem.a != 0] for problem in problems]
    products = [np.zeros(len(problem.rows)) for problem in problems]
    height = max(1, BLOCK_ENTRIES // (n if model.kernel == "precomputed" else len(support)))
    for start in range(0, n, height):
        K = block(model, gamma, X[start : start + height], vectors)
        for problem, used, a, product in zip(problems, columns, values, products, strict=True):
            if len(problem.rows) == n and len(used) == len(support):  # spare the copies
                product[start : start + height] = K @ a
                continue
            part = slice(*np.searchsorted(problem.rows, [start, start + height]))
            product[part] = K[problem.rows[part] - start].take(used, axis=1) @ a
    return products


def as_samples(model, X):
    if sparse.issparse(X):
        X = sparse.csr_array(X.astype(float))
        X.sum_duplicates()
        return X
    # A Gram matrix is converted a block at a time, and a callable's samples may be anything.
    return np.asarray(X) if model.kernel == "precomputed" or callable(model.kernel) else as_array(X)


def resolve_gamma(model, X):
    if model.kernel not in ("rbf", "laplacian", "poly", "sigmoid"):
        return 1.0
    if model.gamma == "auto":
        return 1 / X.shape[1]
    if model.gamma != "scale":
        return model.gamma
    if sparse.issparse(X):
        size = X.shape[0] * X.shape[1]
        mean = X.data.sum() / size
        variance = (((X.data - mean) ** 2).sum() + (size - X.nnz) * mean**2) / size
    else:
        variance = X.var()
    return 1 / (X.shape[1] * variance) if variance else 1.0


def kernel_block(model, gamma, A, B):
    if callable(model.kernel):
        return as_array(model.kernel(A, B))
    if model.kernel == "precomputed":
        return as_array(A[:, B])
    if model.kernel == "rbf":
        return np.exp(-gamma * squared_distances(A, B, gamma))
    if model.kernel == "laplacian":
        return np.exp(-gamma * cdist(as_array(A), as_array(B), "cityblock"))
    dots = as_array(A @ B.T)
    if model.kernel == "linear":
        return dots
    dots = gamma * dots + model.coef0
    return dots**model.degree if model.kernel == "poly" else np.tanh(dots)


def kernel_magnitudes(model, gamma, A, B):
    """Return what each kernel value's rounding is in proportion to."""
    if model.kernel == "rbf" and (sparse.issparse(A) or A.shape[1] > FEW_FEATURES):
        norms = (A * A).sum(axis=1)[:, None] + (B * B).sum(axis=1)
        return kernel_block(model, gamma, A, B) * (1 + np.minimum(2 * gamma * norms, RBF_ULPS))
    if model.kernel not in ("linear", "poly", "sigmoid"):
        return abs(kernel_block(model, gamma, A, B))
    dots = as_array(abs(A) @ abs(B).T)
    if model.kernel == "linear":
        return dots
    dots = gamma * dots + abs(model.coef0)
    if model.kernel == "poly":
        return max(model.degree, 1) * dots**model.degree
    least = np.maximum(abs(gamma * as_array(A @ B.T) + model.coef0) - 4 * EPS * dots, 0)
    return np.tanh(dots) + dots * (1 - np.tanh(least) ** 2)  # where tanh is flat, no error passes


def squared_distances(A, B, gamma):
    """Use differences wherever |a|^2 + |b|^2 - 2ab would lose digits that the kernel shows."""
    if not sparse.issparse(A) and A.shape[1] <= FEW_FEATURES:
        return cdist(A, B, "sqeuclidean")
    norms = (A * A).sum(axis=1)[:, None] + (B * B).sum(axis=1)
    if not sparse.issparse(A) and gamma * norms.max() > RBF_ULPS:
        return cdist(A, B, "sqeuclidean")
    distances = norms - 2 * as_array(A @ B.T)
    for i in np.flatnonzero(gamma * norms.max(axis=1) > RBF_ULPS):
        differences = B - A[np.full(B.shape[0], i)]
        distances[i] = (differences * differences).sum(axis=1)
    return np.maximum(distances, 0)
