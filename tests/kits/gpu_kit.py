"""Checks that the GPU tests of several tasks share."""

import torch

from seqsmith.training.distributed import ProcessGroup
from seqsmith.training.step import Stepper


def assert_steps_never_wait(task, settings, gpu):
    stepper = Stepper(task, settings, gpu, ProcessGroup())
    checked = 4 * task.steps_per_epoch  # by then each shape's graph has passed its checks, which do wait
    for step in range(checked):
        stepper.step(step, 0.1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for step in range(checked, checked + 50):
            stepper.step(step, 0.1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert stepper.read_interval().updates == checked + 50
