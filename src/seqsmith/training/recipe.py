"""Fills in the settings that every task shares, once a task has chosen its own."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from seqsmith.training.settings import TrainingSettings

Settings = TypeVar("Settings", bound=TrainingSettings)

_RATES = {"muon": 0.02, "adam": 0.005, "adamw": 0.005, "rmsprop": 0.002, "sgd": 0.5, "nesterov": 0.5}
_RATE_FACTORS = {"step": 0.5, "plateau": 0.5, "exponential": 0.9999}


@dataclass(frozen=True)
class Resources:
    """What a recipe may plan with."""

    device: torch.device
    processes: int
    seconds: float | None  # left of --time; None when the clock must decide nothing


def with_defaults(settings: Settings, **defaults: Any) -> Settings:
    """Settings that are already given stay as they are."""
    missing = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return dataclasses.replace(settings, **missing)


def complete(settings: Settings, planned_steps: float, valid_every: float) -> Settings:
    """`planned_steps` is an estimate, unless the budget is in steps or epochs."""
    settings = with_defaults(settings, optimizer="muon", schedule="list" if settings.rates else "linear")
    budgeted = any(budget is not None for budget in (settings.time, settings.steps, settings.epochs))
    settings = with_defaults(
        settings,
        patience=None if budgeted else 4,
        accumulate=1,
        rate=settings.rates[0] if settings.rates else _RATES[settings.optimizer],
        momentum=0.9,
        beta2=0.99,
        weight_decay=0.0,
        average=0.0,
        warmup=int(min(20, planned_steps // 10))
        if settings.schedule in ("linear", "cosine", "inverse-sqrt")
        else 0,
        decay=1.0 if settings.schedule == "cosine" else 0.6,
        rate_factor=_RATE_FACTORS.get(settings.schedule, 1.0),
        rate_period=1.0,
        valid_every=_round_number(valid_every),
        log_every=min(max(_round_number(planned_steps / 300), 10), 100),
    )
    return with_defaults(settings, adam_rate=settings.rate / 4, checkpoint_every=settings.valid_every)


def _round_number(value: float) -> int:
    """The nearest of 1, 2, 5, 10, 20, 50 and so on."""
    power = 10 ** math.floor(math.log10(max(value, 1)))
    return int(
        min((power, 2 * power, 5 * power, 10 * power), key=lambda near: abs(math.log(near / max(value, 1))))
    )
