"""The memory limit and the CPU quota that Linux control groups (v1 and v2) impose on this process.

A limit applies to a cgroup and all its descendants. A container's limit is on the cgroup at the
mount point; Slurm and systemd set theirs on nested cgroups.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

PROC_DIRECTORY = Path("/proc/self")


def read_memory_limits() -> Iterator[int]:
    """Yield each memory limit, in bytes, of the process's cgroup and its ancestors."""
    for directory in _find_cgroup_directories("memory"):
        for file_name in ("memory.max", "memory.limit_in_bytes"):  # v2, v1
            yield from _read_integers(directory / file_name)


def read_cpu_limits() -> Iterator[int]:
    """Yield each CPU quota, rounded up to cores, of the process's cgroup and its ancestors."""
    for directory in _find_cgroup_directories("cpu"):
        for file_names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # v2, v1
            match [value for name in file_names for value in _read_integers(directory / name)]:
                case [quota, period] if quota > 0:  # v1 writes -1 for no quota
                    yield math.ceil(quota / period)


def _find_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of the process's cgroup and of its visible ancestors."""
    # Each line is "hierarchy ID:controllers:path". The v2 hierarchy lists no controllers.
    cgroup_paths: dict[str, PurePosixPath] = {}
    for line in _read_lines(PROC_DIRECTORY / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            cgroup_paths["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            cgroup_paths["cgroup"] = PurePosixPath(path)

    for line in _read_lines(PROC_DIRECTORY / "mountinfo"):
        _, _, _, mount_root, mount_point, *_, filesystem, _, options = line.split(" ")
        is_other_controller = filesystem == "cgroup" and controller not in options.split(",")
        if filesystem not in cgroup_paths or is_other_controller:
            continue
        yield Path(mount_point)
        # A container mounts only the subtree at `mount_root`, which need not contain the process.
        with suppress(ValueError):
            relative_path = cgroup_paths[filesystem].relative_to(mount_root)
            yield from (Path(mount_point, path) for path in (relative_path, *relative_path.parents))


def _read_lines(path: Path) -> list[str]:
    """Return the lines of a file, or no lines if it is missing or unreadable."""
    try:
        return [os.fsdecode(line) for line in path.read_bytes().splitlines()]
    except OSError:
        return []


def _read_integers(path: Path) -> list[int]:
    """Return the integers in a file, or none if it contains 'max', which means no limit."""
    words = " ".join(_read_lines(path)).split()
    return [] if "max" in words else [int(word) for word in words]
