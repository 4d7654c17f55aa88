"""The thread count and the memory that a fit or a prediction may use."""

import ctypes
import mmap
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from svmfast._core.runtime.monitor import Monitor
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.runtime import cgroups

if sys.platform == "linux":
    import resource

_thread_initializers: list[Callable[[], None]] = []


@cache
def _scan_openmp_runtimes(is_sklearn_imported: bool) -> list[Any]:
    """Scan the loaded libraries. The argument is a cache key: scikit-learn loads a runtime."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="openmp").lib_controllers)


def _get_openmp_runtimes() -> list[Any]:
    """Return other libraries' OpenMP runtimes. svmfast uses none, but follows their limits."""
    return _scan_openmp_runtimes("sklearn" in sys.modules)


@cache
def _get_openmp_cpu_ids() -> set[int]:
    """Return the CPUs in OpenMP's place list, which is empty unless thread binding is enabled."""
    cpu_ids: set[int] = set()
    if sys.platform == "linux":
        for library in (runtime.dynlib for runtime in _get_openmp_runtimes()):
            for place_index in range(library.omp_get_num_places()):
                place_cpu_ids = (ctypes.c_int * library.omp_get_place_num_procs(place_index))()
                library.omp_get_place_proc_ids(place_index, place_cpu_ids)
                cpu_ids.update(place_cpu_ids)
    return cpu_ids


def _reset_thread_affinity() -> None:
    """Undo the affinity that a new thread inherits if OpenMP bound its parent to one CPU."""
    if sys.platform == "linux" and _get_openmp_cpu_ids():
        os.sched_setaffinity(0, _get_openmp_cpu_ids())


@cache
def _count_usable_cores(affinity_size: int) -> int:
    """Count the cores. The argument is a cache key, so that a change of affinity takes effect."""
    import joblib

    if _get_openmp_cpu_ids():
        with ThreadPoolExecutor(1, initializer=_reset_thread_affinity) as executor:
            core_count = executor.submit(joblib.cpu_count).result()
    else:
        core_count = joblib.cpu_count()
    # joblib reads the CPU quota of the root cgroup only.
    return int(min([core_count, *cgroups.read_cpu_limits()]))


def count_usable_cores() -> int:
    """Return the core count that the CPU affinity and the cgroup CPU quotas allow."""
    return _count_usable_cores(len(os.sched_getaffinity(0)) if sys.platform == "linux" else 0)


def _get_openmp_thread_limit() -> int:
    """Return the limit set by OMP_NUM_THREADS, threadpoolctl or a joblib worker process."""
    if runtimes := _get_openmp_runtimes():
        return int(min(runtime.get_num_threads() for runtime in runtimes))
    value = os.environ.get("OMP_NUM_THREADS", "")
    return int(value) if value.isdecimal() else sys.maxsize


def _count_joblib_worker_threads() -> int:
    """Return an upper bound on the size of the joblib thread pool that runs the caller, or 1."""
    from joblib.parallel import get_active_backend

    current_thread = threading.current_thread()
    if current_thread is threading.main_thread():  # includes joblib's worker processes
        return 1
    backend, _ = get_active_backend()
    if not backend.nesting_level:  # positive only inside a task of `joblib.Parallel`
        return 1
    # joblib does not expose the pool size to a task. All threads of one pool have the same type.
    return sum(type(thread) is type(current_thread) for thread in threading.enumerate())


def resolve_thread_count(n_jobs: int | None) -> int:
    """Resolve ``n_jobs``: None follows OpenMP's thread limit, and -1 means all usable cores."""
    if n_jobs == 1:
        return 1
    core_count = count_usable_cores()
    if n_jobs is None:
        thread_limit = min(_get_openmp_thread_limit(), core_count)
        return max(1, thread_limit // _count_joblib_worker_threads())
    return min(n_jobs, core_count) if n_jobs > 0 else max(1, core_count + 1 + n_jobs)


def register_thread_initializer(initializer: Callable[[], None]) -> None:
    """Run `initializer` at the start of each worker thread of `create_thread_pool`."""
    _thread_initializers.append(initializer)


def _initialize_worker_thread() -> None:
    _reset_thread_affinity()
    for initializer in _thread_initializers:
        initializer()


def create_thread_pool(n_threads: int, monitor: Monitor | None = None) -> ThreadPool:
    """Create the thread pool of one fit or prediction. Use it as a context manager."""
    return ThreadPool(n_threads, monitor, _initialize_worker_thread)


@cache
def _get_physical_memory_limit() -> int:
    """Return the installed memory or the smallest cgroup memory limit, in bytes."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: dwLength, then ullTotalPhys
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            raise ctypes.WinError()
        return int(status[1])
    installed_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed_bytes, *cgroups.read_memory_limits()])


def get_address_space_limit() -> int:
    """Return RLIMIT_AS (``ulimit -v``) in bytes; 0 if it is unlimited or the OS is not Linux."""
    if sys.platform != "linux":
        return 0
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return 0 if limit == resource.RLIM_INFINITY else limit


def get_memory_limit() -> int:
    """Return the minimum of installed memory, cgroup limits and unused address space, in bytes."""
    if limit := get_address_space_limit():
        used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        return max(0, min(limit - used_bytes, _get_physical_memory_limit()))
    return _get_physical_memory_limit()


def resolve_cache_bytes(cache_size: float | str, n_threads: int) -> int:
    """Convert ``cache_size`` from MB to bytes, capped at half of the memory limit.

    'auto' is a quarter of the memory limit, times the fraction of the cores that `n_threads` use.
    """
    if cache_size == "auto":
        return get_memory_limit() // 4 * n_threads // count_usable_cores()
    return int(min(float(cache_size) * 2**20, get_memory_limit() // 2))


def require_memory(n_bytes: float, purpose: str) -> None:
    """Raise MemoryError if `n_bytes` exceeds the memory limit. Call this before allocating."""
    if n_bytes > get_memory_limit():
        raise MemoryError(
            f"{purpose} needs about {n_bytes / 2**30:,.1f} GB, but this process may use "
            f"{get_memory_limit() / 2**30:,.1f} GB"
        )
