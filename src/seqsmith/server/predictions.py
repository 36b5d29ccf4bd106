"""The work behind /v1/predict and /v1/score: check every input, then run them in small parts."""

from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from pydantic_core import to_json

from seqsmith.runtime.labelling.classifier import Classifier
from seqsmith.runtime.lm import LanguageModel
from seqsmith.runtime.seq2seq import Seq2SeqModel
from seqsmith.server import inputs
from seqsmith.server.bodies import PredictRequest, ScoreRequest
from seqsmith.server.catalogue import Served
from seqsmith.server.limits import Budget
from seqsmith.server.refusals import Refusal, in_request_terms
from seqsmith.server.workers import SYMBOLS_AT_ONCE, Work, parts


class _Item(NamedTuple):
    value: Any  # as the model takes it
    cost: int  # in symbols
    prefix: str = ""
    max_length: int | None = None


def predict(served: Served, body: PredictRequest, budget: Budget, warnings: list[str]) -> Work:
    model: Any = served.model
    if isinstance(model, LanguageModel):
        raise wrong_task(served, "/v1/completions or /v1/score")
    options = {name: value for name, value in body if value is not None and name not in ("model", "inputs")}
    taken = (
        options if isinstance(model, Seq2SeqModel) else ["n_best"] if isinstance(model, Classifier) else []
    )
    for name in options.keys() - taken:
        message = f"{name} does not apply to a model of the task {served.task}; drop it"
        raise Refusal(400, "invalid_setting", message, name)
    items = yield from _read(served, body.inputs, budget, inputs.to_predict)
    if isinstance(model, Classifier):
        budget.numbers(len(items) * min(body.n_best or 1, len(model.spec.labels)), "n_best")
    if isinstance(model, Seq2SeqModel):
        results = _search(model, items, options, budget)
    else:
        results = _in_parts(model.predict, items, options, numbered=served.task == "tagger")
    yield from _answer(served, ([result.to_json() for result in part] for part in results), warnings)


def score(served: Served, body: ScoreRequest, budget: Budget, warnings: list[str]) -> Work:
    model: Any = served.model
    items = yield from _read(served, body.inputs, budget, inputs.to_score)
    budget.numbers(sum(item.cost for item in items), "inputs")
    results = _in_parts(model.score, items, {}, numbered=served.task != "lm")
    yield from _answer(served, ([result._asdict() for result in part] for part in results), warnings)


def wrong_task(served: Served, routes: str) -> Refusal:
    message = f"{served.name!r} is a model of the task {served.task}; send it to {routes}"
    return Refusal(400, "wrong_task", message, "model")


def warnings_field(warnings: list[str]) -> dict[str, list[str]]:
    """Takes the warnings that have come up so far."""
    messages = list(map(in_request_terms, dict.fromkeys(warnings)))
    warnings.clear()
    return {"warnings": messages} if messages else {}


def _read(
    served: Served,
    given: Sequence[object],
    budget: Budget,
    convert: Callable[[Served, object, int, Budget], tuple[Any, int]],
) -> Generator[bytes, None, list[_Item]]:
    items = []
    for number, item in enumerate(given, start=1):
        value, characters = convert(served, item, number, budget)
        items.append(_Item(value, characters + (SYMBOLS_AT_ONCE // 16 if served.input == "image" else 0)))
        yield b""
    return items


def _search(
    model: Seq2SeqModel, items: list[_Item], options: dict[str, Any], budget: Budget
) -> Iterator[list[Any]]:
    prefix, alignments = options.pop("prefix", ""), options.pop("alignments", False)
    prefixes = [prefix] * len(items) if isinstance(prefix, str) else prefix
    for name in ("beam", "n_best"):
        budget.check("max_beam", options.get(name, 1), name, name)
    budget.check("max_tokens", options.get("max_length", 0), "max_length", "max_length")
    budget.read(prefixes, "prefix")
    extents = model.extents([item.value for item in items], prefix=prefixes, **options)
    asked, longest = options.pop("max_length", None), budget.limits.max_tokens
    planned = []
    for item, own_prefix, (positions, hypotheses, length) in zip(items, prefixes, extents, strict=True):
        written = hypotheses * min(length, longest)
        remedy = "Lower beam or max_length, or split the input"
        budget.check("max_search", written, "beam × output length", "beam", remedy)
        # Each sample reads the source anew.
        cost = written + positions * options.get("n_best", 1)
        budget.work(cost - positions, "inputs")
        if alignments:
            budget.numbers(options.get("n_best", 1) * min(length, longest) * positions, "alignments")
        planned.append(_Item(item.value, cost, own_prefix, longest if length > longest else asked))
    for max_length, alike in groupby(planned, lambda item: item.max_length):
        for _, part in _parts(list(alike)):
            yield model.predict(
                [item.value for item in part],
                prefix=[item.prefix for item in part],
                alignments=alignments,
                max_length=max_length,
                **options,
            )


def _in_parts(
    method: Callable[..., list[Any]], items: list[_Item], options: dict[str, Any], *, numbered: bool
) -> Iterator[list[Any]]:
    """`numbered` is for a method whose messages count inputs: they must count from the request's first."""
    for first, part in _parts(items):
        yield method([item.value for item in part], **options, **({"start": first + 1} if numbered else {}))


def _parts(items: list[_Item]) -> Iterator[tuple[int, list[_Item]]]:
    """Each with the place of its first item."""
    return ((part.start, items[part]) for part in parts([item.cost for item in items]))


def _answer(served: Served, results: Iterator[list[dict[str, Any]]], warnings: list[str]) -> Work:
    """Each part becomes JSON at once, which takes a tenth of the memory of Python's objects."""
    yield b'{"results":['
    for number, part in enumerate(results):
        yield b"," * bool(number) + to_json(part, inf_nan_mode="null")[1:-1]
    yield b"]," + to_json(served.identity | warnings_field(warnings))[1:]
