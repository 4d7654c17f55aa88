# Float64 arithmetic on a matrix's rows, in place. `centre` may be NULL, and must be if sparse.

from libc.stdint cimport int8_t, uint8_t

from svmfast._core.data.samples cimport FLOAT32, FLOAT64, INT8, Matrix, Row, stored_value, get_value

cdef enum:
    LANES = 8  # partial sums of a dense product, so that it vectorises without fast-math


cdef inline double _subtract_centre(double value, const double* centre,
                                    Py_ssize_t index) noexcept nogil:
    return value if centre == NULL else value - centre[index]


cdef inline double get_centred_value(const Matrix* matrix, Row row, Py_ssize_t index,
                                     const double* centre) noexcept nogil:
    return _subtract_centre(get_value(matrix, row, index), centre, index)


cdef inline double _dot_row(const stored_value* values, Row row, const double* centre,
                            const double* vector) noexcept nogil:
    cdef double partial[LANES]
    cdef double total = 0
    cdef Py_ssize_t index, group, lane, n_groups = row.length // LANES
    if row.columns != NULL:
        for index in range(row.length):
            total += values[index] * vector[row.columns[index]]
        return total
    if n_groups:
        for lane in range(LANES):
            partial[lane] = 0
        for group in range(n_groups):
            for lane in range(LANES):
                index = group * LANES + lane
                partial[lane] += _subtract_centre(values[index], centre, index) * vector[index]
        for lane in range(LANES):
            total += partial[lane]
    for index in range(n_groups * LANES, row.length):
        total += _subtract_centre(values[index], centre, index) * vector[index]
    return total


cdef inline void _add_scaled_row(const stored_value* values, Row row, const double* centre,
                                 double factor, double* vector) noexcept nogil:
    cdef Py_ssize_t index
    if row.columns != NULL:
        for index in range(row.length):
            vector[row.columns[index]] += factor * values[index]
    else:
        for index in range(row.length):
            vector[index] += factor * _subtract_centre(values[index], centre, index)


cdef inline double dot_row(const Matrix* matrix, Row row, const double* centre,
                           const double* vector) noexcept nogil:
    if matrix.dtype == FLOAT64:
        return _dot_row(<const double*> row.values, row, centre, vector)
    if matrix.dtype == FLOAT32:
        return _dot_row(<const float*> row.values, row, centre, vector)
    if matrix.dtype == INT8:
        return _dot_row(<const int8_t*> row.values, row, centre, vector)
    return _dot_row(<const uint8_t*> row.values, row, centre, vector)


cdef inline void add_scaled_row(const Matrix* matrix, Row row, const double* centre, double factor,
                                double* vector) noexcept nogil:
    if matrix.dtype == FLOAT64:
        _add_scaled_row(<const double*> row.values, row, centre, factor, vector)
    elif matrix.dtype == FLOAT32:
        _add_scaled_row(<const float*> row.values, row, centre, factor, vector)
    elif matrix.dtype == INT8:
        _add_scaled_row(<const int8_t*> row.values, row, centre, factor, vector)
    else:
        _add_scaled_row(<const uint8_t*> row.values, row, centre, factor, vector)
