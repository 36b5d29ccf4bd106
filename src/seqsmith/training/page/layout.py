"""The sections of the report."""

import dataclasses
import json
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any
from xml.etree.ElementTree import Element

from seqsmith.settings.schema import flag
from seqsmith.settings.training import TrainingSettings
from seqsmith.training.display import clock
from seqsmith.training.page.curves import History, chart
from seqsmith.training.page.markup import Child, document, number, tag
from seqsmith.training.progress import Progress
from seqsmith.training.resuming import TRANSIENT
from seqsmith.training.runfolder import REPORT_MARK
from seqsmith.training.summary import as_text, shown_rates

_INITIALS = ("bleu", "f1", "map", "mrr")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
# Records that place a point or are told in words, and those that another curve repeats.
_NOT_DRAWN = {"step", "epoch", "elapsed", "skipped_steps", "skipped_examples"}
_NOT_DRAWN |= {"smoothed_loss", "steps_per_second", "valid_symbols", "valid_criterion"}


@dataclasses.dataclass(frozen=True)
class Run:
    name: str
    record: Mapping[str, Any]  # run.json
    settings: TrainingSettings
    counted: str
    parameters: int
    device: str


def render(
    run: Run,
    state: str,
    remark: str | None,
    progress: Progress,
    history: History,
    best: Mapping[str, float],
    examples: Sequence[Element],
) -> bytes:
    """`best` holds the metrics of the best model, if there is one yet."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="generator", content=REPORT_MARK),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{run.name}: training report"),
        tag("style", files(__package__).joinpath("style.css").read_text("utf-8")),
    )
    written = time.strftime("%Y-%m-%d %H:%M:%S %Z")
    header = tag(
        "header",
        tag("h1", tag("bdi", run.name), " ", tag("span", state, class_="state")),
        tag("p", f"Seqsmith {run.record['task']} run on {run.device}, as of {written}"),
    )
    charts = list(_charts(run, history, progress.step, best.get("step") if "loss" in best else None))
    axes = "Steps run along each chart, and its legend gives the latest values."
    main = tag(
        "main",
        *(tag("p", note, class_="card note") for note in _notes(remark, progress)),
        tag(
            "div",
            _figures("Best model, in validation", _of_model(best)) if "loss" in best else None,
            _figures("Run", _of_run(run, progress, history)),
            class_="charts",
        ),
        tag("h2", "Curves") if charts else None,
        tag("p", axes + " A dashed line marks the best model." * ("loss" in best)) if charts else None,
        tag("div", *charts, class_="charts"),
        *examples,
        tag("h2", "Settings"),
        tag("p", "Those in bold were given. The rest are defaults, or were chosen from the data and budget."),
        _settings(run.settings, run.record["given"]),
    )
    return document(tag("html", head, tag("body", header, main), lang="en", data_state=state))


def _notes(remark: str | None, progress: Progress) -> Iterator[str]:
    if remark:
        yield f"{remark[0].upper()}{remark[1:]}."
    troubles = {
        "Returns to a checkpoint": progress.rollbacks,
        "Skipped steps": progress.skipped_steps,
        "Skipped examples": progress.skipped_examples,
    }
    if told := [f"{what}: {count:,}." for what, count in troubles.items() if count]:
        yield " ".join(told)


def _of_model(metrics: Mapping[str, float]) -> dict[str, str]:
    rates = {_in_words(name): value for name, value in shown_rates(metrics).items()}
    return {"loss": f"{metrics['loss']:.4f}", **rates, "at step": f"{metrics['step']:,}"}


def _of_run(run: Run, progress: Progress, history: History) -> dict[str, str]:
    figures = {"steps": f"{progress.step:,}", "time": clock(progress.elapsed)}
    if epoch := history.curves.get("epoch"):
        figures["epochs"] = f"{epoch.latest:,.2f}"
    if (seconds := progress.elapsed - progress.began) > 0 and progress.count:
        figures[f"{run.counted}/s"] = number(progress.count / seconds)
    return figures | {"parameters": f"{run.parameters:,}"}


def _charts(run: Run, history: History, last_step: int, best_step: float | None) -> Iterator[Element]:
    """Whatever else a task logs gets a chart of its own, unless it never changes."""
    left = {name: curve for name, curve in history.curves.items() if name not in _NOT_DRAWN}

    def take(title: str, labels: Mapping[str, str], *, falling: bool = False) -> Iterator[Element]:
        if curves := {label: left.pop(name) for name, label in labels.items() if name in left}:
            yield chart(title, curves, last_step, best_step, falling=falling)

    yield from take("Loss", {"loss": "training", "valid_loss": "validation"}, falling=True)
    spans = {"valid_f1": "F1", "valid_precision": "precision", "valid_recall": "recall"}
    if "valid_f1" in left:
        f1, accuracy = left["valid_f1"], left.get("valid_accuracy")
        figures = list(take("Validation F1", spans))
        if not accuracy or accuracy.points != f1.points:  # for plain tags, all four are the same
            yield from figures
    for name in [name for name in left if name.startswith("valid_")]:
        metric = _in_words(name.removeprefix("valid_"))
        yield from take(f"Validation {metric}", {name: metric})
    yield from take("Speed", {"per_second": f"{run.counted}/s"})
    yield from take("Learning rate", {"rate": "rate"})
    yield from take("Gradient norm", {"gradient_norm": "before clipping"}, falling=True)
    for name, curve in list(left.items()):
        if len({number(value) for _, value in curve.points}) > 1:
            yield from take(name.replace("_", " ").capitalize(), {name: "training"})


def _settings(settings: TrainingSettings, given: Collection[str]) -> Element:
    rows = []
    for name, value in dataclasses.asdict(settings).items():
        if value is not None and name not in TRANSIENT:
            shown = json.dumps(value) if isinstance(value, bool) else as_text(value)
            rows.append(_term(flag(name), tag("bdi", shown), "given" if name in given else "chosen"))
    return tag("dl", *rows, class_="card settings")


def _figures(title: str, values: Mapping[str, str]) -> Element:
    terms = (_term(name, value, "figure") for name, value in values.items())
    return tag("section", tag("h2", title), tag("dl", *terms), class_="card figures")


def _in_words(metric: str) -> str:
    return " ".join(word.upper() if word in _INITIALS else word for word in metric.split("_"))


def _term(name: str, value: Child, kind: str) -> Element:
    return tag("div", tag("dt", name), tag("dd", value), class_=kind)
