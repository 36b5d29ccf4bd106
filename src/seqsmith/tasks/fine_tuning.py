"""Opens the model of --from, and starts a network from it."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from seqsmith.errors import ModelError, SettingError
from seqsmith.modelfile import ModelFile, find_model
from seqsmith.runtime import Model, load_model
from seqsmith.settings.schema import flag
from seqsmith.settings.training import TrainingSettings

Base = TypeVar("Base", bound=Model)


def open_base(
    kind: type[Base], settings: TrainingSettings, out: Path, fixed_by: Callable[[Base], Mapping[str, Any]]
) -> Base | None:
    """`fixed_by` gives the settings that the model decides, which must not be contradicted."""
    if not settings.from_:
        return None
    if find_model(settings.from_).resolve().parent in (out.resolve(), out.resolve() / "checkpoints"):
        raise SettingError(
            f"--from {settings.from_} lies in the run folder and could be lost; use another --out"
        )
    base = load_model(settings.from_)
    if not isinstance(base, kind):
        raise ModelError(
            f"{settings.from_} is a model of the task {base.file.header['task']}; give one of this task"
        )
    if base.file.is_int8:
        raise ModelError(
            f"{settings.from_} is in int8, which cannot be trained; give the fp32 model it came from"
        )
    for name, value in fixed_by(base).items():
        if getattr(settings, name) not in (None, value):
            shown = {True: "on", False: "off"}[value] if isinstance(value, bool) else value
            raise SettingError(f"{flag(name)} is {shown} in the model of --from, and cannot change; drop it")
    return base


def fingerprint(base: Model | None) -> str:
    return hashlib.sha256(base.file.to_bytes()).hexdigest()[:12] if base else "none"


@torch.no_grad()
def copy_weights(network: nn.Module, base: ModelFile) -> None:
    """Old symbols keep their ids and weights, and a new one starts as the average symbol."""
    for name, parameter in network.named_parameters():
        old = base.tensors[name]
        growth = [(0, now - then) for now, then in zip(parameter.shape, old.shape, strict=True)]
        parameter.copy_(torch.from_numpy(np.pad(old, growth, "mean")))
