"""The settings that every task's training shares."""

from dataclasses import dataclass
from typing import Literal

from seqsmith.data.records import Format
from seqsmith.errors import SettingError, flag
from seqsmith.settings import AUTO, BUDGETS, Seconds, setting

Optimizer = Literal["adam", "adamw", "muon", "rmsprop", "sgd", "nesterov"]
Schedule = Literal["linear", "cosine", "constant", "inverse-sqrt", "step", "exponential", "plateau", "list"]
Precision = Literal["fp32", "tf32", "bf16"]

# They belong to one command or one machine, so a later command never inherits them.
TRANSIENT = ("quiet", "device", "threads", "processes")


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    time: Seconds | None = setting(None, "Time for the whole command, such as 90s, 15m or 2h.", above=0)
    steps: int | None = setting(None, "Train for this many steps.", least=0)
    epochs: float | None = setting(None, "Train for this many passes over the data.", above=0)
    patience: int | None = setting(
        None,
        "After this many validations with no gain, decay the rate and stop. On when there is no budget.",
        least=1,
    )
    step_limit: int | None = setting(
        None,
        "Under --time, end at this step; with no budget, begin to. More would only overfit.",
        least=1,
        free=True,
    )
    seed: int = setting(0, "Seed of the initial weights, the data order and dropout.", least=0, below=2**63)
    from_: str | None = setting(None, "Go on from this fp32 model, on new data.", free=True, path="MODEL")
    holdout: float = setting(0.1, "Share of the data held out when there is no --valid.", least=0, below=1)
    encoding: str | None = setting(None, "Encoding of the files, if it is not detected.", free=True)
    format: Format | None = setting(
        None, "Format of the files, if their suffix or marks do not tell it.", free=True
    )

    batch: int = setting(AUTO, "Examples in a step, over all processes.", least=1)
    accumulate: int = setting(
        AUTO, "Work through each process's batch in this many parts, adding up gradients.", least=1, free=True
    )
    optimizer: Optimizer = setting(AUTO, "Muon drives the hidden matrices and leaves the rest to AdamW.")
    rate: float = setting(AUTO, "Peak learning rate.", above=0)
    adam_rate: float = setting(
        AUTO, "Peak rate of the weights that Muon leaves to AdamW, or that are not pretrained.", above=0
    )
    momentum: float = setting(AUTO, "Momentum, or Adam's first beta.", least=0, below=1)
    beta2: float = setting(AUTO, "Decay of the mean square in Adam and RMSProp.", least=0, below=1)
    epsilon: float = setting(1e-8, "Added to the root mean square in Adam and RMSProp.", above=0)
    weight_decay: float = setting(
        AUTO, "On matrices: decoupled in AdamW and Muon, an L2 term in the others.", least=0
    )
    average: float = setting(
        AUTO,
        "Validate and ship an average of the weights over this last share of the steps.",
        least=0,
        most=1,
    )
    clip: float = setting(1.0, "Limit on the gradient; 0 turns it off.", least=0)
    clip_by: Literal["norm", "tensor", "value"] = setting(
        "norm", "What --clip limits: the global norm, each tensor's norm or each value."
    )

    schedule: Schedule = setting(AUTO, "How the rate changes after the warm-up.")
    warmup: int = setting(AUTO, "Steps over which the rate rises from 0.", least=0)
    decay: float = setting(
        AUTO, "Linear and cosine: the last share of the budget, over which the rate falls.", above=0, most=1
    )
    rate_factor: float = setting(
        AUTO,
        "Multiplies the rate: each --rate-period (step), each step (exponential), on a stall (plateau), "
        "or each epoch past the end of --rates (list).",
        above=0,
        most=1,
    )
    rate_period: float = setting(
        AUTO, "Epochs between cuts (step), or validations with no gain before a cut (plateau).", above=0
    )
    rates: tuple[float, ...] | None = setting(None, "The rate of each epoch, such as 0.1,0.1,0.01.", above=0)

    valid_every: int = setting(AUTO, "Steps between validations.", least=1)
    log_every: int = setting(AUTO, "Steps between records in metrics.jsonl and TensorBoard.", least=1)
    checkpoint_every: int = setting(AUTO, "Steps between checkpoints.", least=1, free=True)
    keep: int = setting(3, "How many of the newest checkpoints are kept.", least=1, free=True)
    sample_every: int | None = setting(
        None, "Steps between samples; 0 for none. By default, now and then.", least=0, free=True
    )
    rollbacks: int = setting(
        3, "How often a diverging run returns to a checkpoint at a lower rate.", least=0, free=True
    )
    quiet: bool = setting(False, "Show warnings and errors only.", free=True)

    device: str = setting("auto", "auto, cpu, cuda, cuda:N or mps.", free=True)
    threads: int | None = setting(None, "CPU threads of each process.", least=1, most=1024, free=True)
    processes: int = setting(1, "Processes that share each batch.", least=1, most=256, free=True)
    precision: Precision = setting(
        AUTO, "Inputs of matrix products. Weights, states and sums are always fp32.", free=True
    )
    native: bool = setting(True, "On a CPU, use Seqsmith's kernels rather than PyTorch's.", free=True)
    graphs: bool = setting(True, "On a GPU, replay each step as a CUDA graph.", free=True)
    deterministic: bool = setting(
        AUTO, "On a GPU, use only algorithms that repeat to the bit. On unless --time is given.", free=True
    )

    def __post_init__(self) -> None:
        budgets = [flag(name) for name in BUDGETS if getattr(self, name) is not None]
        if len(budgets) > 1:
            raise SettingError(f"give one budget, not {' and '.join(budgets)}")
        if self.schedule == "list" and not self.rates:
            raise SettingError("--schedule list needs --rates, such as --rates 0.1,0.1,0.01")
        if self.rates and self.schedule not in (AUTO, "list"):
            raise SettingError(f"--rates belongs to --schedule list, not {self.schedule}; drop one of them")

    def _refuse(self, needed: str, *names: str) -> None:
        """Those that are neither off nor at their default, and would silently do nothing."""
        for name in names:
            if (value := getattr(self, name)) and value != getattr(type(self), name):
                raise SettingError(f"{flag(name)} needs {needed}")
