"""Turns a request's inputs into a model's. Nothing that comes out of here can be taken for a path."""

import base64
import re
from typing import Any

from seqsmith.errors import DataError
from seqsmith.runtime.lm import LanguageModel
from seqsmith.runtime.seq2seq import Seq2SeqModel
from seqsmith.runtime.seq2seq_engine import Ink
from seqsmith.server.bodies import Answered, Input
from seqsmith.server.catalogue import Served
from seqsmith.server.limits import Budget
from seqsmith.server.refusals import Refusal
from seqsmith.text.images import decode_image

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


def _image(served: Served, text: str, number: int, budget: Budget) -> Ink:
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
    return Ink(pixels)


def _given(item: Input) -> dict[str, Any]:
    return {name: value for name, value in item if value is not None}


def _form(served: Served) -> str:
    if served.task == "ranker":
        return _PAIR
    return '"image": base64' if served.input == "image" else f'"source": {_SOURCES[served.task]}'


def _misshapen(served: Served, number: int, form: str) -> DataError:
    return DataError(f"input {number:,} does not suit the {served.task} model {served.name!r}; give {form}")
