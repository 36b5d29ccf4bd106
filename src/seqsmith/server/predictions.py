"""The work behind /v1/predict and /v1/score: check every input, then run them in small parts."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from seqsmith.errors import DataError, SettingError
from seqsmith.server.errors import Refusal
from seqsmith.server.registry import Served
from seqsmith.server.requests import Budget
from seqsmith.server.workers import Work
from seqsmith.settings import Definition
from seqsmith.tasks.interface import Item, in_parts


def predict(served: Served, body: Any, budget: Budget, warnings: list[str]) -> Work:
    require_command(served, "predict")
    interface = served.interface
    options = _options(served, body, interface.request_options)
    form = interface.input_form
    form = form.removeprefix('"source": ') if form.startswith('"source"') else f"{{{form}}}"
    items = yield from _read(served, body.inputs, budget, interface.read_input, form)
    results = interface.predict_items(items, budget, **options)
    yield from _answer(served, ([result.to_json() for result in part] for part in results), warnings)


def score(served: Served, body: Any, budget: Budget, warnings: list[str]) -> Work:
    interface = served.interface
    options = _options(served, body, interface.score_options)
    budget.read(options.values(), "condition")
    items = yield from _read(served, body.inputs, budget, interface.read_scored, interface.scored_form)
    budget.numbers(sum(item.cost for item in items), "inputs")
    results = (interface.score_items(part, **options) for part in in_parts(items))
    yield from _answer(served, ([result._asdict() for result in part] for part in results), warnings)


def require_command(served: Served, command: str) -> None:
    """A route takes the models that the like command does."""
    if command not in (commands := served.interface.commands):
        route = "/v1/completions" if "generate" in commands else "/v1/predict"
        message = f"{served.name!r} is a model of the task {served.task}; send it to {route} or /v1/score"
        raise Refusal(400, "wrong_task", message, "model")


def warnings_field(warnings: list[str]) -> dict[str, list[str]]:
    """Takes the warnings that have come up so far."""
    messages = list(dict.fromkeys(warnings))
    warnings.clear()
    return {"warnings": messages} if messages else {}


def _given(body: BaseModel) -> dict[str, Any]:
    return {name: value for name, value in body if value is not None}


def _options(served: Served, body: BaseModel, taken: Sequence[Definition]) -> dict[str, Any]:
    options = {name: value for name, value in _given(body).items() if name not in ("model", "inputs")}
    for name in options.keys() - {own.name for own in taken}:
        raise SettingError(f"{name} does not apply to a model of the task {served.task}; drop it", name)
    return options


def _read(
    served: Served, given: Sequence[object], budget: Budget, read: Callable[..., Item | None], form: str
) -> Generator[bytes, None, list[Item]]:
    items = []
    for number, own in enumerate(given, start=1):
        if not (item := read(_given(own) if isinstance(own, BaseModel) else {"source": own}, number, budget)):
            raise DataError(
                f"input {number:,} does not suit the {served.task} model {served.name!r}; give {form}"
            )
        items.append(item)
        yield b""
    return items


def _answer(served: Served, results: Iterator[list[dict[str, Any]]], warnings: list[str]) -> Work:
    """Each part becomes JSON at once, which takes a tenth of the memory of Python's objects."""
    yield b'{"results":['
    for number, part in enumerate(results):
        yield b"," * bool(number) + to_json(part, inf_nan_mode="null")[1:-1]
    yield b"]," + to_json(served.identity | warnings_field(warnings))[1:]
