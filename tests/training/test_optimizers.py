"""The update rules and clipping, against PyTorch's own."""

import copy
import math

import pytest
import torch
from training_kit import tiny

from seqsmith import _core
from seqsmith.tasks.lm.settings import LanguageModelSettings
from seqsmith.training import optimizers as muon
from seqsmith.training.optimizers import Optimizer

RATE, MOMENTUM, BETA2, DECAY, COUNT = 0.01, 0.8, 0.95, 0.1, 4.0
FACTORS = [0.5, 1.0, 0.9, 0.3, 0.7, 0.1]
REFERENCES = {
    "adam": lambda groups: torch.optim.Adam(groups, betas=(MOMENTUM, BETA2)),
    "adamw": lambda groups: torch.optim.AdamW(groups, betas=(MOMENTUM, BETA2)),
    "rmsprop": lambda groups: torch.optim.RMSprop(groups, alpha=BETA2),
    "sgd": lambda groups: torch.optim.SGD(groups, momentum=MOMENTUM),
    "nesterov": lambda groups: torch.optim.SGD(groups, momentum=MOMENTUM, nesterov=True),
}
CLIPPERS = {
    "norm": torch.nn.utils.clip_grad_norm_,
    "value": torch.nn.utils.clip_grad_value_,
    "tensor": lambda weights, limit: [torch.nn.utils.clip_grad_norm_(weight, limit) for weight in weights],
}
both_paths = pytest.mark.parametrize("scalar", [float, torch.tensor], ids=["on the host", "on the device"])


def make(rule, **changes):
    """The first two parameters are hidden matrices, one tall and one wide."""
    torch.manual_seed(0)
    parameters = [torch.randn(shape, requires_grad=True) for shape in ((12, 5), (4, 9), (3, 7), (6,))]
    chosen = {"rate": RATE, "momentum": MOMENTUM, "beta2": BETA2, "weight_decay": DECAY, "clip": 0.0}
    settings = LanguageModelSettings(**tiny(optimizer=rule, **chosen | changes))
    return parameters, Optimizer(parameters, parameters[:2], settings)


def fill(optimizer, twins=None, scale=1.0):
    for index, summed in enumerate(optimizer.gradients):
        summed.copy_(torch.randn_like(summed) * scale)
        if twins:
            twins[index].grad = summed / COUNT


def reference(rule, twins):
    matrices, vectors = [w for w in twins if w.dim() == 2], [w for w in twins if w.dim() == 1]
    return REFERENCES[rule](
        [{"params": matrices, "weight_decay": DECAY}, {"params": vectors, "weight_decay": 0}]
    )


def step_at(optimizer, rate):
    for group in optimizer.param_groups:
        group["lr"] = rate
    optimizer.step()


def newton_schulz(matrix):
    x = matrix.double()
    x = x / torch.linalg.matrix_norm(x.T @ x).sqrt()
    for _ in range(muon.ITERATIONS):
        gram = x.T @ x
        x = muon._LINEAR * x + x @ (muon._CUBIC * gram + muon._QUINTIC * gram @ gram)
    return x


@both_paths
@pytest.mark.parametrize("rule", REFERENCES)
def test_rule_follows_pytorch(rule, scalar):
    parameters, ours = make(rule)
    twins = copy.deepcopy(parameters)
    theirs = reference(rule, twins)
    for factor in FACTORS:
        fill(ours, twins)
        ours.step(scalar(factor), scalar(1.0), scalar(COUNT))
        step_at(theirs, RATE * factor)
    torch.testing.assert_close(parameters, twins, rtol=0, atol=2e-6)


@both_paths
@pytest.mark.parametrize("scale", [0.01, 1.0, 50.0])
@pytest.mark.parametrize("by", CLIPPERS)
def test_clipping_follows_pytorch(by, scale, scalar):
    parameters, ours = make("sgd", clip=0.7, clip_by=by, rate=1.0, weight_decay=0.0)
    twins = copy.deepcopy(parameters)
    fill(ours, twins, scale)
    unclipped = torch.nn.utils.get_total_norm([twin.grad for twin in twins])
    live, norm = ours.step(scalar(1.0), scalar(1.0), scalar(COUNT))
    CLIPPERS[by](twins, 0.7)
    assert (float(live), float(norm)) == (1, pytest.approx(float(unclipped)))
    torch.testing.assert_close(parameters, [twin - twin.grad for twin in twins], rtol=0, atol=2e-6)


@both_paths
@pytest.mark.parametrize("fault", ["nan gradient", "infinite gradient", "nan loss", "no examples"])
@pytest.mark.parametrize("rule", [*REFERENCES, "muon"])
def test_voided_update_changes_nothing(rule, fault, scalar):
    parameters, optimizer = make(rule, clip=1.0)
    for _ in range(2):  # before any state has built up, and after
        before = copy.deepcopy((parameters, optimizer.state()))
        fill(optimizer)
        optimizer.gradient[3] = {"nan gradient": math.nan, "infinite gradient": math.inf}.get(fault, 0.0)
        loss, count = math.nan if fault == "nan loss" else 1.0, 0.0 if fault == "no examples" else COUNT
        assert list(map(float, optimizer.step(scalar(1.0), scalar(loss), scalar(count)))) == [0, 0]
        torch.testing.assert_close((parameters, optimizer.state()), before, rtol=0, atol=0)
        fill(optimizer)
        optimizer.step(scalar(1.0), scalar(1.0), scalar(COUNT))


@both_paths
def test_muon_drives_hidden_matrices_and_adamw_the_rest(scalar):
    parameters, ours = make("muon", adam_rate=0.003)
    twins = copy.deepcopy(parameters)
    rest = reference("adamw", twins[2:])
    velocities = [torch.zeros_like(twin) for twin in twins[:2]]
    for factor in FACTORS:
        fill(ours, twins)
        ours.step(scalar(factor), scalar(1.0), scalar(COUNT))
        step_at(rest, 0.003 * factor)
        for twin, velocity in zip(twins, velocities, strict=False):
            direction = newton_schulz(twin.grad + MOMENTUM * velocity.mul_(MOMENTUM).add_(twin.grad))
            stretch = math.sqrt(max(1, twin.shape[0] / twin.shape[1]))
            twin.data = twin.data * (1 - RATE * factor * DECAY) - RATE * factor * stretch * direction.float()
    torch.testing.assert_close(parameters, twins, rtol=0, atol=1e-5)


def orthogonalise_natively(matrix):
    velocity, weight = torch.zeros(2, matrix.numel())
    arrays = (own.numpy() for own in (matrix.flatten().clone(), velocity, weight))
    _core.Backend(2).muon([(*arrays, len(matrix), -1.0)], gradient_scale=1, momentum=0, shrink=1)
    return weight.view_as(matrix)


both_forms = pytest.mark.parametrize("orthogonalise", [muon.orthogonalise, orthogonalise_natively])


@both_forms
@pytest.mark.parametrize("scale", [1e-8, 1.0, 1e8])
@pytest.mark.parametrize("shape", [(64, 16), (16, 64), (1, 9), (9, 1), (1100, 275), (70, 300)])
def test_orthogonalise_at_any_scale(orthogonalise, shape, scale):
    torch.manual_seed(0)
    matrix = torch.randn(shape) * scale
    result = orthogonalise(matrix)
    torch.testing.assert_close(result.double(), newton_schulz(matrix), rtol=0, atol=2e-4)
    singular_values = torch.linalg.svdvals(result)
    assert 0.6 < singular_values.min() <= singular_values.max() < 1.3


@both_forms
def test_orthogonalise_invents_no_direction(orthogonalise):
    torch.manual_seed(0)
    assert not orthogonalise(torch.zeros(8, 4)).any()
    singular_values = torch.linalg.svdvals(orthogonalise(torch.randn(32, 2) @ torch.randn(2, 16)))
    assert singular_values[1] > 0.6
    assert singular_values[2] < 0.01
