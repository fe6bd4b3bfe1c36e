"""The limits of containers and batch jobs, on mock folders."""

import os

import pytest

from fastrec import cgroups
from fastrec.devices import usable_cores
from fastrec.training import memory

UNLIMITED = 2**63 - 4096


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Lays out a machine of 64 cores. Each mount is its root, its type and its options."""

    def lay_out(groups, mounts, files):
        lines = ["22 1 8:1 / / rw - ext4 /dev/sda1 rw"]
        for name, (root, kind, options) in mounts.items():
            place = str(tmp_path / name).replace("\\", r"\134").replace(" ", r"\040")
            lines.append(f"36 22 0:32 {root} {place} rw shared:9 - {kind} cgroup {options}")
        for name, text in (files | {"cgroup": groups, "mountinfo": "\n".join(lines)}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(f"{text}\n".encode())

    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    cgroups.core_quota.cache_clear()
    yield lay_out
    cgroups.core_quota.cache_clear()


def test_the_tightest_of_nested_limits_binds_in_version_2(system):
    files = {
        "a b/slurm/memory.max": 9000,
        "a b/slurm/cpu.max": "800000 100000",
        "a b/slurm/job/memory.max": 5000,
        "a b/slurm/job/memory.stat": "anon 1000\nfile 3000",
        "a b/slurm/job/cpu.max": "250000 100000",
        "a b/slurm/job/step/memory.max": "max",
        "a b/slurm/job/step/memory.stat": "anon 10",
        "a b/slurm/job/step/cpu.max": "max 100000",
        "a b/slurm/other/memory.max": 1,
    }
    system("0::/slurm/job/step", {"a b": ("/", "cgroup2", "rw")}, files)
    assert (memory.available(), usable_cores()) == (4000, 3)


def test_each_controller_has_its_own_group_in_version_1(system):
    mounts = {
        "memory": ("/", "cgroup", "rw,memory"),
        "cpu": ("/", "cgroup", "rw,cpu,cpuacct"),
        "unified": ("/", "cgroup2", "rw"),
    }
    files = {
        "memory/job/memory.limit_in_bytes": 5000,
        "memory/job/memory.stat": "rss 0\ntotal_rss 2000",
        "memory/job/step/memory.limit_in_bytes": UNLIMITED,
        "cpu/cpu.cfs_quota_us": -1,
        "cpu/cpu.cfs_period_us": 100000,
        "cpu/pod/cpu.cfs_quota_us": 20000,
        "cpu/pod/cpu.cfs_period_us": 100000,
    }
    system("4:memory:/job/step\n3:cpuset:/\n2:cpu,cpuacct:/pod/a:b\n0::/", mounts, files)
    assert (memory.available(), usable_cores()) == (3000, 1)


@pytest.mark.parametrize(("group", "room"), [("/pod/box/in", 500), ("/pod/box", 600), ("/", 600)])
def test_a_container_sees_only_its_part_of_the_tree(group, room, system):
    files = {
        "memory/memory.limit_in_bytes": UNLIMITED,
        "memory/memory.stat": "hierarchical_memory_limit 700\ntotal_rss 100",
        "memory/in/memory.limit_in_bytes": 500,
    }
    system(f"4:memory:{group}", {"memory": ("/pod/box", "cgroup", "rw,memory")}, files)
    assert memory.available() == room


def test_the_quota_is_read_once_and_affinity_still_binds(system, monkeypatch):
    mounts = {"all": ("/", "cgroup2", "rw")}
    system("0::/", mounts, {"all/cpu.max": "400000 100000"})
    assert usable_cores() == 4
    system("0::/", mounts, {"all/cpu.max": "100000 100000"})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(2))
    assert usable_cores() == 2


def test_missing_or_odd_files_set_no_limit(system):
    assert (list(cgroups.memory_rooms()), usable_cores()) == ([], 64)
    cgroups.core_quota.cache_clear()
    files = {"all/cpu.max": "5 0", "all/a/cpu.max": "?", "all/memory.max": ""}
    system("odd\n0::/a", {"all": ("/", "cgroup2", "rw")}, files)
    assert (list(cgroups.memory_rooms()), usable_cores()) == ([], 64)
