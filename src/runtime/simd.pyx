"""Chooses the instruction set that the `*_loops` modules run on."""

import os
from importlib import import_module
from importlib.util import find_spec

cdef extern from *:
    """
    /* 0: baseline, 1: AVX2 and FMA, 2: AVX-512. Asks both the CPU and the operating system. */
    #if defined(__x86_64__)
    static int get_vector_level(void) {
        if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
        return 1 + (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")
                    && __builtin_cpu_supports("avx512vl"));
    }
    #elif defined(_M_X64)
    #include <windows.h>
    static int get_vector_level(void) {
        return IsProcessorFeaturePresent(40) ? 1 + !!IsProcessorFeaturePresent(41) : 0;
    }
    #else
    static int get_vector_level(void) { return 0; }
    #endif
    """
    int get_vector_level()

AVAILABLE = tuple(
    name
    for name in ("baseline", "avx2", "avx512")[: get_vector_level() + 1]
    if name == "baseline" or find_spec(f"svmfast._core.kernel.loops_{name}")
)
CHOSEN = os.environ.get("SVMFAST_SIMD") or AVAILABLE[len(AVAILABLE) - 1]
if CHOSEN not in AVAILABLE:
    raise ImportError(f"SVMFAST_SIMD is {CHOSEN!r}, but this machine runs {', '.join(AVAILABLE)}")


def load(source):
    """Import the chosen build of a module of inner loops, such as "kernel.loops"."""
    return import_module(f"svmfast._core.{source}_{CHOSEN}")
