"""The work behind /v1/embeddings: OpenAI's protocol over `LanguageModel.embed`."""

import base64
from typing import Any

from pydantic_core import to_json

from seqsmith.runtime.lm import LanguageModel
from seqsmith.runtime.lm_engine import Floats
from seqsmith.server import inputs
from seqsmith.server.bodies import EmbeddingRequest
from seqsmith.server.catalogue import Served
from seqsmith.server.limits import Budget
from seqsmith.server.predictions import warnings_field, wrong_task
from seqsmith.server.refusals import Refusal
from seqsmith.server.workers import Work, parts
from seqsmith.text.decoding import normalise


def embed(served: Served, body: EmbeddingRequest, budget: Budget, warnings: list[str]) -> Work:
    model, texts = served.model, body.inputs
    if not isinstance(model, LanguageModel):
        raise wrong_task(served, "/v1/predict or /v1/score")
    width = model.spec.architecture.hidden
    if body.dimensions not in (None, width):
        raise Refusal(400, "invalid_setting", f"this model's vectors have {width} dimensions", "dimensions")
    budget.check("max_inputs", len(texts), "the number of inputs", "input", "Send fewer")
    budget.numbers(len(texts) * width, "input")
    costs = [inputs.check_text(model, text, number, budget, "input") for number, text in enumerate(texts, 1)]
    symbols = 0
    yield b'{"data":['
    for part in parts(costs):
        symbols += len(model.spec.vocabulary.encode_many(list(map(normalise, texts[part])))[0])
        vectors = enumerate(model.embed(texts[part]), part.start)
        entries = [_entry(index, vector, body.encoding_format) for index, vector in vectors]
        yield b"," * bool(part.start) + to_json(entries)[1:-1]
    usage = {"prompt_tokens": symbols, "total_tokens": symbols}
    rest = {"object": "list", **served.identity, "usage": usage}
    yield b"]," + to_json(rest | warnings_field(warnings))[1:]


def _entry(index: int, vector: Floats, form: str | None) -> dict[str, Any]:
    value = base64.b64encode(vector.astype("<f4").tobytes()).decode() if form == "base64" else vector.tolist()
    return {"object": "embedding", "index": index, "embedding": value}
