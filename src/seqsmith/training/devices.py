"""Choosing a device, all that differs between devices, and batches that do not fit in their memory."""

import gc
import math
import os
import re
import timeit
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.utils.deterministic
from torch import Tensor

from seqsmith import _core
from seqsmith.errors import DeviceError
from seqsmith.machine import select_kernels
from seqsmith.nn.openmp import sharing_cores
from seqsmith.nn.ops import kernels
from seqsmith.training.settings import Precision
from seqsmith.training.task import cut

# Runs a function a few times, records it, and returns what replays the recording.
Recorder = Callable[[Callable[[], None]], Callable[[], None]]

# Looked up now: in some releases, the first nn.LSTM on a GPU imports a module that hides `cudnn.rnn`.
_cudnn: Any = torch.backends.cudnn
_mkldnn: Any = torch.backends.mkldnn
_TF32_SWITCHES = (torch.backends.cuda.matmul, _cudnn.conv, _cudnn.rnn)

# After this many batches that fit in memory, larger parts are tried again: the cause may have been one
# long example, or another program.
_RETRY_AFTER = 200
_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "ALLOC_FAILED",
    "ALLOCATION_FAILED",
)
_splitting = ContextVar("splitting", default=True)


def choose_device(name: str, local_rank: int = 0, local_size: int = 1) -> torch.device:
    """Numbers count the GPUs that CUDA_VISIBLE_DEVICES leaves visible. Each process gets its own."""
    match = re.fullmatch(r"auto|cpu|mps|cuda(?::(\d+))?", name)
    if not match:
        raise DeviceError(f"--device {name!r} is not a device; use auto, cpu, cuda, cuda:N or mps")
    if name == "cpu":
        return torch.device("cpu")
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    has_mps = torch.backends.mps.is_available() and local_size == 1
    if name == "mps" and not has_mps:
        raise DeviceError("--device mps needs a Mac with a Metal GPU, and one process; use --device cpu")
    if name == "mps" or (name == "auto" and not gpus):
        return torch.device("mps" if has_mps else "cpu")
    if not gpus:
        raise DeviceError(f"--device {name} is not there: {_why_no_cuda()}. Use --device cpu")
    if match[1] is None and local_size == 1:
        return torch.device("cuda", max(range(gpus), key=_free_memory) if gpus > 1 else 0)
    first = int(match[1] or 0)
    if first + local_size > gpus:
        wanted = f"{local_size} processes need a GPU each, from" if local_size > 1 else "there is no"
        raise DeviceError(
            f"{wanted} cuda:{first}; the visible GPUs are numbered 0 to {gpus - 1}. "
            "Ask for those, or use --device cpu"
        )
    return torch.device("cuda", first + local_rank)


def _why_no_cuda() -> str:
    if torch.version.cuda is None:
        return "this build of PyTorch has no CUDA"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return "PyTorch finds no GPU" + ("" if visible is None else f" with CUDA_VISIBLE_DEVICES={visible!r}")


def _free_memory(index: int) -> int:
    """Asked of NVML: `mem_get_info` would leave a context, and its memory, on each GPU that it looks at."""
    try:
        total: int = torch.cuda.get_device_properties(index).total_memory
        return total - torch.cuda.device_memory_used(index)
    except Exception:  # NVML has errors of its own, and cannot measure every GPU
        return -1


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        free = _free_memory(device.index)
        room = f", {free / 2**30:.1f} GiB free" if free >= 0 else ""
        return f"{device} ({torch.cuda.get_device_name(device)}{room})"
    select_kernels()
    return f"cpu ({_core.active_kernels()} kernels)" if device.type == "cpu" else str(device)


def describe_torch() -> dict[str, Any]:
    names = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        names.append("mps")
    return {
        "devices": [describe_device(torch.device(name)) for name in names],
        "torch": str(torch.__version__),
    }


def precisions(device: torch.device, native: bool) -> list[Precision]:
    """Those that the hardware has instructions for."""
    select_kernels()
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8:
        return ["fp32", "tf32", "bf16"]
    return ["fp32", "bf16"] if device.type == "cpu" and native and _core.has_bf16() else ["fp32"]


def bf16_is_faster() -> bool:
    """Some processors have the instructions, but run them no faster than fp32's."""
    matrix, out = np.ones((2, 256, 256), np.float32)

    def seconds(bf16: bool) -> float:
        core = _core.Backend(1, bf16=bf16)
        return min(timeit.repeat(lambda: core.matmul(matrix, matrix, out), number=1, repeat=10))

    return 1.25 * seconds(True) < seconds(False)


@dataclass(frozen=True)
class Device:
    target: torch.device
    precision: Precision = "fp32"
    host_reads_are_free: bool = True
    recorder: Recorder | None = None

    @classmethod
    def of(cls, target: torch.device, precision: Precision) -> "Device":
        return cls(
            target, precision, target.type == "cpu", record_cuda_graph if target.type == "cuda" else None
        )

    def autocast(self) -> AbstractContextManager[Any]:
        if self.target.type == "cuda" and self.precision == "bf16":
            return torch.autocast("cuda", torch.bfloat16, cache_enabled=False)  # graphs cannot share a cache
        return nullcontext()

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self.target.type in ("cuda", "mps"):
            getattr(torch, self.target.type).manual_seed(seed)

    def generator_states(self) -> dict[str, Tensor]:
        states = {"cpu": torch.get_rng_state()}
        if self.target.type in ("cuda", "mps"):
            states[self.target.type] = getattr(torch, self.target.type).get_rng_state(self.target)
        return states

    def set_generator_states(self, states: Mapping[str, Tensor]) -> None:
        torch.set_rng_state(states["cpu"])
        if self.target.type in ("cuda", "mps"):
            getattr(torch, self.target.type).set_rng_state(states[self.target.type], self.target)

    @contextmanager
    def generators_kept(self) -> Iterator[None]:
        """For work that the clock sets off: whatever it draws at random must not shift the dropout."""
        states = self.generator_states()
        try:
            yield
        finally:
            self.set_generator_states(states)

    @contextmanager
    def in_use(self, *, threads: int, native: bool = True, deterministic: bool = False) -> Iterator[None]:
        """Sets PyTorch's global switches for training, and gives the caller's back afterwards."""
        with ExitStack() as stack:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
            stack.enter_context(sharing_cores(threads))
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            stack.enter_context(torch.enable_grad())
            stack.enter_context(
                kernels(native=native, bf16=self.target.type == "cpu" and self.precision == "bf16")
            )
            if self.target.type == "cuda":
                stack.enter_context(torch.cuda.device(self.target))
                stack.enter_context(
                    cuda_arithmetic(tf32=self.precision != "fp32", deterministic=deterministic)
                )
            stack.enter_context(self.generators_kept())
            yield


@contextmanager
def repeatable_dropout(network: torch.nn.Module) -> Iterator[None]:
    """Keeps stacked cells with dropout from cuDNN, whose random state cannot be saved or put back."""
    enabled = _cudnn.enabled

    def before(module: torch.nn.Module, _: object) -> None:
        _cudnn.enabled = enabled and not module.training

    def after(*_: object) -> None:
        _cudnn.enabled = enabled

    with ExitStack() as stack:
        for module in network.modules():
            if isinstance(module, torch.nn.RNNBase) and module.dropout and module.num_layers > 1:
                stack.enter_context(module.register_forward_pre_hook(before))
                stack.enter_context(module.register_forward_hook(after, always_call=True))
        yield


@contextmanager
def cuda_arithmetic(*, tf32: bool, deterministic: bool = False) -> Iterator[None]:
    with ExitStack() as stack:
        # PyTorch has older and newer switches, and the older getters raise while the two disagree.
        for switches in (*_TF32_SWITCHES, _mkldnn.matmul):
            stack.callback(setattr, switches, "fp32_precision", switches.fp32_precision)
            switches.fp32_precision = "ieee"
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        try:
            allowed = _cudnn.allow_tf32
        except RuntimeError:  # it disagrees with "ieee"
            allowed = True
        stack.callback(setattr, _cudnn, "allow_tf32", allowed)
        torch.set_float32_matmul_precision("high" if tf32 else "highest")
        _cudnn.allow_tf32, _mkldnn.matmul.fp32_precision = tf32, "ieee"
        for switches in _TF32_SWITCHES:
            switches.fp32_precision = "tf32" if tf32 else "ieee"
        if deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuDNN's cells use cuBLAS
            # Not use_deterministic_algorithms(), which imports the compiler. In PyTorch 2.16 both do.
            stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
            torch.set_deterministic_debug_mode("error")
            # That mode would also fill every new buffer, cuDNN's large workspaces included.
            mode: Any = torch.utils.deterministic
            stack.callback(setattr, mode, "fill_uninitialized_memory", mode.fill_uninitialized_memory)
            mode.fill_uninitialized_memory = False
        yield


def record_cuda_graph(function: Callable[[], None]) -> Callable[[], None]:
    # Libraries set themselves up on their first calls, which a capture does not allow.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(side):
            for _ in range(2):
                function()
    finally:
        torch.cuda.current_stream().wait_stream(side)
    try:
        return _capture(function, side).replay
    except RuntimeError:
        # A capture that CUDA has voided leaves PyTorch's generator in capture mode, in which eager dropout
        # raises. Only a capture that ends well takes it out again.
        with suppress(RuntimeError):
            _capture(torch.zeros(1, device="cuda").zero_, torch.cuda.Stream())
        raise


def _capture(function: Callable[[], object], stream: torch.cuda.Stream) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with ExitStack() as stack:
        if gc.isenabled():  # collecting an earlier run's graph would void this capture
            gc.disable()
            stack.callback(gc.enable)
        # Returns to this stream even if the capture fails as it ends.
        stack.enter_context(torch.cuda.stream(torch.cuda.current_stream()))
        # "thread_local" lets NCCL's watchdog thread go on with its own calls meanwhile.
        stack.enter_context(torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"))
        function()
    return graph


@contextmanager
def no_splitting() -> Iterator[None]:
    """Within this, running out of memory is an error. A CUDA graph would replay a split or a skip forever."""
    token = _splitting.set(False)
    try:
        yield
    finally:
        _splitting.reset(token)


def is_out_of_memory(error: BaseException) -> bool:
    """Only some of PyTorch's allocators raise an error of a type of its own."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in _OUT_OF_MEMORY)


class Splitter:
    """Works through a batch in parts that fit in memory."""

    def __init__(self, parts: int = 1) -> None:
        self._parts = parts
        self._calm_batches = 0
        self.row_limit: int | None = None  # set once memory has run out

    def run(self, rows: range, work: Callable[[range], None]) -> int:
        """Calls `work`, which must leave no trace when it fails, on parts that cover `rows`.

        A part that runs out of memory is halved. Returns how many single rows had to be skipped.
        """
        self._calm_batches += 1
        if self.row_limit and self._calm_batches % _RETRY_AFTER == 0:
            self.row_limit = 2 * self.row_limit if 2 * self.row_limit < len(rows) else None
        parts = max(self._parts, math.ceil(len(rows) / self.row_limit) if self.row_limit else 1)
        pending = [part for part in reversed(cut(rows, min(parts, len(rows)))) if part]
        skipped, limit = 0, self.row_limit
        while pending:
            part = pending.pop()
            if _fits(work, part):
                continue
            if torch.cuda.is_initialized():
                torch.cuda.empty_cache()
            self._calm_batches = 0
            if len(part) == 1:
                skipped += 1
            else:
                pending += reversed(cut(part, 2))
                limit = min(limit or len(part), math.ceil(len(part) / 2))
        if not skipped:  # an example too large on its own says nothing about the rest
            self.row_limit = limit
        return skipped


def _fits(work: Callable[[range], None], part: range) -> bool:
    # A function of its own: the failed attempt's tensors are freed only when its traceback is.
    try:
        work(part)
    except (RuntimeError, MemoryError) as error:
        if not (is_out_of_memory(error) and _splitting.get()):
            raise
        return False
    return True
