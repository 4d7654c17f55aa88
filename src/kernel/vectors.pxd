# A vector register as a value, for loops that must keep many sums in registers. Left to find those
# in an array, a compiler may keep them in memory or as scalars, which takes up to 16 times as long.
# Where it has no vector types, as with MSVC, a Vector has one lane.

cdef extern from *:
    """
    #include <cmath>
    #include <cstring>
    #include <type_traits>
    #if defined(__AVX512F__)
    #define VECTOR_BYTES 64
    #elif defined(__AVX2__)
    #define VECTOR_BYTES 32
    #else
    #define VECTOR_BYTES 16
    #endif

    template <class T> struct Register {
    #ifdef __GNUC__
        typedef T type __attribute__((vector_size(VECTOR_BYTES)));
    #else
        typedef T type;
    #endif
    };
    template <class T> using Vector = typename Register<T>::type;

    template <class T> static inline Vector<T> spread(T x) { return x - Vector<T>{}; }
    template <class T> static inline Vector<T> load(const T* values) {
        Vector<T> x;
        std::memcpy(&x, values, sizeof x);
        return x;
    }
    template <class T> static inline void store(T* values, Vector<T> x) {
        std::memcpy(values, &x, sizeof x);
    }
    template <class T> static inline T magnitude(T x) {
        typedef decltype(x < x) Bits;
        if constexpr (std::is_floating_point_v<T>) return std::fabs(x);
        else return (T) ((Bits) x & ~(Bits) -T{});
    }
    template <class T> static inline T smaller(T x, T y) { return x < y ? x : y; }
    template <class T> static inline T positive_or_one(T x) { return x > 0 ? x : T{} + 1; }
    """
    cppclass Vector[T]:
        Vector[T] operator+(Vector[T]) nogil
        Vector[T] operator-(Vector[T]) nogil
        Vector[T] operator*(Vector[T]) nogil
        Vector[T] operator/(Vector[T]) nogil

    Vector[T] spread[T](T x) nogil
    Vector[T] load[T](const T* values) nogil
    void store[T](T* values, Vector[T] x) nogil

    # These take numbers and vectors alike.
    T magnitude[T](T x) nogil
    T smaller[T](T x, T y) nogil
    T positive_or_one[T](T x) nogil
