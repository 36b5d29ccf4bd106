"""What running a trained model on a PyTorch device needs, whatever the task."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import nn

from seqsmith.modelfile import ModelFile
from seqsmith.training.devices import cuda_arithmetic

Network = TypeVar("Network", bound=nn.Module)

# PyTorch's TF32 switches belong to the whole process, so threads take turns to set and restore them.
_arithmetic_lock = threading.Lock()


def loaded_network(build: Callable[[], Network], file: ModelFile, device: torch.device) -> Network:
    """Int8 weights are expanded to fp32."""
    with torch.random.fork_rng(devices=[]):  # initial weights must not use up the caller's numbers
        network = build()
    network.load_state_dict({name: torch.tensor(file.in_fp32(name)) for name in network.state_dict()})
    return network.to(device, torch.float32).eval().requires_grad_(False)


@contextmanager
def full_precision() -> Iterator[None]:
    with _arithmetic_lock, cuda_arithmetic(tf32=False):
        yield
