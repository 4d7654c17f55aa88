"""Reads and writes lines of ``number ... index:value ...``, as in LIBSVM's data and model files."""

import numpy as np

from cpython.conversion cimport PyOS_string_to_double
from libc.float cimport DBL_MIN
from libc.math cimport fabs, isfinite
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, strncmp
from libcpp.algorithm cimport sort
from libcpp.utility cimport pair
from libcpp.vector cimport vector


cdef extern from "<charconv>" namespace "std" nogil:
    cdef enum class chars_format:
        scientific, fixed, general

    cdef cppclass to_chars_result:
        char* ptr

    to_chars_result to_chars(char*, char*, int64_t)
    to_chars_result to_chars(char*, char*, double, chars_format)
    to_chars_result to_chars(char*, char*, double, chars_format, int)

cdef enum:
    LARGEST_INDEX = 2147483646  # so that the width fits 32 bits when indices start at 0
    MAX_DIGITS = 19  # the most that always fit 64 bits
    MAX_POWER = 280  # within this, 19 digits can neither overflow nor be subnormal
    EXACT_POWER = 22  # the largest power of ten that is a float64
    NUMBER_WIDTH = 25  # the longest float64 in text, and a separator
    INDEX_WIDTH = 11

MAX_INDEX = LARGEST_INDEX

# Apple's C++ library has no from_chars for floats, and Python's own conversion alone reads
# 17-digit numbers five times slower than the product with this table (Eisel and Lemire).
# 10**k is LEADING_BITS * 2**BINARY_EXPONENT, rounded down, at position k + MAX_POWER.
cdef uint64_t LEADING_BITS[2 * MAX_POWER + 1]
cdef int BINARY_EXPONENT[2 * MAX_POWER + 1]
cdef double EXACT_TENS[EXACT_POWER + 1]


cdef void fill_tables():
    cdef object ten = 10, one = 1, k, spare = 1024
    for k in range(-MAX_POWER, MAX_POWER + 1):
        scaled = (one << spare) * ten ** max(k, 0) // ten ** max(-k, 0)
        excess = scaled.bit_length() - 64
        LEADING_BITS[k + MAX_POWER] = scaled >> excess
        BINARY_EXPONENT[k + MAX_POWER] = excess - spare
    for k in range(EXACT_POWER + 1):
        EXACT_TENS[k] = ten ** k


fill_tables()


class LineError(ValueError):
    """Its arguments are the kind of fault, the lines before it, and its offset in the block."""


cdef inline bint is_digit(char c) noexcept:
    return <unsigned char>(c - c'0') < 10


cdef inline bint ends_line(char c) noexcept:
    return c == c'\n' or c == c'\r' or c == c'#'


cdef inline bint is_blank(char c) noexcept:
    return c == c' ' or c == c'\t'


cdef inline const char* skip_blanks(const char* p) noexcept:
    while is_blank(p[0]):
        p += 1
    return p


cdef inline const char* read_digits(const char* p, uint64_t* total) noexcept:
    cdef uint64_t value = total[0]
    while is_digit(p[0]):
        value = 10 * value + (p[0] - c'0')
        p += 1
    total[0] = value
    return p


cdef inline uint64_t high_product(uint64_t a, uint64_t b) noexcept:
    cdef uint64_t mask = 0xFFFFFFFFU
    cdef uint64_t first = (a >> 32) * (b & mask) + ((a & mask) * (b & mask) >> 32)
    cdef uint64_t second = (a & mask) * (b >> 32) + (first & mask)
    return (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32)


cdef inline bint round_product(uint64_t digits, int power, double* result) noexcept:
    """Set result to digits * 10**power, unless 64 bits cannot tell which way that rounds."""
    cdef double estimate = <double>digits
    cdef uint64_t bits
    memcpy(&bits, &estimate, 8)
    cdef int shift = 1086 - <int>(bits >> 52)
    shift += 1 - <int>(digits << shift >> 63)  # the estimate may have rounded up to a power of two
    bits = high_product(digits << shift, LEADING_BITS[power + MAX_POWER])
    cdef int spare = 10 + <int>(bits >> 63)
    cdef uint64_t half = <uint64_t>1 << (spare - 1)
    # The true product lies in [bits, bits + 2).
    if (bits & (2 * half - 1)) - (half - 1) < 2:
        return False
    cdef uint64_t exponent = BINARY_EXPONENT[power + MAX_POWER] + 64 - shift + spare + 1074
    bits = (exponent << 52) + (((bits >> (spare - 1)) + 1) >> 1)
    memcpy(result, &bits, 8)
    return True


cdef inline const char* read_number(const char* p, double* result) except? NULL:
    """Read a correctly rounded, finite number that ends its token. Return its end, or NULL."""
    cdef double sign = 1 - 2 * <int>(p[0] == c'-')
    p += <int>(p[0] == c'-') | <int>(p[0] == c'+')
    cdef const char* start = p
    cdef const char* mark
    cdef char* end
    cdef uint64_t digits = 0
    cdef int64_t power = 0, exponent = 0
    p = read_digits(p, &digits)
    cdef int64_t n_digits = p - start
    if p[0] == c'.':
        mark = p + 1
        p = read_digits(mark, &digits)
        power = mark - p
        n_digits -= power
    if n_digits == 0:
        return NULL
    if p[0] == c'e' or p[0] == c'E':
        mark = p + 1
        p = mark + (mark[0] == c'-' or mark[0] == c'+')
        if not is_digit(p[0]):
            return NULL
        while is_digit(p[0]):
            exponent = min(10 * exponent + (p[0] - c'0'), <int64_t>1 << 56)
            p += 1
        power += -exponent if mark[0] == c'-' else exponent
    if not (is_blank(p[0]) or ends_line(p[0])):
        return NULL

    mark = start
    while n_digits > MAX_DIGITS and (mark[0] == c'0' or mark[0] == c'.'):
        n_digits -= mark[0] == c'0'
        mark += 1
    if n_digits <= MAX_DIGITS and digits < <uint64_t>1 << 53 and -EXACT_POWER <= power <= 0:
        result[0] = <int64_t>digits / EXACT_TENS[-power]
    elif not (
        n_digits <= MAX_DIGITS
        and digits != 0
        and -MAX_POWER <= power <= MAX_POWER
        and round_product(digits, <int>power, result)
    ):
        result[0] = PyOS_string_to_double(start, &end, NULL)
        if not isfinite(result[0]):
            return NULL
    result[0] *= sign
    return p


cdef const char* read_labels(const char* p, double* labels, Py_ssize_t* count) noexcept:
    """Read integers joined by commas, or none, and add -1. Return their end, or NULL."""
    cdef uint64_t label
    cdef const char* start = p
    cdef const char* end
    while True:
        label = 0
        end = read_digits(p, &label)
        if p == start and end[0] == c':':  # the row starts with a feature
            break
        if not 0 < end - p <= 10 or label > LARGEST_INDEX:
            return NULL
        labels[count[0]] = label
        count[0] += 1
        p = end
        if is_blank(p[0]) or ends_line(p[0]):
            break
        if p[0] != c',':
            return NULL
        p = skip_blanks(p + 1)
    labels[count[0]] = -1
    count[0] += 1
    return p


cdef bint sort_row(int32_t* indices, double* values, Py_ssize_t n) except -1:
    """Put a row in order, and return whether its indices are distinct."""
    cdef vector[pair[int32_t, double]] entries
    cdef Py_ssize_t i
    entries.resize(n)
    for i in range(n):
        entries[i].first, entries[i].second = indices[i], values[i]
    sort(entries.begin(), entries.end())
    for i in range(n):
        indices[i], values[i] = entries[i].first, entries[i].second
        if i and indices[i] == indices[i - 1]:
            return False
    return True


def parse(bytes block, Py_ssize_t n_leading, int first_index, int64_t last_index):
    """Parse whole lines, each with ``n_leading`` plain numbers before its features.

    With ``n_leading=0`` a line starts with a list of labels, which is returned with -1 after it.
    Return the leading numbers, each row's length, the columns, the values and the count of lines.
    """
    if n_leading < 0 or not block.endswith(b"\n"):
        raise ValueError("parse takes whole lines")
    # A number takes two bytes or more with its separator, and a feature four.
    cdef Py_ssize_t size = len(block)
    arrays = (
        np.empty(size // 2 + 1 if n_leading else size),
        np.empty(size // 2 + 1, np.int32),
        np.empty(size // 4 + 1, np.int32),
        np.empty(size // 4 + 1),
    )
    cdef double[::1] leading = arrays[0], values = arrays[3]
    cdef int32_t[::1] lengths = arrays[1], columns = arrays[2]
    cdef Py_ssize_t n_lines = 0, n_rows = 0, n_entries = 0, n_numbers = 0, row_start, k
    cdef const char* start = block
    cdef const char* p = start
    cdef const char* line
    cdef const char* token
    cdef int64_t index, previous
    cdef bint ordered
    last_index = min(last_index, LARGEST_INDEX)

    while p < start + size:
        if p[0] == <char>0xEF and strncmp(p, b"\xef\xbb\xbf", 3) == 0:
            p += 3
        line = p = skip_blanks(p)
        if not ends_line(p[0]):
            if not n_leading:
                p = read_labels(p, &leading[0], &n_numbers)
                if p == NULL:
                    raise LineError("labels", n_lines, line - start)
                p = skip_blanks(p)
            for _ in range(n_leading):
                token = p
                p = read_number(p, &leading[n_numbers])
                n_numbers += 1
                if p == NULL:
                    raise LineError("leading", n_lines, token - start)
                p = skip_blanks(p)
            if p[0] == c'q' and strncmp(p, b"qid:", 4) == 0 and is_digit(p[4]):
                token = p
                p += 4
                while is_digit(p[0]):
                    p += 1
                if not (is_blank(p[0]) or ends_line(p[0])):
                    raise LineError("feature", n_lines, token - start)
                p = skip_blanks(p)

            row_start, previous, ordered = n_entries, -1, True
            while not ends_line(p[0]):
                token, index = p, 0
                while is_digit(p[0]):
                    index = min(10 * index + (p[0] - c'0'), <int64_t>1 << 32)
                    p += 1
                if p == token or p[0] != c':':
                    raise LineError("feature", n_lines, token - start)
                if not first_index <= index <= last_index:
                    raise LineError("index" if index else "zero", n_lines, token - start)
                p = read_number(skip_blanks(p + 1), &values[n_entries])
                if p == NULL:
                    raise LineError("value", n_lines, token - start)
                columns[n_entries] = <int32_t>(index - first_index)
                n_entries += 1
                ordered &= index > previous
                previous = index
                p = skip_blanks(p)
            k = n_entries - row_start
            if not ordered and not sort_row(&columns[row_start], &values[row_start], k):
                raise LineError("repeat", n_lines, line - start)
            lengths[n_rows] = <int32_t>k
            n_rows += 1
        while p[0] != c'\n' and p[0] != c'\r':
            p += 1
        p += 1 + (p[0] == c'\r' and p[1] == c'\n')
        n_lines += 1
    counts = (n_numbers, n_rows, n_entries, n_entries)
    return (*[array[:count] for array, count in zip(arrays, counts)], n_lines)


cdef inline char* write_number(char* p, double value, int digits) noexcept:
    """Write like ``%.{digits}g``, or with digits=0 the shortest text that reads back the same."""
    cdef double size = fabs(value)
    cdef char* limit = p + NUMBER_WIDTH
    if 0 < size < DBL_MIN:  # svm-train refuses subnormal numbers
        value = size = 0
    if digits and 1e-307 < size < 1e308:  # beyond, rounding could leave the normal range
        return to_chars(p, limit, value, chars_format.general, digits).ptr
    if size < 1e9 and value != 0 and value == <int64_t>value:
        return to_chars(p, limit, <int64_t>value).ptr
    if size == 0 or 1e-4 <= size < 1e16:
        return to_chars(p, limit, value, chars_format.fixed).ptr
    return to_chars(p, limit, value, chars_format.scientific).ptr


def format_rows(
    const double[:, ::1] leading,
    const int64_t[::1] offsets,
    const int32_t[::1] indices,
    const double[::1] values,
    int digits,
    bint keep_zeros,
):
    """The lines for a valid CSR matrix. ``digits`` rounds the values only."""
    if not 0 <= digits <= 17:
        raise ValueError(f"digits must be between 1 and 17, not {digits}")
    cdef Py_ssize_t row, k, n_rows = leading.shape[0], n_leading = leading.shape[1]
    cdef char[::1] buffer = np.empty(
        n_rows * n_leading * NUMBER_WIDTH + len(values) * (NUMBER_WIDTH + INDEX_WIDTH) + 1, np.int8
    )
    cdef char* start = &buffer[0]
    cdef char* p = start
    for row in range(n_rows):
        for k in range(n_leading):
            p = write_number(p, leading[row, k], 0) + 1
            (p - 1)[0] = c' '
        for k in range(offsets[row], offsets[row + 1]):
            if keep_zeros or fabs(values[k]) >= DBL_MIN:
                p = to_chars(p, p + INDEX_WIDTH, <int64_t>indices[k]).ptr
                p[0] = c':'
                p = write_number(p + 1, values[k], digits) + 1
                (p - 1)[0] = c' '
        (p - 1)[0] = c'\n'
    return start[: p - start]
