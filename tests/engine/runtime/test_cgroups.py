"""cgroup limits, read from a fake /proc and a fake cgroup filesystem."""

import sys

import joblib
import pytest

from svmfast.engine.runtime import cgroups, resources

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux-only")

GB = 2**30
V1_UNLIMITED = 2**63 - 4096


@pytest.fixture
def create_cgroups(tmp_path, monkeypatch):
    """Return a function of /proc/self/cgroup, the mounts, and the files under the mount points."""

    def create_tree(membership, mounts, files):
        mount_lines = ["20 1 8:1 / / rw - ext4  rw"] + [
            f"36 20 0:32 {root} {tmp_path / name} rw shared:9 - {filesystem} cgroup rw,{name}"
            for name, (filesystem, root) in mounts.items()
        ]
        proc_files = {"proc/cgroup": membership, "proc/mountinfo": "\n".join(mount_lines)}
        for name, content in (files | proc_files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    monkeypatch.setattr(cgroups, "PROC_DIRECTORY", tmp_path / "proc")
    monkeypatch.setattr(joblib, "cpu_count", lambda: 64)
    for name in ("_get_physical_memory_limit", "_count_usable_cores"):  # bypass the caches
        monkeypatch.setattr(resources, name, getattr(resources, name).__wrapped__)
    return create_tree


@pytest.mark.parametrize("limited_path", ["", "slurm", "slurm/job:7", "slurm/job:7/step"])
@pytest.mark.parametrize(
    ("controller", "filesystem", "file_name", "unlimited"),
    [
        ("", "cgroup2", "memory.max", "max"),
        ("memory", "cgroup", "memory.limit_in_bytes", V1_UNLIMITED),
    ],
)
def test_smallest_ancestor_memory_limit_applies(
    create_cgroups, limited_path, controller, filesystem, file_name, unlimited
):
    limits = {"": unlimited, "slurm": 2 * GB, "slurm/job:7": unlimited, "slurm/other_job": 1}
    limits[limited_path] = GB
    create_cgroups(
        f"5:pids:/slurm/other_job\n4:{controller}:/slurm/job:7/step",
        {"memory": (filesystem, "/")},
        {f"memory/{path}/{file_name}": limit for path, limit in limits.items()},
    )
    assert resources.get_memory_limit() == GB
    assert resources.resolve_cache_bytes("auto", 64) == GB // 4


@pytest.mark.parametrize(
    ("cgroup_path", "expected"),
    [("/docker/abc", GB), ("/docker/abc/job", GB // 2), ("/unrelated/job", GB)],
)
def test_container_mounts_a_subtree(create_cgroups, cgroup_path, expected):
    create_cgroups(
        f"4:memory:{cgroup_path}\n0::/",
        {"memory": ("cgroup", "/docker/abc"), "unified": ("cgroup2", "/")},
        {"memory/memory.limit_in_bytes": GB, "memory/job/memory.limit_in_bytes": GB // 2},
    )
    assert resources.get_memory_limit() == expected


def test_nested_v2_cpu_quota_applies(create_cgroups):
    create_cgroups(
        "0::/job/step",
        {"unified": ("cgroup2", "/")},
        {"unified/job/cpu.max": "250000 100000", "unified/job/step/cpu.max": "max 100000"},
    )
    assert resources.resolve_thread_count(-1) == 3


def test_nested_v1_cpu_quota_applies(create_cgroups):
    files = {}
    for path, quota in {"": -1, "job": 200000, "job/step": 400000}.items():
        files[f"cpu,cpuacct/{path}/cpu.cfs_quota_us"] = quota
        files[f"cpu,cpuacct/{path}/cpu.cfs_period_us"] = 100000
    create_cgroups(
        "3:cpu,cpuacct:/job/step\n2:cpuset:/",
        {"cpu,cpuacct": ("cgroup", "/"), "cpuset": ("cgroup", "/")},
        files,
    )
    assert resources.resolve_thread_count(-1) == 2


def test_missing_proc_files_mean_no_limit(create_cgroups):
    assert list(cgroups.read_memory_limits()) == []
    assert resources.count_usable_cores() == 64
