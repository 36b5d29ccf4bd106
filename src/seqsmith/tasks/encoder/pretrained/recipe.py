"""The recipe for a pretrained encoder: how many of its layers the budget can tune, and on what."""

import math
import time
from typing import NamedTuple, TypeVar

import torch

from seqsmith.nn.attention import Ragged
from seqsmith.nn.ops import is_native
from seqsmith.tasks.encoder.pretrained.network import MOST_KEPT, run_layer
from seqsmith.tasks.encoder.pretrained.spec import PretrainedSpec
from seqsmith.tasks.encoder.settings import TransferSettings
from seqsmith.training.recipe import Resources, complete, with_defaults
from seqsmith.training.scheduler import FEWEST_STEPS

Settings = TypeVar("Settings", bound=TransferSettings)

_SHARE_FROZEN = 0.6  # of the time, at most, for the frozen layers
_FORWARD = 0.36  # of the time of a training pass
_UPDATE_PIECES = 60  # an update takes as long as a pass over this many
_VALIDATIONS = 4
_FEWEST_EXAMPLES = 200


class Plan(NamedTuple):
    """A task's own constants."""

    batch: int
    fewest_epochs: float  # for which it is worth tuning a further layer
    most_epochs: float
    rate: float  # for 384 units
    new_rate: float  # of the layers that are not pretrained
    fewest_to_tune: int = 0  # examples
    average: float = 0.0  # keeps a noisy step from winning on a few held-out examples
    probes: bool = False  # whether all layers first read the examples frozen


class Work(NamedTuple):
    """In pieces."""

    examples: int
    epoch: float
    distinct: float  # of the examples' windows
    valid: float


def choose(
    settings: Settings, spec: PretrainedSpec, plan: Plan, work: Work, resources: Resources
) -> Settings:
    if not settings.batch_tokens:
        settings = with_defaults(settings, batch=plan.batch)
    batch = settings.batch or max(settings.batch_tokens * work.examples / work.epoch, 1)
    most_epochs = max(plan.most_epochs * min((work.examples / 10_000) ** -0.25, 3), 1)
    share, tuned = min(0.9 * MOST_KEPT / (2 * spec.hidden * work.distinct), 1), settings.tuned_layers
    wants_steps = settings.steps or settings.epochs or settings.rate
    if tuned is None and work.examples < plan.fewest_to_tune and not wants_steps:
        tuned = 0
    epochs = settings.epochs or most_epochs
    if resources.seconds is not None:
        passes = resources.seconds / _seconds_a_piece(
            spec, resources.device
        )  # of one piece through one layer
        share = min(share, _SHARE_FROZEN * passes / (_FORWARD * spec.layers * (work.distinct + work.valid)))

        def affordable(count: int) -> float:
            """Epochs."""
            frozen = (spec.layers if plan.probes else spec.layers - count) * share * work.distinct
            checked = (spec.layers + 2 * _VALIDATIONS * count) * work.valid
            epoch = (
                count * share * (work.epoch / resources.processes + _UPDATE_PIECES * work.examples / batch)
            )
            return (passes - _FORWARD * (frozen + checked)) / epoch if count else math.inf

        needed = max(
            plan.fewest_epochs / plan.most_epochs * most_epochs, FEWEST_STEPS * batch / work.examples / share
        )
        if tuned is None:
            tuned = max(count for count in range(spec.layers + 1) if affordable(count) >= needed)
        epochs = min(max(affordable(tuned), 0.1), epochs)
    examples = min(max(int(share * work.examples), _FEWEST_EXAMPLES), work.examples)
    settings = with_defaults(
        settings, tuned_layers=spec.layers if tuned is None else tuned, pretrained_examples=examples
    )
    steps_per_epoch = max(min(settings.pretrained_examples, work.examples) / batch, 1)
    return _with_the_rest(settings, spec, plan, epochs * steps_per_epoch, most_epochs * steps_per_epoch)


def _with_the_rest(
    settings: Settings, spec: PretrainedSpec, plan: Plan, steps: float, most: float
) -> Settings:
    if settings.steps is None and settings.epochs is None:
        settings = with_defaults(settings, step_limit=math.ceil(most))
    steps = steps if settings.steps is None else settings.steps
    settings = with_defaults(
        settings,
        optimizer="adamw",
        rate=None if settings.rates else float(f"{plan.rate * 384 / spec.hidden:.2g}"),
        adam_rate=plan.new_rate,
        epsilon=1e-8,
        dropout=0.1,
        feature_dropout=0.1,
        weight_decay=0.01,
        warmup=int(steps / 15),
        decay=0.9,
        average=plan.average,
        keep=2,
    )
    return complete(settings, steps, max(steps / _VALIDATIONS, 10))


def _seconds_a_piece(spec: PretrainedSpec, device: torch.device) -> float:
    """Forward and backward through one layer, at the precision and threads in force."""
    weights = {
        name: torch.full(own, 0.01, device=device).requires_grad_()
        for name, own in spec.layer_shapes(0).items()
    }
    windows, pieces = 24 if device.type == "cpu" else 256, 20
    states = torch.randn(windows * pieces, spec.hidden, device=device, requires_grad=True)
    ragged = Ragged.of_lengths(torch.full([windows], pieces, device=device), pieces, native=is_native(states))
    durations = []
    for _ in range(4):  # the first warms up
        began = time.perf_counter()
        total = run_layer(spec, weights, 0, states, ragged, 0.1).square().sum()
        torch.autograd.grad(total, [*weights.values(), states])[-1].sum().item()  # waits for the device
        durations.append(time.perf_counter() - began)
    return sorted(durations)[1] / len(states)
