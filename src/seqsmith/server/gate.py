"""What every request passes: its site and key, the queue, the limits on its body and time, the metrics."""

import asyncio
import hmac
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from seqsmith.server.memory import Releaser
from seqsmith.server.metrics import Metrics
from seqsmith.server.refusals import Refusal, as_refusal
from seqsmith.server.sites import Sites
from seqsmith.settings.serving import ServingSettings

_Result = TypeVar("_Result")

_OPEN = ("/", "/static", "/healthz", "/openapi.json")
_COMPUTING = ("/v1/completions", "/v1/embeddings", "/v1/predict", "/v1/score")
_ROUTES = frozenset((*_OPEN, *_COMPUTING, "/v1/models", "/metrics"))
EVENTS = "text/event-stream"
_CLIENT_LEFT = 499  # nginx's number for it
_BYTES_AT_ONCE = 1 << 16


class Gate:
    """ASGI middleware. A request holds its place from when its body has arrived until its answer is sent."""

    def __init__(
        self,
        app: ASGIApp,
        settings: ServingSettings,
        places: int,
        key: str | None,
        sites: Sites,
        metrics: Metrics,
    ) -> None:
        self._app, self._settings, self._places, self._metrics = app, settings, places, metrics
        self._key = key.encode("utf-8", "surrogateescape") if key else None
        self._sites, self._memory = sites, Releaser()
        self._taken = self._arriving = 0  # places; bytes of bodies that are not yet whole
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
        except asyncio.CancelledError:
            refusal = Refusal(503, "shutting_down", "the server is stopping; send the request again")
            with suppress(TimeoutError, ClientDisconnect):
                async with asyncio.timeout(0.1):
                    await client.refuse(scope, refusal)
            raise
        except Exception as error:
            with suppress(ClientDisconnect):
                await client.refuse(scope, as_refusal(error))
        finally:
            self._metrics.requests.labels(route, client.status if client.answered else _CLIENT_LEFT).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - began)

    async def _answer(self, scope: Scope, route: str, client: "_Client") -> None:
        self._sites.check(scope)
        headers = dict(scope["headers"])
        if self._key and route not in _OPEN:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), self._key):
                message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`"
                raise Refusal(401, "invalid_api_key", message, headers={"WWW-Authenticate": "Bearer"})
        if route not in _COMPUTING or scope["method"] != "POST":
            await self._app(scope, client.receive, client.send)
            return
        _check_size(int(headers.get(b"content-length", 0)), self._settings.max_body)
        client.body = await self._read_body(client)
        if self._taken >= self._places:
            raise _busy(f"{self._places:,} requests")
        self._taken += 1
        try:
            await self._app(scope, client.receive, client.send)
        finally:
            self._taken -= 1
            self._memory.release_soon()

    async def _read_body(self, client: "_Client") -> bytes:
        """Unfinished bodies share as much memory as the queue's. One that comes whole needs none of it."""
        body, most = bytearray(), self._settings.max_body
        try:
            while True:
                part, more = await client.read()
                _check_size(len(body) + len(part), most)  # a chunked body states no length
                if not more:
                    return bytes(body + part)
                if self._arriving + len(part) > self._places * most:
                    raise _busy("bodies that are still arriving")
                body += part
                self._arriving += len(part)
        finally:
            self._arriving -= len(body)


class _Client:
    """One request's connection, with a bound on the sum of all waits: a trickle gains nothing."""

    def __init__(self, receive: Receive, send: Send, patience: float) -> None:
        self._receive, self._send, self._patience = receive, send, patience
        self.body: bytes | None = None
        self.status, self.answered, self._is_stream = 0, False, False

    async def read(self) -> tuple[bytes, bool]:
        """A part of the body, and whether there is more."""
        try:
            message = await self._wait(self._receive())
        except TimeoutError:
            cause = "the body was too slow to arrive (--client-timeout); send it at once"
            raise Refusal(408, "timeout", cause, headers={"Connection": "close"}) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        return message.get("body", b""), message.get("more_body", False)

    async def refuse(self, scope: Scope, refusal: Refusal) -> None:
        """Once the status has been sent, an error can only be an event."""
        if not self.status:
            await refusal.response()(scope, self.receive, self.send)
        elif self._is_stream and not self.answered:
            await self.send({"type": "http.response.body", "body": b"data: %b\n\n" % refusal.to_json()})

    async def receive(self) -> Message:
        if self.body is None:
            return await self._receive()
        body, self.body = self.body, None
        return {"type": "http.request", "body": body}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            self._is_stream = dict(message["headers"]).get(b"content-type", b"").startswith(EVENTS.encode())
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


def _busy(cause: str) -> Refusal:
    message = f"the server is busy with {cause}; try again shortly"
    return Refusal(429, "queue_full", message, headers={"Retry-After": "1"})


def _check_size(size: int, most: int) -> None:
    if size > most:
        message = f"the body is over this server's limit of {most:,} bytes (--max-body). Send less at a time"
        raise Refusal(413, "limit_exceeded", message)
