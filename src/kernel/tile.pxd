# The contract of the kernel loops. A table serves one way of combining features, in one precision,
# on one instruction set. Every void* points at that precision, so the code above is written once.

from libc.stdint cimport int32_t, uint64_t

from svmfast._core.data.samples cimport Dtype, Matrix, Row

cdef enum:
    PANEL = 64   # points that lie side by side, feature-major: four AVX-512 registers of float32
    LANES = 16   # ranges that a loop reduces are padded to this: one such register
    ACCUMULATION_BLOCK_SIZE = 24  # terms summed in the tile's precision, then added in float64
    CHUNK = 128  # features summed in one go, which bounds their rounding and fits the L1 cache
    WORDS = 16   # in a binary line, where point p has byte p // WORDS of word p % WORDS
    GROUP = 8    # postings copied at once: nearly every list, and so with no branch to mispredict

cdef struct Formula:
    int transform
    double gamma
    double coef0
    int degree
    bint by_norms  # a distance is norm(x) + norm(y) - 2 sum, and not the sum itself

# A row in the table's precision, less the centre. A sparse one has its rare features first; the
# others' columns are negative, and count a panel's lines back from its norms.
cdef struct Query:
    Row row
    double norm
    double offset  # added to a distance: that in the features which the panel leaves out
    Py_ssize_t id
    Py_ssize_t n_rare

cdef struct Panel:
    const void* norms  # a line of PANEL values; if dense, such a line for each feature follows
    bint has_sums      # the output holds those of the rare features
    bint is_binary     # like its queries; its sparse lines then hold bytes
    bint is_quantised  # like its queries, as `Quantise` leaves a row

# An inverted index of the rare features. Feature f's postings start at starts[lists[f]], and end
# where the next list's start. List 0 is empty, and the arrays have a GROUP to spare.
cdef struct Postings:
    const int32_t* lists
    const int32_t* starts
    const int32_t* points
    const void* values

# Points that agree in some features, and lie within `radius` of `centre` in the others.
cdef struct Ball:
    void* centre
    int32_t* features  # those that vary, then those that do not
    Py_ssize_t n_varying
    Py_ssize_t n_features
    double radius

cdef struct KernelLoops:
    # Writes n values less the centre, which may be NULL.
    void (*convert)(Dtype, const void* values, Py_ssize_t n, const double* centre,
                    void* out) noexcept nogil
    # A converted row's sum with itself.
    double (*norm)(const Formula*, const void* values, Py_ssize_t n) noexcept nogil
    # Lays up to PANEL dense queries out as a panel.
    void (*transpose)(const Query*, Py_ssize_t n, void* panel) noexcept nogil
    # Writes query i's `width` sums over the rare features at out[i] + offset.
    void (*sum_rare)(const Formula*, const Postings*, Py_ssize_t width, const Query*, Py_ssize_t n,
                     char** out, Py_ssize_t offset) noexcept nogil
    # Writes PANEL kernel values for query i at out[i] + offset.
    void (*tile)(const Formula*, const Panel*, const Query*, Py_ssize_t n, char** out,
                 Py_ssize_t offset) noexcept nogil
    # Turns a query's PANEL sums into kernel values, in place.
    void (*finish)(const Formula*, void* sums, const Query*, const void* norms) noexcept nogil
    # `tile`'s values for one sparse query, given as a dense vector, against sparse points.
    void (*sparse_row)(const Formula*, const Query* points, Py_ssize_t n, const void* vector,
                       const Query*, void* out) noexcept nogil
    # The float64 sum over two rows' features, which no centre and no norm has rounded.
    double (*combine_rows)(const Formula*, const Matrix*, Row, const Matrix*, Row) noexcept nogil
    # Fills in the ball around dense points. Its `features` must have room for twice their number.
    void (*enclose)(const Formula*, const Query*, Py_ssize_t n, Ball*, void* centre) noexcept nogil
    # Returns a bit for each of a panel's points whose weight, times the kernel's bound in the ball,
    # reaches `cutoff`. `out` has three lines: the others' products are added to the first, and the
    # next get the distances from the centre in the constant and in the varying features.
    uint64_t (*bound)(const Formula*, const void* panel, const Ball*, const double* weights,
                      double cutoff, double* out) noexcept nogil
    # Copies a query's varying features, less the ball's centre if `shifted`.
    void (*restrict_to)(const Ball*, const void* values, bint shifted, void* out) noexcept nogil

cdef struct SumLoops:
    # total[p] += sum of weights[i] * rows[i][p], for `width` points, in a fixed order.
    void (*accumulate)(char** rows, const double* weights, Py_ssize_t n, Py_ssize_t width,
                       bint in_float64, double* total) noexcept nogil
    # total[i] += the product of PANEL weights with as many values at rows[i] + offset.
    # n is at most ACCUMULATION_BLOCK_SIZE.
    void (*dot_panel)(char** rows, Py_ssize_t offset, const void* weights, Py_ssize_t n,
                      double* total) noexcept nogil
    # total[p] = the largest of itself and the positive rows[i][p], with labels[i] in its low bits.
    void (*keep_largest)(char** rows, const double* labels, Py_ssize_t n, Py_ssize_t width,
                         bint in_float64, double* total) noexcept nogil
    # totals[q][i] += the product of rows[q][first:last] with row i of `coef`. Element (i, p) is
    # at i * stride + p. From MIN_ROWS_FOR_TRANSPOSED_COEF rows, which are padded to LANES, it is at
    # p * stride + i.
    void (*project)(char** rows, Py_ssize_t n, Py_ssize_t first, Py_ssize_t last, const void* coef,
                    Py_ssize_t stride, Py_ssize_t n_coef_rows, double** totals) noexcept nogil

# Rounds a converted row of n values, in place, to (n + 1) // 2 + 1; returns its norm before that.
ctypedef double (*Quantise)(float* values, Py_ssize_t n, Py_ssize_t row) noexcept nogil

# Interpolates the RBF kernel on `width` points, which have a line of `features` for each of d.
# Chooses pivots until no residual is above `least`, and returns their number, or 0 if that would
# pass `most`. Each pivot's line gets its weights, and line `most` the sum of their squares.
ctypedef Py_ssize_t (*Factor)(const double* features, Py_ssize_t d, Py_ssize_t width, double gamma,
                              double least, Py_ssize_t most, double* factor_rows,
                              Py_ssize_t* pivots) noexcept nogil

cdef enum:
    MIN_ROWS_FOR_TRANSPOSED_COEF = 8  # half a register
    LABEL_MASK = 0xFF
