"""What every request passes: the key, the queue, the limit on its body, the client's time, the metrics."""

import asyncio
import hmac
import time
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from seqsmith.server.memory import Releaser
from seqsmith.server.metrics import Metrics
from seqsmith.server.refusals import Refusal, as_refusal
from seqsmith.settings.serving import ServingSettings

_Result = TypeVar("_Result")

_OPEN = ("/", "/static", "/healthz", "/openapi.json")
_COMPUTING = ("/v1/completions", "/v1/embeddings", "/v1/predict", "/v1/score")
_ROUTES = frozenset((*_OPEN, *_COMPUTING, "/v1/models", "/metrics"))
_CLIENT_LEFT = 499  # nginx's number for it
_BYTES_AT_ONCE = 1 << 16


class Gate:
    """ASGI middleware. A request holds its place from before its body is read until its answer is sent."""

    def __init__(
        self, app: ASGIApp, settings: ServingSettings, places: int, key: str | None, metrics: Metrics
    ) -> None:
        self._app, self._settings, self._places, self._metrics = app, settings, places, metrics
        self._key = key.encode("utf-8", "surrogateescape") if key else None
        self._taken, self._memory = 0, Releaser()
        metrics.places.set(places)
        metrics.in_progress.set_function(lambda: self._taken)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, route = time.perf_counter(), _route(scope)
        client = _Client(receive, send, self._settings.client_timeout)
        try:
            await self._answer(scope, route, client)
        except ClientDisconnect:
            pass
        except Exception as error:
            refusal = as_refusal(error)
            if not client.status:
                await refusal.response()(scope, receive, client.send)
        finally:
            self._metrics.requests.labels(route, client.status if client.answered else _CLIENT_LEFT).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - began)

    async def _answer(self, scope: Scope, route: str, client: "_Client") -> None:
        headers = dict(scope["headers"])
        if self._key and route not in _OPEN:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), self._key):
                message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`"
                raise Refusal(401, "invalid_api_key", message, headers={"WWW-Authenticate": "Bearer"})
        if route not in _COMPUTING or scope["method"] != "POST":
            await self._app(scope, client.receive, client.send)
            return
        most = self._settings.max_body
        _check_size(int(headers.get(b"content-length", 0)), most)
        if self._taken >= self._places:
            message = f"the server is busy with {self._places:,} requests; try again shortly"
            raise Refusal(429, "queue_full", message, headers={"Retry-After": "1"})
        self._taken += 1
        try:
            await client.read_body(most)
            await self._app(scope, client.receive, client.send)
        finally:
            self._taken -= 1
            self._memory.release_soon()


class _Client:
    """One request's connection, with a bound on the sum of all waits: a trickle gains nothing."""

    def __init__(self, receive: Receive, send: Send, patience: float) -> None:
        self._receive, self._send, self._patience = receive, send, patience
        self._body: bytes | None = None
        self.status, self.answered = 0, False

    async def read_body(self, most: int) -> None:
        body, more = bytearray(), True
        while more:
            try:
                message = await self._wait(self._receive())
            except TimeoutError:
                cause = "the body was too slow to arrive (--client-timeout); send it at once"
                raise Refusal(408, "timeout", cause, headers={"Connection": "close"}) from None
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            body += message.get("body", b"")
            _check_size(len(body), most)  # a chunked body states no length
            more = message.get("more_body", False)
        self._body = bytes(body)

    async def receive(self) -> Message:
        if self._body is None:
            return await self._receive()
        body, self._body = self._body, None
        return {"type": "http.request", "body": body}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
        # In slices: a whole answer would be buffered outside the queue, for as long as nobody read it.
        body, start = message.get("body", b""), 0
        while len(body) - start > _BYTES_AT_ONCE:
            await self._write({**message, "body": body[start : start + _BYTES_AT_ONCE], "more_body": True})
            start += _BYTES_AT_ONCE
        await self._write({**message, "body": body[start:]} if start else message)
        self.answered = message["type"] != "http.response.start" and not message.get("more_body")

    async def _write(self, message: Message) -> None:
        try:
            await self._wait(self._send(message))
        except TimeoutError:
            raise ClientDisconnect from None

    async def _wait(self, step: Awaitable[_Result]) -> _Result:
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._patience):
                return await step
        finally:
            self._patience -= time.monotonic() - began


def _route(scope: Scope) -> str:
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    if path in _ROUTES:
        return path
    return next((route for route in ("/static", "/v1/models") if path.startswith(f"{route}/")), "other")


def _check_size(size: int, most: int) -> None:
    if size > most:
        message = f"the body is over this server's limit of {most:,} bytes (--max-body). Send less at a time"
        raise Refusal(413, "limit_exceeded", message)
