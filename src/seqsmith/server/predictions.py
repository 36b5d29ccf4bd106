"""The work behind /v1/predict and /v1/score: check every input, then run them in small parts."""

import base64
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from pydantic_core import to_json

from seqsmith.errors import DataError
from seqsmith.server.errors import Refusal, in_request_terms
from seqsmith.server.registry import Served
from seqsmith.server.requests import Answered, Budget, Input, PredictRequest, ScoreRequest
from seqsmith.server.workers import SYMBOLS_AT_ONCE, Work, parts
from seqsmith.tasks.classifier.model import Classifier
from seqsmith.tasks.lm.model import LanguageModel
from seqsmith.tasks.seq2seq.images import decode_image
from seqsmith.tasks.seq2seq.model import Seq2SeqModel
from seqsmith.tasks.seq2seq.search import ImagePixels

_PAIR = '"query": text, "candidate": text'
_SOURCES = {
    "tagger": "text or tokens",
    "segmenter": "text",
    "classifier": "text",
    "seq2seq": "text",
}
_TARGETS = {
    "tagger": (list, "[tag, ...]"),
    "segmenter": (list, "[word, ...]"),
    "classifier": (str, "label"),
    "seq2seq": (str, "text"),
    "ranker": (bool, "true or false"),
}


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
    items = yield from _read(served, body.inputs, budget, to_predict)
    if isinstance(model, Classifier):
        budget.numbers(len(items) * min(body.n_best or 1, len(model.spec.labels)), "n_best")
    if isinstance(model, Seq2SeqModel):
        results = _search(model, items, options, budget)
    else:
        results = _in_parts(model.predict, items, options, numbered=served.task == "tagger")
    yield from _answer(served, ([result.to_json() for result in part] for part in results), warnings)


def score(served: Served, body: ScoreRequest, budget: Budget, warnings: list[str]) -> Work:
    model: Any = served.model
    items = yield from _read(served, body.inputs, budget, to_score)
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


def to_predict(served: Served, item: object, number: int, budget: Budget) -> tuple[Any, int]:
    """The input as the model's `predict` takes it, and its characters."""
    fields = _given(item) if isinstance(item, Input) else {"source": item}
    if source := _source(served, fields, number, budget):
        return source
    form = f"{{{_form(served)}}}" if served.input == "image" or served.task == "ranker" else None
    raise _misshapen(served, number, form or _SOURCES[served.task])


def to_score(served: Served, item: object, number: int, budget: Budget) -> tuple[Any, int]:
    """The input as the model's `score` takes it in a list, and its characters."""
    if isinstance(served.model, LanguageModel):
        if not isinstance(item, str):
            raise _misshapen(served, number, "text")
        return item, check_text(served.model, item, number, budget, "inputs")
    kind, form = _TARGETS[served.task]
    fields = _given(item) if isinstance(item, Answered) else {}
    target = fields.pop("target", True)
    if not isinstance(target, kind) or not (source := _source(served, fields, number, budget)):
        raise _misshapen(served, number, f'{{{_form(served)}, "target": {form}}}')
    if isinstance(target, list):  # tags are long beside the characters that they stand for
        budget.check("max_prompt", len(target), "the length of a target", "inputs")
    return (source[0], target), source[1] + (
        budget.read([target], "inputs") if isinstance(target, str) else 0
    )


def check_text(model: LanguageModel, text: str, number: int, budget: Budget, param: str) -> int:
    """Returns its characters. The model's own refusal would count inputs from the start of a part."""
    if model.spec.lines and "\n" in text.removesuffix("\n"):
        message = f"this model reads one line at a time; split input {number:,} into lines"
        raise Refusal(400, "invalid_input", message, param)
    return budget.read([text], param)


def _source(served: Served, fields: dict[str, Any], number: int, budget: Budget) -> tuple[Any, int] | None:
    if served.input == "image":
        return (_image(served, fields["image"], number, budget), 0) if fields.keys() == {"image"} else None
    if served.task == "ranker" and fields.keys() == {"query", "candidate"}:
        pair = fields["query"], fields["candidate"]
        return pair, budget.read(pair, "inputs")
    if served.task == "ranker" or fields.keys() != {"source"}:
        return None
    source = fields["source"]
    if isinstance(source, list):
        return (source, budget.read([" ".join(source)], "inputs")) if served.task == "tagger" else None
    return source, budget.read([source], "inputs")


def _image(served: Served, text: str, number: int, budget: Budget) -> ImagePixels:
    assert isinstance(served.model, Seq2SeqModel)
    try:
        content = base64.b64decode("".join(re.sub(r"^data:[^,]*,", "", text).split()), validate=True)
    except ValueError:
        raise DataError(f"input {number:,}: the image is not base64; send the file's content so") from None
    pixels = decode_image(
        content,
        served.model.spec.architecture.image_height,
        f"input {number:,}",
        lambda count: budget.spend("max_pixels", count, "the number of pixels", "inputs"),
    )
    budget.work(len(pixels), "inputs")  # a column costs about as much as a symbol
    return ImagePixels(pixels)


def _given(item: Input) -> dict[str, Any]:
    return {name: value for name, value in item if value is not None}


def _form(served: Served) -> str:
    if served.task == "ranker":
        return _PAIR
    return '"image": base64' if served.input == "image" else f'"source": {_SOURCES[served.task]}'


def _misshapen(served: Served, number: int, form: str) -> DataError:
    return DataError(f"input {number:,} does not suit the {served.task} model {served.name!r}; give {form}")
