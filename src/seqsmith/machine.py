"""What this computer offers the native core: instruction sets and cores."""

import functools
import math
import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

from seqsmith import _core
from seqsmith.errors import DeviceError

KERNELS_VARIABLE = "SEQSMITH_KERNELS"


@functools.cache
def select_kernels() -> None:
    """Obey the environment's choice of instruction set; the core starts with the fastest."""
    wanted = os.environ.get(KERNELS_VARIABLE)
    if not wanted:
        return
    if wanted not in _core.supported_kernels():
        raise DeviceError(
            f"{KERNELS_VARIABLE}={wanted} names kernels that this processor cannot run; "
            f"unset it, or choose among {', '.join(_core.supported_kernels())}"
        )
    _core.activate_kernels(wanted)


def usable_cores() -> int:
    """The cores that this process may use, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no control group, or a quota of "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def processor_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def describe_processor() -> dict[str, Any]:
    select_kernels()
    return {
        "processor": processor_name(),
        "cores": usable_cores(),
        "kernels": _core.active_kernels(),
        "kernels_available": _core.supported_kernels(),
    }
