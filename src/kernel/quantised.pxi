# Part of loops.pyx: products of rows in 16-bit integers, up to twice as fast as in float32.
#
# A quantised row holds two integers in the place of each float32, and then the size of their unit.
# They are rounded at random, by a hash of their place, so their errors are independent on any data.

cdef extern from *:
    """
    #if defined(__GNUC__) && defined(__AVX2__)
    typedef Vector<float> Floats;
    typedef Vector<int> Ints;
    #ifdef __clang__
    #define IN_ORDER
    #else  /* or GCC spills the sums, whereas clang would load everything anew */
    #define IN_ORDER volatile
    #endif
    #ifdef __AVX512F__  /* as assembly, since the other loops must run without VNNI */
    #define HAS_PAIR_PRODUCTS __builtin_cpu_supports("avx512vnni")
    #define PAIR_PRODUCTS "vpdpwssd %3, %2, %0"
    #else
    #define HAS_PAIR_PRODUCTS 1
    #define PAIR_PRODUCTS "vpmaddwd %3, %2, %1\\n vpaddd %1, %0, %0"
    #endif
    static inline Floats add_pairs(Floats sums, const float* line, const float* pair) {
        int x;
        Ints products;
        std::memcpy(&x, pair, 4);
        __asm__ IN_ORDER(PAIR_PRODUCTS
                         : "+v"(sums), "=&v"(products) : "v"(load(line)), "v"(x + Ints{}));
        return sums;
    }
    static inline Floats from_integers(Floats sums) {
        return __builtin_convertvector((Ints) sums, Floats);
    }
    #else  /* never called */
    #define HAS_PAIR_PRODUCTS 0
    #define add_pairs(sums, line, pair) (sums)
    #define from_integers(sums) (sums)
    #endif
    """
    bint HAS_PAIR_PRODUCTS
    Vector[float] add_pairs(Vector[float] sums, const float* line, const float* pair) nogil
    Vector[float] from_integers(Vector[float] sums) nogil

# In units: a value stays within 16 bits, and the product of two chunks within 32.
cdef double LARGEST_VALUE = 32766, LONGEST_CHUNK = 46300
# Whether it pays here; and a value's standard deviation at most, over its row's norm
CAN_QUANTISE, QUANTISATION_ERROR = HAS_PAIR_PRODUCTS, 0.5 / LARGEST_VALUE


cdef double quantise(float* values, Py_ssize_t n, Py_ssize_t row) noexcept nogil:
    cdef int16_t integers[2 * CHUNK]
    cdef Py_ssize_t i, count, chunk, first, n_chunks = (n - 1) // (2 * CHUNK) + 1
    cdef int32_t largest = 0
    cdef uint32_t key, seed = <uint32_t> (<uint64_t> (row + 1) * 0x9E3779B97F4A7C15ULL >> 32)
    cdef double square, longest = 0, norm = 0
    for chunk in range(n_chunks):
        first = chunk * 2 * CHUNK
        square = norm_of(<Product*> NULL, values + first, min(2 * CHUNK, n - first))
        longest, norm = max(longest, square), norm + square
    for i in range(n):
        largest = max(largest, to_bits(values[i], largest) & 0x7FFFFFFF)
    cdef float unit = <float> max(sqrt(longest) / LONGEST_CHUNK, 1e-18,
                                  from_bits(largest, <float> 0) / LARGEST_VALUE)
    cdef float scale = 1 / unit
    for chunk in range(n_chunks):
        first = chunk * 2 * CHUNK
        count = min(2 * CHUNK, n - first)
        integers[count - 1 + count % 2] = 0
        for i in range(count):
            key = (seed + <uint32_t> (first + i)) * 0x9E3779B1u
            key = (key ^ (key >> 15) ^ seed) * 0x85EBCA6Bu
            integers[i] = <int16_t> (<int32_t> (
                values[first + i] * scale + <int32_t> (key >> 8) * <float> 2.0 ** -24
                + <float> 32768) - 32768)
        memcpy(values + chunk * CHUNK, integers, (count + count % 2) * sizeof(int16_t))
    values[(n + 1) // 2] = unit
    return norm
