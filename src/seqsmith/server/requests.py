"""The bodies of requests. A field that is a setting takes its bounds and its help from the setting."""

from collections.abc import Iterable
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, create_model, model_validator

from seqsmith.server.errors import Refusal
from seqsmith.server.settings import ServingSettings
from seqsmith.settings import Definition
from seqsmith.tasks import TASKS, options_of

# A constraint makes Pydantic look at the string, and so refuse half of a surrogate pair.
Text = Annotated[str, StringConstraints(min_length=0)]
Texts = Annotated[list[Text], Field(fail_fast=True)]
_Stop = Annotated[str, StringConstraints(min_length=1, max_length=256)]
_Zero = Annotated[float, Field(ge=0, le=0)]


def _setting(name: str) -> Any:
    return _field(next(own for _, own in options_of("generate") if own.name == name))[1]


def _field(definition: Definition) -> tuple[Any, Any]:
    kind: Any = (
        definition.kind if definition.kind is not str else Text | Texts if definition.rules.each else Text
    )
    return kind | None, Field(None, description=definition.rules.help, **definition.rules.bounds)


class Body(BaseModel):
    # A misspelt field would silently do nothing.
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _prepare(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            return fields
        # Among this many, one is sure to be unknown; an error for each of a million would take seconds.
        few = islice(fields.items(), len(cls.model_fields) + 1)
        # JSON does not tell 13.0 from 13.
        return {name: int(own) if type(own) is float and own.is_integer() else own for name, own in few}


class StreamOptions(Body):
    include_usage: bool | None = Field(None, description="End with a chunk that holds `usage`.")
    include_obfuscation: bool | None = Field(None, description="Ignored.")


class CompletionRequest(Body):
    model: Text = Field(description="A language model's `id`, from /v1/models.")
    prompt: Text | Annotated[Texts, Field(min_length=1)] | None = Field(
        None, description="The text to go on from, or several. Token ids are not taken."
    )
    max_tokens: int | None = Field(None, ge=0, description="Symbols to write at most; 16 by default.")
    n: int | None = Field(None, ge=1, description="Completions of each prompt.")
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16, fail_fast=True)] | None = Field(
        None, description="End before any of these strings."
    )
    seed: int | None = Field(None, ge=-(2**63), lt=2**64, description="The same seed gives the same text.")
    logprobs: int | None = Field(
        None, ge=0, le=20, description="Give each symbol's log-probability, and this many alternatives."
    )
    echo: bool | None = Field(None, description="Put the prompt, and its log-probabilities, first.")
    stream: bool | None = Field(None, description="Answer with server-sent events.")
    stream_options: StreamOptions | None = None
    temperature: float | None = _setting("temperature")
    top_p: float | None = Field(
        None, ge=0, le=1, description="Draw from the likeliest symbols that hold this probability."
    )
    top_k: int | None = _setting("top_k")
    min_p: float | None = _setting("min_p")
    repetition_penalty: float | None = _setting("repetition_penalty")
    repetition_window: int | None = _setting("repetition_window")
    regex: Annotated[str, StringConstraints(max_length=2000)] | None = Field(
        None, description="The completion matches this pattern."
    )
    novel: bool | None = Field(None, description="Copy nothing from the corpus that the server was given.")
    novel_span: int | None = _setting("novel_span")

    # OpenAI's, which clients send with the value that does nothing.
    best_of: int | None = Field(None, ge=1, description="Only 1, or the value of `n`.")
    frequency_penalty: _Zero | None = Field(None, description="Only 0; see `repetition_penalty`.")
    presence_penalty: _Zero | None = Field(None, description="Only 0; see `repetition_penalty`.")
    logit_bias: Annotated[dict[Any, Any], Field(max_length=0)] | None = Field(
        None, description="Only an empty one; see `regex`."
    )
    suffix: Literal[""] | None = Field(None, description="Only an empty one.")
    user: Text | None = Field(None, description="Ignored.")


class EmbeddingRequest(Body):
    model: Text = Field(description="A language model's `id`, from /v1/models.")
    input: Text | Texts = Field(description="A text, or several. Token ids are not taken.")
    encoding_format: Literal["float", "base64"] | None = Field(None, description="`float` by default.")
    dimensions: int | None = Field(None, ge=1, description="Only the model's `hidden`.")
    user: Text | None = Field(None, description="Ignored.")

    @property
    def inputs(self) -> list[str]:
        return [self.input] if isinstance(self.input, str) else self.input


_INPUT_FIELDS: dict[str, Any] = {
    name: (Text | None, Field(None, description=text))
    for row in TASKS.values()
    for name, text in row.request_fields.items()
}
Input: Any = create_model("Input", __base__=Body, __doc__="An input that is no text.", **_INPUT_FIELDS)


class Answered(Input):  # type: ignore[misc]
    """An input with the answer to score."""

    source: Text | Texts | None = Field(None, description="The text, or its tokens.")
    target: Text | Texts | bool | None = Field(
        None, description="The output, tags, words, label or relevance."
    )


_OPTIONS: dict[str, Any] = {
    own.name: _field(own) for row in reversed(TASKS.values()) for own in row.request_options
}
PredictRequest: Any = create_model(
    "PredictRequest",
    __base__=Body,
    __doc__="A model takes those options that `seqsmith predict` has for its task.",
    model=(Text, Field(description="An `id` from /v1/models.")),
    inputs=(
        list[Text | Texts | Input],
        Field(fail_fast=True, description="Texts, lists of tokens, or objects."),
    ),
    **_OPTIONS,
)


_SCORE_OPTIONS: dict[str, Any] = {
    own.name: _field(own) for row in TASKS.values() for own in row.score_options
}
ScoreRequest: Any = create_model(
    "ScoreRequest",
    __base__=Body,
    model=(Text, Field(description="An `id` from /v1/models.")),
    inputs=(
        list[Text | Answered],
        Field(
            fail_fast=True,
            description="Texts for a language model; for the others, inputs with their answers.",
        ),
    ),
    **_SCORE_OPTIONS,
)


class Budget:
    """One request's. Limits are named as the fields of `ServingSettings`."""

    def __init__(self, limits: ServingSettings) -> None:
        self.limits = limits
        self._spent: dict[str, int] = {}

    def check(self, limit: str, amount: int, what: str, param: str, remedy: str = "Ask for less") -> None:
        most = getattr(self.limits, limit)
        if amount > most:
            name = f"--{limit.replace('_', '-')}"  # the owner's flag, and no field of a request
            message = f"{what} is {amount:,}, and this server's limit is {most:,} ({name}). {remedy}"
            raise Refusal(400, "limit_exceeded", message, param)

    def spend(self, limit: str, amount: int, what: str, param: str) -> None:
        """For the limits on a sum."""
        self._spent[limit] = self._spent.get(limit, 0) + amount
        self.check(
            limit, self._spent[limit], what, param, "Ask for less, or divide it among several requests"
        )

    def work(self, symbols: int, param: str) -> None:
        self.spend("max_work", symbols, "the number of symbols to read and write", param)

    def numbers(self, count: int, param: str) -> None:
        self.spend("max_numbers", count, "the count of numbers in the answer", param)

    def read(self, texts: Iterable[str], param: str) -> int:
        """Returns the characters in all."""
        lengths = list(map(len, texts))
        self.check(
            "max_prompt", max(lengths, default=0), "a text's length in characters", param, "Shorten it"
        )
        self.work(sum(lengths), param)
        return sum(lengths)
