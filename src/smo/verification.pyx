"""Bounds the error of each gradient, and recomputes in float64 those that could break `tol`.

An error has two parts. Skipped terms are bounded where they are skipped. Rounding is bounded here:
K(i, j) errs with a standard deviation of at most u m(i) m(j), where u is the unit roundoff and
`svmfast.engine.kernel.error_bounds` derives m. Gradient i sums those errors times the changes of
the coefficients. Errors of unequal values are taken to be independent, and equal values are pooled,
since duplicate rows and discrete features give them equal errors.
"""

from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.stdint cimport int32_t, uint32_t

from svmfast._core.kernel.evaluator cimport WeightedSamples
from svmfast._core.kernel.tile cimport ACCUMULATION_BLOCK_SIZE
from svmfast._core.runtime.bits cimport to_bits
from svmfast._core.smo.block cimport is_free, compute_kkt_gap
from svmfast._core.smo.store cimport PROBE

from svmfast._core.kernel.evaluator import QUANTISATION_ERROR

cdef double QUANTISATION_DEVIATION = QUANTISATION_ERROR
cdef double ERROR_Z_SCORE = 6.5  # a normal error exceeds this once in 10^10; the bounds are loose
# The standard deviation of each term's rounding, in units of u, in a sum of ACCUMULATION_BLOCK_SIZE
# terms of one sign.
cdef double ACCUMULATION_ROUNDING = 4
globals().update(TERMS_SUMMED_AT_ONCE=ACCUMULATION_BLOCK_SIZE, SUM_ROUNDING=ACCUMULATION_ROUNDING,
                 ERROR_Z_SCORE=ERROR_Z_SCORE)
cdef double SKIPPED_FRACTION = 0.005  # the fraction of tol that a recomputed gradient may omit
# A support vector's gradient enters the objective, so its quantisation error is limited to this
# multiple of tol.
cdef double MAX_SUPPORT_ERROR_RATIO = 100
cdef Py_ssize_t N_PROBES = 2  # kernel rows that show which values are equal


cdef class Verifier:
    """`error_scales` has a column for each training row.

    Its rows are m in float32, m in float64, and the scale s with |K(i, j)| <= s(i) s(j). A
    quantised matrix has a fourth row: see `add_quantisation_errors`.
    """

    def __init__(self, const double[:, ::1] error_scales):
        cdef Py_ssize_t row
        self.error_scales = error_scales
        for row in range(error_scales.shape[1]):
            self.max_kernel_scale = max(self.max_kernel_scale, error_scales[2, row])

    cdef int set_checkpoint(self, GradientStore store, const double* linear) except -1 nogil:
        """Record the current point, up to which `store.error` accounts for rounding."""
        self.linear = linear
        self.checkpoint_coef.assign(store.x.coef, store.x.coef + store.n)
        self.checkpoint_gradient.assign(store.x.gradient, store.x.gradient + store.n)
        store.kernel_scales = &self.error_scales[2, 0]
        store.squared_moves = 0
        return 0

    cdef int add_rounding_errors(self, GradientStore store) except -1 nogil:
        """Add to the store's errors the rounding of the moves since the last count."""
        cdef const double* m = &self.error_scales[1 if store.itemsize == 8 else 0, 0]
        cdef double change, squares = 0, norm = 0, pooled, entry_error, sum_error
        cdef double one = 1, unit = (FLT_EPSILON if store.itemsize == 4 else DBL_EPSILON) / 2
        cdef Py_ssize_t v, probe
        cdef WeightedSamples terms
        self.support.clear()
        self.weights.clear()
        for v in range(store.n):
            change = store.x.coef[v] - self.checkpoint_coef[v]
            if change != 0:
                self.support.push_back(v)
                self.weights.push_back(change * m[store.row[v]])
                squares += self.weights.back() * self.weights.back()
                norm += change * (store.x.gradient[v] - self.checkpoint_gradient[v])
        if store.is_quantised:
            self.add_quantisation_errors(store, norm)
        pooled = squares
        if store.itemsize == 4 and squares > 0:
            self.values.resize(store.n)
            for v in self.support:
                self.values[v] = m[store.row[v]]
            pooled = max(pooled, self.sum_pooled_squares(store, self.values.data()))
            for probe in range(N_PROBES):
                v = self.support[(2 * probe + 1) * self.support.size() // (2 * N_PROBES)]
                terms = WeightedSamples(NULL, &store.row[v], &store.row[v], &one, NULL, 1)
                self.values.assign(store.n, 0.0)
                store.add_expansion(&terms, self.values.data(), PROBE, 1e-9)
                pooled = max(pooled, self.sum_pooled_squares(store, self.values.data()))
        # Rounding row i itself moves all its terms together, by no more than u m(i) |w|.
        entry_error = ERROR_Z_SCORE * unit * sqrt(pooled + fabs(norm))
        if store.sums_in_float64:
            unit = DBL_EPSILON / 2
        sum_error = ERROR_Z_SCORE * unit * ACCUMULATION_ROUNDING * sqrt(
            store.squared_moves * (pooled / squares if squares > 0 else 1))
        for v in range(store.n):
            store.error[v] += (entry_error * m[store.row[v]]
                               + sum_error * store.kernel_scales[store.row[v]])
        return self.set_checkpoint(store, self.linear)

    cdef void add_quantisation_errors(self, GradientStore store, double norm) noexcept nogil:
        """Row i's errors d move the RBF kernel by 2 gamma K (x_i . d_j + d_i . x_j).

        With a = sqrt(2 gamma) |x|, the first terms are independent, of size a(i) a(j) at most. The
        second add up to a(i) (1 + a(i)) times the change of w, whose square is `norm`.
        """
        cdef const double* a = &self.error_scales[3, 0]
        cdef double scale, squares = 0
        cdef Py_ssize_t v
        for v in self.support:
            scale = (store.x.coef[v] - self.checkpoint_coef[v]) * a[store.row[v]]
            squares += scale * scale
        for v in range(store.n):
            scale = a[store.row[v]]
            store.error[v] += ERROR_Z_SCORE * QUANTISATION_DEVIATION * scale * sqrt(
                squares + (1 + scale) * (1 + scale) * fabs(norm))

    cdef double sum_pooled_squares(self, GradientStore store, const double* keys) except -1 nogil:
        """Return the sum of the squared `weights`, after adding those with nearly equal `keys`."""
        cdef Py_ssize_t i
        cdef int shift = 28
        cdef double total = 0, pool
        cdef uint32_t key
        while shift and (<size_t> 1 << (32 - shift)) < self.support.size():
            shift -= 1
        self.pools.assign(<size_t> 1 << (32 - shift), 0.0)
        for i in range(<Py_ssize_t> self.support.size()):
            key = <uint32_t> to_bits(<float> keys[self.support[i]], <int32_t> 0) >> 2
            if fabs(keys[self.support[i]]) > 1e-9:
                self.pools[<uint32_t> (key * 2654435769u) >> shift] += self.weights[i]
        for pool in self.pools:
            total += pool * pool
        return total

    cdef double verify_gap(self, GradientStore store, double tol) except? -1 nogil:
        """Return the worst-case gap, after recomputing the gradients that could exceed `tol`."""
        cdef Py_ssize_t g, v
        cdef double midpoint, gap, max_support_error = INFINITY
        cdef Extremes extremes[2]
        if store.is_quantised:
            max_support_error = MAX_SUPPORT_ERROR_RATIO * tol
        self.add_rounding_errors(store)
        self.update_rounding_bound(store)
        self.is_recomputed.assign(store.n, False)
        while isfinite(self.rounding_error_bound):
            gap = compute_kkt_gap(&store.x, store.error.data(), self.extremes)
            if gap <= tol and not store.is_quantised:
                return gap
            if compute_kkt_gap(&store.x, NULL, extremes) > tol:
                return gap
            self.selected.clear()
            for g in range(store.x.n_groups):
                midpoint = (extremes[g].lowest + extremes[g].highest) / 2
                for v in range(store.x.edges[g], store.x.edges[g + 1]):
                    # Bitwise operators avoid unpredictable branches.
                    if not self.is_recomputed[v] and (
                            (store.x.coef[v] < store.x.upper[v])
                            & (store.x.gradient[v] - store.error[v] < midpoint - 0.499 * tol)
                            | (store.x.coef[v] > store.x.lower[v])
                            & (store.x.gradient[v] + store.error[v] > midpoint + 0.499 * tol)
                            | (store.x.coef[v] != 0) & (store.error[v] > max_support_error)):
                        self.selected.push_back(v)
                        self.is_recomputed[v] = True
            if self.selected.empty() or not self.recompute_gradients(store, tol, False):
                return gap
        return INFINITY

    cdef bint recompute_gradients(self, GradientStore store, double tol,
                                  bint may_overrun) except -1 nogil:
        """Recompute the `selected` gradients in float64; return False on a timeout."""
        cdef const double* m = &self.error_scales[1, 0]
        cdef Py_ssize_t i, v
        cdef double unit_error = self.update_rounding_bound(store), skipped = 0, weight
        self.support.clear()
        self.weights.clear()
        # A regression has two variables for each row, which may be large and cancel.
        cdef Py_ssize_t half = store.n // 2 if store.variables_per_sample == 2 else 0
        for v in range(store.n - half):
            weight = store.x.coef[v] + (store.x.coef[v + half] if half else 0)
            if weight != 0:
                self.support.push_back(store.row[v])
                self.weights.push_back(weight)
        cdef WeightedSamples terms = WeightedSamples(NULL, self.support.data(),
                                                     self.support.data(), self.weights.data(), NULL,
                                                     self.support.size())
        self.values.assign(self.selected.size(), 0.0)
        if terms.n:
            skipped = SKIPPED_FRACTION * tol
            if not store.evaluate_expansion(&terms, self.selected, skipped / terms.n, may_overrun,
                                            self.values.data()):
                return False
        for i in range(<Py_ssize_t> self.selected.size()):
            v = self.selected[i]
            store.x.gradient[v] = self.checkpoint_gradient[v] = self.linear[v] + self.values[i]
            store.error[v] = (skipped + unit_error * m[store.row[v]]
                              + DBL_EPSILON / 2 * fabs(self.linear[v]))
        return True

    cdef int refresh_gradient(self, GradientStore store, double tol) except -1 nogil:
        """Recompute the whole gradient."""
        cdef Py_ssize_t v
        self.selected.resize(store.n)
        for v in range(store.n):
            self.selected[v] = v
        store.is_stale = not self.recompute_gradients(store, tol, False)
        return self.set_checkpoint(store, self.linear)

    cdef double update_rounding_bound(self, GradientStore store) noexcept nogil:
        """Set `rounding_error_bound`; return float64's rounding error in a gradient with m = 1."""
        cdef const double* m = &self.error_scales[1, 0]
        cdef double scale, term, max_scale = 0, squares = 0, max_linear = 0
        cdef Py_ssize_t v
        for v in range(store.n):
            if store.x.coef[v] == 0 and isfinite(store.x.gradient[v]):
                continue
            scale = m[store.row[v]]
            term = store.x.coef[v] * scale
            squares += term * term + 0 * store.x.gradient[v]  # NaN if the gradient is not finite
            if is_free(&store.x, v):
                max_scale = max(max_scale, scale)
                max_linear = max(max_linear, fabs(self.linear[v]))
        self.rounding_error_bound = DBL_EPSILON * (2 * max_scale * sqrt(squares) + max_linear)
        return DBL_EPSILON * sqrt(squares)

    cdef void snap_to_bounds(self, GradientStore store, double tol) noexcept nogil:
        """Set each coefficient within rounding error of a bound to it, if no gradient changes.

        Otherwise it would count as a support vector, and as a free one would set the bias.
        """
        cdef double bound, largest_coef = 0
        cdef double* coef = store.x.coef
        cdef Py_ssize_t v
        for v in range(store.n):
            largest_coef = max(largest_coef, fabs(coef[v]))
        cdef double snap_distance = min(
            1e-12 * largest_coef, 1e-6 * tol / (self.max_kernel_scale * self.max_kernel_scale))
        for v in range(store.n):
            if is_free(&store.x, v) and snap_distance < store.x.upper[v] - store.x.lower[v]:
                bound = (store.x.lower[v] if coef[v] - store.x.lower[v] <= snap_distance
                         else store.x.upper[v])
                coef[v] = bound if fabs(coef[v] - bound) <= snap_distance else coef[v]
