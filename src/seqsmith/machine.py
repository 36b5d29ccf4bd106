"""What this computer offers (instruction sets, cores, memory, PyTorch), and work kept within that."""

import ctypes
import functools
import importlib.util
import math
import os
import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from seqsmith import _core
from seqsmith.errors import DataError, DeviceError, SeqsmithError

KERNELS_VARIABLE = "SEQSMITH_KERNELS"

Item = TypeVar("Item")

LONGEST_LINE = 100_000_000  # characters, of input that is read a line at a time
BYTES_TO_ANSWER = 50  # for each character of a line: its symbols and results, as Python objects
# Inputs in one call to the core. This keeps memory level and Ctrl-C prompt, and changes no result.
INPUTS_AT_ONCE = 1024
CHARACTERS_AT_ONCE = 1 << 17

_SURELY_THERE = 32 << 20  # bytes that are not worth asking the system about

OLDEST_TORCH = (2, 11)
_REMEDY = 'Run `pip install "torch>={}.{}"`'.format(*OLDEST_TORCH)

# Called often while this thread waits for another process. If it raises, that process is stopped.
while_waiting: ContextVar[Callable[[], None]] = ContextVar("while_waiting", default=lambda: None)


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
    return math.ceil(min(cores, control_group_cores(Path("/"))))


def control_group_cores(root: Path) -> float:
    shares = [math.inf]
    for folder in _control_groups(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # the other version, or a quota of "max"
                quota, period = map(int, "".join((folder / name).read_text() for name in names).split())
                shares += [quota / period] if quota > 0 else []
    return min(shares)


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, in versions 2 and 1.

    A container's limit is in the top group; that of a job under Slurm or systemd is further down.
    """
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own, mount = Path(group.lstrip("/")), root / "sys/fs/cgroup" / (controllers and controller)
                yield from (mount / folder for folder in (own, *own.parents))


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


def memory_limit() -> float:
    """The bytes that this process could have if nothing else ran. Infinite if the system does not say."""
    limit = _machine_memory()
    with suppress(ImportError):  # Windows
        import resource

        caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        limit = min([limit, *(cap for cap in caps if cap != resource.RLIM_INFINITY)])
    return limit


@functools.cache
def _machine_memory() -> float:
    limit, swap = math.inf, 0
    with suppress(AttributeError, OSError, ValueError):
        limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, IndexError):
        swap = 1024 * int(Path("/proc/meminfo").read_text().partition("SwapTotal:")[2].split()[0])
    return min(limit, control_group_memory(Path("/"))) + swap


def control_group_memory(root: Path) -> float:
    limit = math.inf
    for folder in _control_groups(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # the other version, or a limit of "max"
                limit = min(limit, int((folder / name).read_text()))
    return limit


def release_memory() -> None:
    """Gives the system what the core's pool and glibc's heap hold idle."""
    _core.empty_pool()
    with suppress(OSError, AttributeError, TypeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


def require_memory(
    size: float, what: str, remedy: str, error: Callable[[str], Exception] = DataError
) -> None:
    """Refuses work that cannot fit. Left to try, it would be killed without a word: Linux overcommits."""
    if size > _SURELY_THERE and size > (limit := memory_limit()):
        needed, there = _amount(size), _amount(limit)
        needed = f"over {needed}" if needed == there else f"about {needed}"
        raise error(f"{what} needs {needed} of memory, and this process can have {there}. {remedy}")


def require_short(characters: int, what: str, remedy: str) -> None:
    """For one input, as it arrives: it may have no end."""
    if characters > LONGEST_LINE:
        raise DataError(f"{what} has over {LONGEST_LINE:,} characters. {remedy}")
    require_memory(BYTES_TO_ANSWER * characters, f"{what}, with {characters:,} characters so far,", remedy)


@contextmanager
def fitting_in_memory(what: str, remedy: str) -> Iterator[None]:
    """For data that is read whole, and whose size cannot be told beforehand."""
    try:
        yield
    except MemoryError as error:
        error.with_traceback(None)  # frees what was read, so that there is room to report it
        raise DataError(f"{what} does not fit in memory. {remedy}") from None


def _amount(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e10 else f"{size / 1e6:,.0f} MB"


def in_chunks(
    items: Iterable[Item], size_of: Callable[[Item], float], most_size: float, most_items: int
) -> Iterator[list[Item]]:
    """The items in order, in lists within both bounds. One that is larger than `most_size` is alone."""
    run: list[Item] = []
    total = 0.0
    for item in items:
        total += (size := size_of(item))
        if total > most_size and run:
            yield run
            run, total = [], size
        run.append(item)
        if len(run) >= most_items:
            yield run
            run, total = [], 0.0
    if run:
        yield run


def torch_problem() -> str | None:
    """Why PyTorch cannot be used, found without the seconds that importing it takes."""
    from importlib import metadata  # slow to import

    if importlib.util.find_spec("torch") is None:
        return "not installed"
    torch = next(iter(metadata.distributions(name="torch")), None)  # a build on PYTHONPATH may have none
    if torch and tuple(map(int, torch.version.split(".")[:2])) < OLDEST_TORCH:
        return f"too old ({torch.version})"
    return None


def require_training() -> None:
    if problem := torch_problem():
        raise SeqsmithError(f"training needs PyTorch, which is {problem}. {_REMEDY}")


def require_torch_for(device: str) -> None:
    if problem := torch_problem():
        raise DeviceError(
            f"--device {device} needs PyTorch, which is {problem}. {_REMEDY}, or use --device cpu"
        )
