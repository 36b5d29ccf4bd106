"""Puts a run's settings and its outcome into words."""

import dataclasses
from collections.abc import Mapping

from seqsmith.settings.schema import flag
from seqsmith.settings.training import TrainingSettings
from seqsmith.training.progress import Progress
from seqsmith.training.schedule import FEWEST_STEPS
from seqsmith.training.task import criterion

_WIDTH = 80
# Shown elsewhere, or of no account for the model. config.toml has them all.
_UNSHOWN = {"quiet", "device", "threads", "processes", "precision", "deterministic"}
_UNSHOWN |= {"log_every", "checkpoint_every", "valid_every", "valid_symbols", "momentum", "beta2", "warmup"}
_UNSHOWN_METRICS = ("loss", "symbols", "step", "criterion")
_SPAN_RATES = ("f1", "precision", "recall")
_UP_TO_ONE = ("map", "mrr")  # the other rates run to 100


def describe_recipe(settings: TrainingSettings) -> str:
    """What was given or chosen, as the flags that would override it."""
    unused = {
        "adam_rate": settings.optimizer != "muon",
        "decay": settings.schedule not in ("linear", "cosine"),
        "step_limit": settings.steps is not None or settings.epochs is not None,
        "accumulate": settings.accumulate == 1,
    }
    unused |= dict.fromkeys(("rate_factor", "rate_period"), settings.rate_factor == 1)
    lines = ["recipe:"]
    for field in dataclasses.fields(settings):
        name, value = field.name, getattr(settings, field.name)
        if value == field.default or value is False or name in _UNSHOWN or unused.get(name):
            continue
        words = flag(name) if value is True else f"{flag(name)} {as_text(value)}"
        if len(lines[-1]) + len(words) >= _WIDTH:
            lines.append(" " * len("recipe:"))
        lines[-1] += f" {words}"
    return "\n".join(lines)


def as_text(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(as_text, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def describe_validation(metrics: Mapping[str, float]) -> str:
    rates = (f", {name} {value}" for name, value in shown_rates(metrics).items())
    return f"valid loss {metrics['loss']:.4f}{''.join(rates)}"


def shown_rates(metrics: Mapping[str, float]) -> dict[str, str]:
    # A model file sorts its metrics by name, which would put a tagger's accuracy before its F1.
    names = sorted(metrics, key=lambda name: name not in _SPAN_RATES)
    rates = {name: metrics[name] for name in names if name not in _UNSHOWN_METRICS}
    if "accuracy" in rates and all(rates.get(name) == rates["accuracy"] for name in _SPAN_RATES):
        rates = {"accuracy": rates["accuracy"]}  # as they always are for plain tags
    return {
        name: f"{value:.{4 if name in _UP_TO_ONE or 0 < abs(value) < 1 else 2}f}"
        for name, value in rates.items()
    }


def remark_on(progress: Progress, settings: TrainingSettings) -> str | None:
    """What the user should know of a finished run that fell short of, or outlasted, its use."""
    scored = [entry for entry in progress.history if "loss" in entry]
    best_step = min(scored, key=criterion)["step"] if scored else progress.step
    over = progress.elapsed - (settings.time or progress.elapsed)
    if over > 0 and (progress.step <= FEWEST_STEPS or progress.began > progress.elapsed - progress.began):
        return f"the run went {over:.1f} s over --time, which left too little to train; give a larger --time"
    if settings.time is not None and progress.step == settings.step_limit:
        return "the run ended early, at its --step-limit: more steps would only learn the data by heart"
    if best_step == 0 < progress.step:
        return "training never beat the model of --from, which stays the best; try a lower --rate"
    if 2 * best_step < progress.step and progress.last_step is None:
        return f"validation was best at step {best_step:,}: more data or --dropout would help, not more steps"
    return None
