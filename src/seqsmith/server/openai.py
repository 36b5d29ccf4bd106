"""The work behind /v1/completions and /v1/embeddings, by OpenAI's protocol."""

import base64
import codecs
import os
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

from numpy.typing import NDArray
from prometheus_client import Counter
from pydantic_core import to_json

from seqsmith.server.errors import Refusal
from seqsmith.server.predictions import require_command, warnings_field
from seqsmith.server.registry import Served
from seqsmith.server.requests import Budget, CompletionRequest, EmbeddingRequest
from seqsmith.server.workers import Work
from seqsmith.tasks.interface import in_parts
from seqsmith.tasks.model import Step

_USUAL_LENGTH = 16  # the protocol's
_PASSED_ON = ("top_k", "min_p", "repetition_penalty", "repetition_window", "regex", "novel_span")
# A request joins a batch only if it would not hold the others up. It reads its prompt and stop strings alone.
_JOINED_CHARACTERS, _JOINED_CHOICES = 256, 8
_BYTES = {f"<0x{value:02X}>": bytes([value]) for value in range(256)}  # a subword model has ASCII ones too


class Completion:
    """One request. Making it checks the limits, and computes nothing."""

    def __init__(
        self,
        served: Served,
        body: CompletionRequest,
        budget: Budget,
        corpus: object,
        symbols: Counter,
    ) -> None:
        require_command(served, "generate")
        self._interface, self._body, self._symbols = served.interface, body, symbols.labels(served.name)
        self._prompts = body.prompt if isinstance(body.prompt, list) else [body.prompt or ""]
        self._count = body.n or 1
        length = min(_USUAL_LENGTH, budget.limits.max_tokens) if body.max_tokens is None else body.max_tokens
        self._check(budget, length)
        self._settings: dict[str, Any] = _settings(body, corpus) | {"length": length}
        self._head = {
            "id": f"cmpl-{os.urandom(12).hex()}",
            "object": "text_completion",
            "created": int(time.time()),
            **served.identity,
        }
        self._read = self._written = 0
        self.warnings: list[str] = []
        self.batch_key = self._interface if self._may_join() else None

    def whole(self) -> Work:
        choices = [_Choice(index) for index in range(len(self._prompts) * self._count)]
        for part in self._choices():
            if isinstance(part, Step):
                yield part
            else:
                choices[part["index"]].add(part)
                yield b""
        rest = to_json(self._head | {"usage": self._usage()} | warnings_field(self.warnings))
        yield b'%b,"choices":[%b]}' % (rest[:-1], b",".join(map(_Choice.to_json, choices)))

    def events(self) -> Work:
        counted = self._body.stream_options and self._body.stream_options.include_usage
        head = self._head | ({"usage": None} if counted else {})
        for part in self._choices():
            if isinstance(part, Step):
                yield part
            else:
                yield _event(head | {"choices": [part]} | warnings_field(self.warnings))
        if counted:
            yield _event(head | {"choices": [], "usage": self._usage()})
        yield b"data: [DONE]\n\n"

    def _check(self, budget: Budget, length: int) -> None:
        body, choices = self._body, len(self._prompts) * self._count
        if body.best_of not in (None, 1, self._count):
            message = "best_of must equal n; ask for logprobs, and choose among the completions"
            raise Refusal(400, "invalid_setting", message, "best_of")
        budget.check("max_inputs", choices, "prompts × n", "n")
        budget.check("max_tokens", length, "max_tokens", "max_tokens")
        read = budget.read(self._prompts, "prompt")
        size = choices * length + (self._count * read if body.echo else 0)
        budget.work(size, "max_tokens")
        if body.logprobs is not None:
            # Each symbol has an entry in each of four lists.
            budget.numbers(size * (4 + body.logprobs), "logprobs")

    def _may_join(self) -> bool:
        body, texts = self._body, [*self._prompts, *self._settings.get("stop", ())]
        return (
            body.regex is None
            and body.logprobs is None
            and not body.novel
            and len(self._prompts) * self._count <= _JOINED_CHOICES
            and sum(map(len, texts)) <= _JOINED_CHARACTERS
        )

    def _choices(self) -> Iterator[dict[str, Any] | Step]:
        """Parts of choices, as a stream sends them, and between them the steps that write them."""
        model, wanted = self._interface.model, self._body.logprobs
        for number, prompt in enumerate(self._prompts):
            pieces = model.compose_in_steps(prompt, self._count, wanted, **self._settings)
            self._read += self._interface.count_symbols([prompt])
            first = number * self._count
            offsets = [] if wanted is None else [_Offsets(len(prompt)) for _ in range(self._count)]
            if self._body.echo:
                scored = None if wanted is None else _logprobs(model.annotate(prompt, wanted), _Offsets(0))
                for index in range(first, first + self._count):
                    yield {"index": index, "text": prompt, "logprobs": scored, "finish_reason": None}
            for piece in pieces:
                if isinstance(piece, Step):
                    yield piece
                    continue
                self._written += piece.written
                self._symbols.inc(piece.written)
                scored = None if wanted is None else _logprobs(piece, offsets[piece.index])
                index = first + piece.index
                yield {"index": index, "text": piece.text, "logprobs": scored, "finish_reason": piece.finish}

    def _usage(self) -> dict[str, int]:
        total = self._read + self._written
        return {"prompt_tokens": self._read, "completion_tokens": self._written, "total_tokens": total}


class _Choice:
    """Gathers its parts. Their scores become JSON at once: Python's objects are larger, and slow to leave."""

    def __init__(self, index: int) -> None:
        self._fields: dict[str, Any] = {"index": index, "text": "", "finish_reason": None}
        self._lists: dict[str, bytearray] = {}

    def add(self, part: dict[str, Any]) -> None:
        self._fields["text"] += part["text"]
        self._fields["finish_reason"] = part["finish_reason"]
        for key, values in (part["logprobs"] or {}).items():
            own = self._lists.setdefault(key, bytearray())
            own += b"," * bool(own and values) + to_json(values)[1:-1]

    def to_json(self) -> bytes:
        lists = b",".join(b"%b:[%b]" % (to_json(key), bytes(own)) for key, own in self._lists.items())
        return b'%b,"logprobs":%b}' % (to_json(self._fields)[:-1], b"{%b}" % lists if lists else b"null")


class _Offsets:
    """Where each of a text's symbols begins, in characters. The bytes of one character share its offset."""

    def __init__(self, start: int) -> None:
        self._whole, self._decoder = start, codecs.getincrementaldecoder("utf-8")("replace")

    def place(self, symbol: str) -> int:
        byte = _BYTES.get(symbol)
        self._whole += len(self._decoder.decode(byte or symbol.encode()))
        is_unfinished = self._decoder.getstate()[0]
        return self._whole - (0 if is_unfinished else 1 if byte else len(symbol))


async def event_stream(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for events in rest:
        yield events


def _settings(body: CompletionRequest, corpus: object) -> dict[str, Any]:
    if body.novel and corpus is None:
        message = "this server has no corpus for this model; start it with --novel"
        raise Refusal(400, "invalid_setting", message, "novel")
    if body.novel_span and not body.novel:
        raise Refusal(400, "invalid_setting", 'novel_span needs "novel": true', "novel_span")
    settings = {name: getattr(body, name) for name in _PASSED_ON} | {
        "temperature": 0 if body.top_p == 0 else body.temperature,
        "top_p": body.top_p or None,
        "seed": None if body.seed is None else body.seed % 2**64,
        "stop": [body.stop] if isinstance(body.stop, str) else body.stop or None,
        "novel": corpus if body.novel else None,
    }
    return {name: value for name, value in settings.items() if value is not None}


def _logprobs(piece: Any, offsets: _Offsets) -> dict[str, list[Any]]:
    scored = zip(piece.symbols, piece.logprobs, piece.alternatives, strict=True)
    return {
        "tokens": piece.symbols,
        "token_logprobs": piece.logprobs,
        # The protocol lists the one that was drawn, too.
        "top_logprobs": [others | {symbol: logprob} for symbol, logprob, others in scored],
        "text_offset": list(map(offsets.place, piece.symbols)),
    }


def _event(chunk: dict[str, Any]) -> bytes:
    return b"data: %b\n\n" % to_json(chunk)


def embed(served: Served, body: EmbeddingRequest, budget: Budget, warnings: list[str]) -> Work:
    require_command(served, "embed")
    interface, texts, width = served.interface, body.inputs, served.interface.dimensions
    if body.dimensions not in (None, width):
        raise Refusal(400, "invalid_setting", f"this model's vectors have {width} dimensions", "dimensions")
    budget.check("max_inputs", len(texts), "the number of inputs", "input", "Send fewer")
    budget.numbers(len(texts) * width, "input")
    items = [interface.read_text(text, number, budget, "input") for number, text in enumerate(texts, 1)]
    symbols = 0
    yield b'{"data":['
    for part in in_parts(items):
        own, first = [item.value for item in part], part[0].number - 1
        symbols += interface.count_symbols(own)
        vectors = enumerate(interface.model.embed(own), first)
        entries = [_entry(index, vector, body.encoding_format) for index, vector in vectors]
        yield b"," * bool(first) + to_json(entries)[1:-1]
    usage = {"prompt_tokens": symbols, "total_tokens": symbols}
    rest = {"object": "list", **served.identity, "usage": usage}
    yield b"]," + to_json(rest | warnings_field(warnings))[1:]


def _entry(index: int, vector: NDArray[Any], form: str | None) -> dict[str, Any]:
    value = base64.b64encode(vector.astype("<f4").tobytes()).decode() if form == "base64" else vector.tolist()
    return {"object": "embedding", "index": index, "embedding": value}
