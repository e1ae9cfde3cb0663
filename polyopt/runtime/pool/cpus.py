"""The CPUs that this process may use: its affinity mask, and its cgroup's quota."""

from __future__ import annotations

import ctypes
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import threadpoolctl

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def usable_cores() -> int:
    """How many threads can run at once without being throttled."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cores = len(process_cpus())
    return min(cores, cpu_quota() or cores)


def openmp_may_bind() -> bool:
    """Whether an OpenMP runtime would pin the thread that starts it."""
    return any(name in os.environ for name in _BINDING_VARIABLES)


def process_cpus() -> set[int]:
    """The calling thread's affinity mask, unless that is only OpenMP's pin.

    Linux keeps no mask for a process. An OpenMP runtime cuts the mask that it finds into places, and binds
    the initial thread to the first. Any other mask is the user's choice.
    """
    own = os.sched_getaffinity(0)
    if openmp_may_bind() and len(own) != os.cpu_count():
        for runtime in threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers:
            places = _places(runtime.dynlib)
            os.sched_setaffinity(0, own)  # LLVM's and Intel's runtimes bind a thread that asks them
            if places and places[0] == own:
                return own.union(*places)
    return own


def _places(runtime: ctypes.CDLL) -> list[set[int]]:
    places = []
    for place in range(runtime.omp_get_num_places() if hasattr(runtime, "omp_get_num_places") else 0):
        cpus = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
        runtime.omp_get_place_proc_ids(place, cpus)
        places.append(set(cpus))
    return places


@functools.cache
def cpu_quota(proc: Path = Path("/proc/self")) -> int | None:
    """The tightest quota of the process's cgroup and those above it, in CPUs, rounded up."""
    quotas = []
    for group in _cpu_cgroups(proc):
        version_1 = f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        # No quota is "max" in version 2, and -1 in version 1.
        if found := re.fullmatch(r"([1-9]\d*) ([1-9]\d*)", _read(group / "cpu.max") or version_1):
            quotas.append(-(-int(found[1]) // int(found[2])))
    return min(quotas, default=None)


def _cpu_cgroups(proc: Path) -> Iterator[Path]:
    """The folders of the process's cgroups and their ancestors. cgroups(7) and proc(5) give the formats."""
    memberships = {}
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", _read(proc / "cgroup"), re.MULTILINE):
        if not controllers or "cpu" in controllers.split(","):
            memberships["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    mount = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    for root, folder, kind, options in re.findall(mount, _read(proc / "mountinfo"), re.MULTILINE):
        if kind in memberships and (kind == "cgroup2" or "cpu" in options.split(",")):
            # A container may have only its own subtree mounted.
            path, root = memberships[kind], _unescaped(root)
            if path.is_relative_to(root) and ".." not in path.parts:
                below = path.relative_to(root)
                yield from (Path(_unescaped(folder), group) for group in (below, *below.parents))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
