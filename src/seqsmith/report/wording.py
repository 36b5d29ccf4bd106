"""Times, settings and metrics as text, for the report and the terminal alike."""

from collections.abc import Mapping

NOT_SCORES = (
    "symbols",
    "step",
    "criterion",
    "folds",
    "spread",
    "top_3_accuracy",
    "top_10_accuracy",
)  # among a validation's metrics
# Shown first and together, unless they only repeat the accuracy, as they do where every item has one label.
F1_SCORES = ("f1", "precision", "recall")
_INITIALS = ("bleu", "f1", "map", "mrr")


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(max(seconds, 0)), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}" if minutes >= 60 else f"{minutes}:{rest:02d}"


def as_flag_value(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(as_flag_value, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def in_words(metric: str) -> str:
    return " ".join(word.upper() if word in _INITIALS else word for word in metric.split("_"))


def shown_metrics(metrics: Mapping[str, float]) -> dict[str, str]:
    """The loss, then each score. Percentages get two decimals, and shares of 1 get four."""
    names = sorted(metrics, key=lambda name: name not in F1_SCORES)
    scores = {name: metrics[name] for name in names if name not in ("loss", *NOT_SCORES)}
    if "accuracy" in scores and all(scores.get(name) == scores["accuracy"] for name in F1_SCORES):
        scores = {"accuracy": scores["accuracy"]}
    are_shares = 0 < max(scores.values(), default=0) <= 1
    shown = {
        name: f"{value:.{4 if are_shares or 0 < abs(value) < 1 else 2}f}" for name, value in scores.items()
    }
    if "spread" in metrics:  # over the folds, of the score that cross-validation goes by
        shown["macro_f1" if "micro_f1" in shown else "accuracy"] += f" ± {metrics['spread']:.2f}"
    return {"loss": f"{metrics['loss']:.4f}"} | shown
