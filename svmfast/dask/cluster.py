"""Runs tasks on a Dask cluster, with recovery from lost or paused workers and with timeouts."""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import dask
from dask.utils import parse_timedelta
from distributed import Client

from svmfast._core.runtime.monitor import Monitor

POLL_SECONDS = 0.1  # the interval between checks of Ctrl-C, the deadline and the workers' status
TIMEOUT_SETTING = "distributed.deploy.lost-worker-timeout"


class Cluster:
    """Keeps one part of X on each worker. The solver replaces `monitor` with its own."""

    def __init__(self, client: Client, max_time: float | None = None) -> None:
        self.client = client
        self.monitor = Monitor(max_time)
        self.timeout_seconds = parse_timedelta(dask.config.get(TIMEOUT_SETTING))
        # Scales with max_time, because a long fit can have a large model to transfer at its end.
        self.overrun_seconds = max(self.timeout_seconds, max_time or 0)
        self.part_addresses: list[str] = []
        self.parts: list[Any] = []
        self.part_specs: list[Any] = []
        self.chunks: list[Any] = []

    def get_workers(self) -> dict[str, bool]:
        """Map each worker's address to whether it is running, as opposed to paused or closing."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        return {address: workers[address]["status"] == "running" for address in sorted(workers)}

    def persist_chunks(self, chunks: Sequence[Any]) -> None:
        """Keep these delayed values in the workers' memory until `create_parts` is called."""
        self.chunks = self.client.compute(list(chunks))

    def compute(self, collections: Sequence[Any]) -> list[Any]:
        """Return the values of Dask collections."""
        return self._gather(dict(enumerate(self.client.compute(list(collections)))), None) or []

    def create_parts(self, specs: Sequence[tuple[Callable[..., Any], Any, list[Any]]]) -> None:
        """Create each part as ``factory(argument, *blocks)``, where the blocks are delayed."""
        addresses = _select_running(self.get_workers()) or [""]
        self.part_specs = list(specs)
        self.part_addresses = [addresses[index % len(addresses)] for index in range(len(specs))]
        self.parts = [self._submit_part(index) for index in range(len(specs))]
        _release_futures(self.chunks)

    def _submit_part(self, index: int) -> Any:
        # The blocks have no worker restriction: a block restricted to a dead worker never runs.
        factory, argument, blocks = self.part_specs[index]
        return self.client.submit(
            factory, argument, *self.client.compute(blocks), workers=[self.part_addresses[index]],
            allow_other_workers=True, pure=False,
        )  # fmt: skip

    def _reassign_parts(self, workers: dict[str, bool], evacuate_paused: bool) -> list[int]:
        """Move parts from lost and overloaded workers to running ones. Return their indices."""
        running = _select_running(workers)
        if not running:
            return []
        usable = running if evacuate_paused else workers
        count_parts = self.part_addresses.count
        moved_indices = []
        for index, address in enumerate(self.part_addresses):
            least_loaded = min(running, key=count_parts)
            if address not in usable or count_parts(address) > count_parts(least_loaded) + 1:
                self.parts[index].release()
                self.part_addresses[index] = least_loaded
                self.parts[index] = self._submit_part(index)
                moved_indices.append(index)
        return moved_indices

    def release_parts(self) -> None:
        """Release the parts, and the specifications from which they can be created again."""
        _release_futures(self.parts)
        self.parts = []
        self.part_specs = []

    def close(self) -> None:
        """Release all data on the cluster, even if a traceback still refers to this object."""
        self.release_parts()
        _release_futures(self.chunks)

    def call(
        self,
        method: Callable[..., Any],
        arguments: Mapping[int, Sequence[Any]],
        may_overrun: bool = True,
    ) -> list[Any] | None:
        """Call `method` on each part whose index is a key of `arguments`; return the results.

        At the monitor's deadline, return None unless `may_overrun`, which marks a call that is
        required to build the model. Such a call raises TimeoutError after `overrun_seconds`.
        """

        def submit_call(index: int) -> Any:
            # The restriction prevents work stealing, which would copy the part without its state.
            return self.client.submit(
                _call_method, method, self.parts[index], _Arguments(arguments[index]),
                workers=[self.part_addresses[index]], pure=False,
            )  # fmt: skip

        futures = {index: submit_call(index) for index in arguments}
        return self._gather(futures, submit_call, may_overrun)

    def _gather(
        self,
        futures: dict[int, Any],
        resubmit: Callable[[int], Any] | None,
        may_overrun: bool = True,
    ) -> list[Any] | None:
        """Wait for the results. `resubmit` is None unless the futures are calls to parts."""
        pause_timer = _Timer(self.timeout_seconds)
        no_worker_timer = _Timer(self.timeout_seconds)
        overrun_timer = _Timer(self.overrun_seconds)
        try:
            results = _start_gather(self.client, futures.values())
            while may_overrun or not self.monitor.is_deadline_exceeded:
                # Unlike `distributed.wait`, this does not signal its timeout by a TimeoutError,
                # which a task can raise too.
                if concurrent.futures.wait([results], POLL_SECONDS).done:
                    return list(results.result())
                self.monitor.check()
                workers = self.get_workers()
                has_paused_worker = not all(workers.values())
                is_deadline_exceeded = self.monitor.is_deadline_exceeded
                if no_worker_timer.has_expired(not workers) and not _is_adaptive(self.client):
                    raise RuntimeError(
                        f"The Dask cluster has had no workers for {self.timeout_seconds:g} s"
                    )
                # Reading X does not count towards max_time, unless a paused worker may block it.
                is_timed = bool(self.parts) or has_paused_worker
                if overrun_timer.has_expired(is_deadline_exceeded and is_timed):
                    raise self._create_timeout_error(workers)
                if resubmit is None:
                    continue
                evacuate_paused = pause_timer.has_expired(has_paused_worker) or is_deadline_exceeded
                if indices := futures.keys() & self._reassign_parts(workers, evacuate_paused):
                    _release_futures(futures[index] for index in indices)
                    futures.update({index: resubmit(index) for index in indices})
                    results = _start_gather(self.client, futures.values())
            return None
        finally:
            _release_futures(futures.values())

    def _create_timeout_error(self, workers: dict[str, bool]) -> TimeoutError:
        paused = [address for address, is_running in workers.items() if not is_running]
        return TimeoutError(
            f"max_time has expired, and Dask tasks that the model requires did not finish in a "
            f"further {self.overrun_seconds:g} s. Paused workers: {', '.join(paused) or 'none'}. "
            f"Give the workers more memory, or raise max_time or Dask's {TIMEOUT_SETTING}."
        )


class _Timer:
    """Measures for how long a polled condition has been true without interruption."""

    def __init__(self, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self.start_time = time.monotonic()

    def has_expired(self, condition: bool) -> bool:
        if not condition:
            self.start_time = time.monotonic()
        return condition and time.monotonic() - self.start_time > self.timeout_seconds


def _start_gather(client: Client, futures: Iterable[Any]) -> concurrent.futures.Future[Any]:
    """Gather on the client's event loop, without blocking.

    To abandon it, release one of the futures. Cancelling it could also cancel the user's own
    gathers, which the client batches with this one.
    """

    async def gather_results(futures: list[Any]) -> Any:
        return await client.gather(futures, asynchronous=True)

    event_loop = cast(Any, client.loop).asyncio_loop
    return asyncio.run_coroutine_threadsafe(gather_results(list(futures)), event_loop)


def _release_futures(futures: Iterable[Any]) -> None:
    for future in futures:
        future.release()


def _select_running(workers: dict[str, bool]) -> list[str]:
    return [address for address, is_running in workers.items() if is_running]


def _is_adaptive(client: Client) -> bool:
    """Return whether the cluster starts workers for pending tasks, which can take any time."""
    return getattr(getattr(client.cluster, "_adaptive", None), "state", None) == "running"


class _Arguments:
    """Hides arguments from Dask, which would search tuples and lists for tasks."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values


def _call_method(method: Callable[..., Any], part: Any, arguments: _Arguments) -> Any:
    return method(part, *arguments.values)
