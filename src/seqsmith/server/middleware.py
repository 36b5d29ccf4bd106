"""What every request passes: its site and key, the queue and its limits; and the metrics."""

import asyncio
import hmac
import ipaddress
import re
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from seqsmith.errors import SettingError
from seqsmith.server.errors import Refusal, as_refusal
from seqsmith.server.settings import ServingSettings
from seqsmith.server.workers import Releaser

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

_Result = TypeVar("_Result")

_OPEN = ("/", "/static", "/healthz", "/openapi.json")
_COMPUTING = ("/v1/completions", "/v1/embeddings", "/v1/predict", "/v1/score")
_ROUTES = frozenset((*_OPEN, *_COMPUTING, "/v1/models", "/metrics"))
EVENTS = "text/event-stream"
_CLIENT_LEFT = 499  # nginx's number for it
_BYTES_AT_ONCE = 1 << 16


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter(
            "seqsmith_requests",
            "Requests; status 499 means the client left.",
            ["route", "status"],
            registry=own,
        )
        self.seconds = Histogram(
            "seqsmith_request_seconds", "Time to the last byte.", ["route"], registry=own, buckets=_BUCKETS
        )
        self.in_progress = Gauge("seqsmith_requests_in_progress", "Requests that hold a place.", registry=own)
        self.places = Gauge("seqsmith_places", "Workers plus queue.", registry=own)
        self.symbols = Counter(
            "seqsmith_generated_symbols", "Symbols in completions.", ["model"], registry=own
        )
        self.inputs = Counter(
            "seqsmith_inputs", "Inputs predicted, scored or embedded.", ["model"], registry=own
        )
        self.reloads = Counter(
            "seqsmith_reloads", "Replaced files, loaded or refused.", ["model", "outcome"], registry=own
        )


class Sites:
    def __init__(self, hosts: Sequence[str], origins: Sequence[str], keyed: bool) -> None:
        # A page that has its own name lead here (DNS rebinding) still lacks the key.
        self._hosts = {"*"} if keyed else {"localhost", *map(_name, hosts)}
        self.origins = [origin.lower().removesuffix("/") for origin in origins]
        for origin in self.origins:
            if not re.fullmatch(r"\*|[-+.a-z]+://[^/*\s]+", origin):
                raise SettingError(f"--allow-origin must be as https://example.com, or *, not {origin!r}")

    def check(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "localhost").lower(), headers.get("origin")
        if not self._is_own(_name(host), scope):
            message = f"this server is not called {host!r:.80}; start it with --allow-host, or with a key"
            raise Refusal(403, "foreign_host", message)
        if not (
            origin is None
            or origin.partition("://")[2] == host
            or headers.get("sec-fetch-site") == "same-origin"  # a proxy may have changed the host
            or not {"*", origin}.isdisjoint(self.origins)
        ):
            message = f"pages of {origin!r:.80} may not use this server; start it with --allow-origin"
            raise Refusal(403, "foreign_origin", message)

    def _is_own(self, name: str, scope: Scope) -> bool:
        local = name.endswith(".localhost") or name in (scope.get("server") or ())
        if local or not self._hosts.isdisjoint(("*", name)):
            return True
        with suppress(ValueError):
            ipaddress.ip_address(name.strip("[]"))
            return True  # only a name can be rebound
        return False


def _name(host: str) -> str:
    return re.sub(r":\d+$", "", host.lower())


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
