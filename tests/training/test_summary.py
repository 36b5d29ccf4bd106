import pytest

from seqsmith.training.logs import remark_on
from seqsmith.training.progress import Progress
from seqsmith.training.settings import TrainingSettings


@pytest.mark.parametrize(
    ("losses", "budget", "remark"),
    [
        ({50: 2, 100: 1}, {"steps": 100}, None),
        ({20: 1, 100: 2}, {"steps": 100}, "best at step 20"),
        ({0: 1, 100: 2}, {"steps": 100}, "never beat"),
        ({0: 1}, {"steps": 0}, None),
        ({100: 1}, {"time": 60, "step_limit": 100}, "ended early"),
    ],
)
def test_a_budget_that_did_not_suit_is_remarked_on(losses, budget, remark):
    progress = Progress(
        step=max(losses), history=[{"step": step, "loss": loss} for step, loss in losses.items()]
    )
    said = remark_on(progress, TrainingSettings(**budget))
    assert remark in said if remark else said is None
