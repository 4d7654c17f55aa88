"""Safe use of BLAS and LAPACK from the solvers' threads."""

import ctypes
import mmap
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf
from threadpoolctl import ThreadpoolController

from svmfast.engine.data.matrices import Floats
from svmfast.engine.runtime.resources import get_address_space_limit, register_thread_initializer

MAX_BUFFER_COUNT = 32  # OpenBLAS warns above 50 buffers, including those of its own threads

type ThreadLimits = dict[Any, int]
"""Maps threadpoolctl's library controllers to thread counts."""


def factor_with_ridge(
    lower: Floats, ridges: Iterable[float], diagonal: Floats | None = None
) -> Floats | None:
    """Return the lower Cholesky factor of ``lower + ridge * diag(diagonal)``.

    Uses the first value in `ridges` for which the factorization succeeds, and returns None if
    none does. Only the lower triangles of the input and the result are valid. The input is not
    modified. `diagonal` defaults to the absolute diagonal of `lower`.
    """
    if diagonal is None:
        diagonal = np.abs(lower.diagonal())
    for ridge in ridges:
        system = lower.copy("K")
        system.ravel("K")[:: len(system) + 1] += ridge * diagonal
        is_fortran = system.flags.f_contiguous  # otherwise LAPACK works on the transpose
        view = system if is_fortran else system.T
        error_code = dpotrf(view, is_fortran, False, True)[1]  # lower, clean, overwrite_a
        if not error_code and system.trace() < np.inf:
            return system
    return None


@cache
def _find_blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def reserve_buffers(count: int = 1) -> None:
    """Make OpenBLAS map the buffers for `count` concurrent calls, or raise MemoryError.

    OpenBLAS maps a buffer on first use and never unmaps it. If the mapping fails, OpenBLAS
    retries indefinitely or terminates the process.
    """
    if get_address_space_limit():
        _map_buffers(min(count, MAX_BUFFER_COUNT))


@cache
def _map_buffers(count: int) -> None:
    for library in _find_blas_libraries():
        megabytes = 33 if library.prefix == "libscipy_openblas" else 129
        require_address_space = partial(_require_address_space, count * megabytes << 20)
        try:
            if hasattr(library.dynlib, "blas_memory_alloc"):
                require_address_space()
                _allocate_and_free_buffers(library.dynlib, count)
            elif library.internal_api == "openblas":  # NumPy's build does not export the allocator
                _run_concurrent_products(count, require_address_space)
        except OSError, RuntimeError:  # mapping the buffers or starting the threads failed
            raise MemoryError(
                f"OpenBLAS needs {megabytes} MB of address space for each thread, and this "
                "process has too little left. Raise its limit (ulimit -v), or lower n_jobs."
            ) from None


def _require_address_space(n_bytes: int) -> None:
    mmap.mmap(-1, n_bytes).close()


def _allocate_and_free_buffers(openblas: Any, count: int) -> None:
    openblas.blas_memory_alloc.restype = ctypes.c_void_p
    for buffer in [openblas.blas_memory_alloc(0) for _ in range(count)]:
        openblas.blas_memory_free(ctypes.c_void_p(buffer))


def _run_concurrent_products(count: int, on_threads_started: Callable[[], None]) -> None:
    """Run `count` matrix products. Each exceeds a time slice, so they overlap even on one core."""
    left, right, *results = np.ones((count + 2, 768, 768))
    barrier = threading.Barrier(count, on_threads_started)

    def compute_product(result: Floats) -> None:
        barrier.wait()
        np.matmul(left, right, out=result)

    with ThreadPoolExecutor(count) as executor:
        try:
            list(executor.map(compute_product, results))
        finally:
            barrier.abort()


@cache
def _has_thread_local_limit(library: Any) -> bool:
    """Return whether `set_num_threads` affects only the calling thread.

    The caller must hold `_process_limit.lock`, because the probe changes the limit temporarily.
    """
    if library.internal_api == "mkl":  # threadpoolctl calls MKL_Set_Num_Threads_Local
        return True
    if library.internal_api == "openblas" and library.threading_layer != "openmp":
        return False
    # The scope depends on the OpenMP runtime, the BLIS version or the FlexiBLAS backend.
    return bool(library.info(debugging_info=True)["thread_limit_scope"] == "current_thread")


def _set_thread_limits(limits: ThreadLimits) -> None:
    for library, limit in limits.items():
        library.set_num_threads(limit)
        # threadpoolctl would otherwise ignore a different thread that restores the limit.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


def _disable_threading(*, thread_local: bool) -> ThreadLimits:
    """Set the thread-local or the process-wide limits to 1, and return the previous values."""
    previous_limits = {
        library: library.num_threads
        for library in _find_blas_libraries()
        if _has_thread_local_limit(library) == thread_local
    }
    _set_thread_limits(dict.fromkeys(previous_limits, 1))
    return previous_limits


class _ProcessLimit:
    """A reference count on the process-wide limits: the last `serial_blas` exit restores them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.caller_thread_count = 0
        self.previous_limits: ThreadLimits = {}

    def reset_after_fork(self) -> None:
        if self.caller_thread_count:
            _set_thread_limits(self.previous_limits)
        self.lock = threading.Lock()
        self.caller_thread_count = 0


def _disable_threading_in_worker() -> None:
    """Set the thread-local limits of a new worker thread, which does not inherit them, to 1."""
    with _process_limit.lock:
        _disable_threading(thread_local=True)


_process_limit = _ProcessLimit()
register_thread_initializer(_disable_threading_in_worker)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_process_limit.reset_after_fork)


@contextmanager
def serial_blas(n_threads: int = 1) -> Iterator[None]:
    """Limit BLAS to one thread, for a fixed summation order, while `n_threads` threads call it."""
    with _process_limit.lock:
        previous_local_limits = _disable_threading(thread_local=True)
        if not _process_limit.caller_thread_count:
            _process_limit.previous_limits = _disable_threading(thread_local=False)
        _process_limit.caller_thread_count += n_threads
    try:
        reserve_buffers(_process_limit.caller_thread_count)
        yield
    finally:
        with _process_limit.lock:
            _set_thread_limits(previous_local_limits)
            _process_limit.caller_thread_count -= n_threads
            if not _process_limit.caller_thread_count:
                _set_thread_limits(_process_limit.previous_limits)
