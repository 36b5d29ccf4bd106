"""The answers' shapes, for the OpenAPI description. The routes write their JSON without them."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from seqsmith.server.settings import ServingSettings
from seqsmith.tasks import TASKS


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class Error(BaseModel):
    error: ErrorDetail


class Health(BaseModel):
    status: Literal["ok"]


class _Fingerprinted(BaseModel):
    system_fingerprint: str = Field(description="The first 16 digits of the model file's SHA-256.")


class ModelCard(_Fingerprinted):
    id: str
    object: Literal["model"]
    created: int = Field(description="When the file was written, in Unix time.")
    owned_by: str
    task: str = Field(json_schema_extra={"enum": [*TASKS]})
    input: Literal["text", "image"]
    info: dict[str, Any] = Field(description="As `seqsmith info` prints it.")


class ModelList(BaseModel):
    object: Literal["list"]
    data: list[ModelCard]


class Logprobs(BaseModel):
    tokens: list[str]
    token_logprobs: list[float] = Field(description="In nats: the model's own, before the temperature.")
    top_logprobs: list[dict[str, float]]
    text_offset: list[int] = Field(description="In characters, from the start of the prompt.")


class Choice(BaseModel):
    index: int
    text: str
    logprobs: Logprobs | None
    finish_reason: Literal["stop", "length"] | None


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class _Answer(_Fingerprinted):
    model: str
    warnings: list[str] = Field([], description="What was skipped, cut or guessed; absent if nothing was.")


class Completion(_Answer):
    id: str
    object: Literal["text_completion"]
    created: int
    choices: list[Choice]
    usage: Usage


class Embedding(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str = Field(description="Numbers, or their little-endian fp32 in base64.")


class EmbeddingUsage(BaseModel):
    prompt_tokens: int
    total_tokens: int


class Embeddings(_Answer):
    object: Literal["list"]
    data: list[Embedding]
    usage: EmbeddingUsage


class Prediction(BaseModel):
    """As a line of `seqsmith predict --json`; the other fields depend on the task."""

    model_config = ConfigDict(extra="allow")
    output: str | list[str] | float | None


class Predictions(_Answer):
    results: list[Prediction]


class Score(BaseModel):
    logprob: float | None = Field(description="In nats; null for an answer that the model cannot give.")
    per_symbol: list[float | None]


class Scores(_Answer):
    results: list[Score]


def _errors(causes: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Error, "description": cause} for status, cause in causes.items()}


KEY_ERRORS = _errors({401: "The API key is missing or wrong.", 403: "The Host or the Origin is foreign."})
MODEL_ERRORS = KEY_ERRORS | _errors({404: "There is no such model."})
WORK_ERRORS = MODEL_ERRORS | _errors({
    400: "The request is malformed, over a limit, or unfit for this model.",
    408: "The body was too slow to arrive.",
    413: "The body is too large.",
    429: "The queue is full.",
    500: "The server failed.",
    503: "The server stopped before it could answer.",
})  # fmt: skip


def text_response(media_type: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {"schema": {"type": "string"}}}}}


def as_events(media_type: str) -> dict[int | str, dict[str, Any]]:
    """Before OpenAPI 3.2, a stream's schema is that of each event."""
    data = {"type": "string", "description": "A part of the completion, or an error, as JSON; last, [DONE]."}
    event = {"type": "object", "properties": {"data": data}, "required": ["data"]}
    return {200: {"content": {media_type: {"schema": event}}}}


def complete(document: dict[str, Any], limits: ServingSettings, keyed: bool) -> None:
    """Adds what FastAPI cannot know: this server's limits, and its key."""
    components = document["components"]
    schemas = components["schemas"]
    for unused in ("HTTPValidationError", "ValidationError"):  # FastAPI's 422 is a 400 here
        schemas.pop(unused, None)
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            if keyed and "401" in operation["responses"]:
                operation["security"] = [{"key": []}]
    if keyed:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for body, name, keyword, most in (
        ("CompletionRequest", "prompt", "maxLength", limits.max_prompt),
        ("CompletionRequest", "max_tokens", "maximum", limits.max_tokens),
        ("CompletionRequest", "n", "maximum", limits.max_inputs),
        ("EmbeddingRequest", "input", "maxLength", limits.max_prompt),
        ("PredictRequest", "beam", "maximum", limits.max_beam),
        ("PredictRequest", "max_length", "maximum", limits.max_tokens),
        ("PredictRequest", "inputs", "maxItems", limits.max_inputs),
        ("ScoreRequest", "inputs", "maxItems", limits.max_inputs),
    ):
        field = schemas[body]["properties"][name]
        field = field.get("anyOf", [field])[0]
        field[keyword] = min(field.get(keyword, most), most)
    # FastAPI makes floats of all bounds, and 2**64 would be printed as a larger number.
    for body in ("CompletionRequest", "PredictRequest"):
        seed = schemas[body]["properties"]["seed"]["anyOf"][0]
        seed |= {keyword: int(seed[keyword]) for keyword in ("minimum", "exclusiveMaximum")}
