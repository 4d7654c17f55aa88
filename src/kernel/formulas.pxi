# Part of loops.pyx: the formula of every built-in kernel.
#
# A kernel combines two rows feature by feature, sums the results, and transforms the sum.
# svmfast/engine/kernel/formulas.py names the combination and the transform of each.

ctypedef struct Product:
    Formula formula

ctypedef struct SquaredDifference:
    Formula formula

ctypedef struct AbsoluteDifference:
    Formula formula

ctypedef struct ChiSquared:
    Formula formula

ctypedef struct Minimum:
    Formula formula

ctypedef fused combination:
    Product
    SquaredDifference
    AbsoluteDifference
    ChiSquared
    Minimum

ctypedef fused operand:
    float
    double
    Vector[float]
    Vector[double]

cdef enum Transform:
    IDENTITY = 0, POWER, EXPONENTIAL, TANH, JACCARD

TRANSFORMS = {"identity": IDENTITY, "power": POWER, "exponential": EXPONENTIAL, "tanh": TANH,
              "jaccard": JACCARD}


cdef dict tables():
    return {
        "product": tables_of(<Product*> NULL),
        "squared difference": tables_of(<SquaredDifference*> NULL),
        "absolute difference": tables_of(<AbsoluteDifference*> NULL),
        "chi-squared": tables_of(<ChiSquared*> NULL),
        "minimum": tables_of(<Minimum*> NULL),
    }


cdef inline operand combine(const combination* _kind, operand x, operand y) noexcept nogil:
    if combination is Product:
        return x * y
    elif combination is SquaredDifference:
        return (x - y) * (x - y)
    elif combination is AbsoluteDifference:
        return magnitude(x - y)
    elif combination is ChiSquared:
        return (x - y) * (x - y) / positive_or_one(x + y)
    elif combination is Minimum:
        return smaller(x, y)


cdef inline int metric_power(const combination* _kind) noexcept nogil:
    """The power of a metric that the sum is, or 0 if it is no distance."""
    if combination is SquaredDifference or combination is ChiSquared:
        return 2
    elif combination is AbsoluteDifference:
        return 1
    else:
        return 0


cdef inline real scaled_norm(const Formula* formula, real norm) noexcept nogil:
    """A norm as `transform` takes it."""
    return norm * <real> (formula.gamma * LOG2_E) if formula.by_norms else norm


cdef void transform(const Formula* formula, real* sums, const Query* queries, Py_ssize_t n,
                    const real* norms, real** out, Py_ssize_t offset) noexcept nogil:
    """Turn n queries' lines of sums into kernel values.

    Not inline, as its constants would take registers from the sums. The exponential is a pass of
    its own, whose short chains of instructions overlap.
    """
    cdef Py_ssize_t q
    if formula.transform != EXPONENTIAL:
        for q in range(n):
            transform_line(formula, sums + q * PANEL, <real> queries[q].norm, norms,
                           out[q] + offset)
        return
    for q in range(n):
        to_exponents(formula, sums + q * PANEL, queries + q, norms)
    for q in range(n):
        exponentiate(sums + q * PANEL, out[q] + offset)


cdef inline void to_exponents(const Formula* formula, real* sums, const Query* query,
                              const real* norms) noexcept nogil:
    cdef real rate = <real> (formula.gamma * LOG2_E), offset = rate * <real> query.offset
    cdef real norm = scaled_norm(formula, <real> query.norm)
    cdef int p
    if formula.by_norms:
        for p in range(PANEL):
            sums[p] = capped(multiply_add(sums[p], <real> -2 * rate, norm + norms[p]))
    else:
        for p in range(PANEL):
            sums[p] = capped(multiply_add(sums[p], rate, offset))


cdef inline void exponentiate(const real* exponents, real* out) noexcept nogil:
    cdef int p
    for p in range(PANEL):
        out[p] = decay(exponents[p], <real> 0)


cdef inline void transform_line(const Formula* formula, real* sums, real norm, const real* norms,
                                real* out) noexcept nogil:
    cdef real z, less_one, gamma = <real> formula.gamma, coef0 = <real> formula.coef0
    cdef real base[PANEL]
    cdef int p, degree = formula.degree
    if formula.transform == POWER and 2 <= degree <= 3:  # in one pass
        for p in range(PANEL):
            z = gamma * sums[p] + coef0
            out[p] = z * z * (z if degree == 3 else <real> 1)
    elif formula.transform == POWER:
        for p in range(PANEL):
            base[p] = gamma * sums[p] + coef0
            sums[p] = base[p] if degree & 1 else <real> 1
        while degree > 1:
            degree >>= 1
            for p in range(PANEL):
                base[p] *= base[p]
                sums[p] *= base[p] if degree & 1 else <real> 1
        for p in range(PANEL):
            out[p] = sums[p]
    elif formula.transform == TANH:
        for p in range(PANEL):
            z = gamma * sums[p] + coef0
            less_one = decay(capped(<real> (2 * LOG2_E) * <real> fabs(z)), <real> 1)  # e^-2|z| - 1
            out[p] = <real> copysign(less_one / (<real> 2 + less_one), z)
    elif formula.transform == JACCARD:
        for p in range(PANEL):
            z = (norm + norms[p]) - sums[p]
            out[p] = sums[p] / z if z > 0 else <real> 1
    else:
        for p in range(PANEL):
            out[p] = sums[p]
