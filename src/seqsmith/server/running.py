"""Runs the app on uvicorn, as a process of its own."""

import asyncio
import ipaddress
import math
import socket
import sys
import warnings
from contextlib import suppress

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from seqsmith.errors import SettingError
from seqsmith.server.settings import KEY_VARIABLE, ListeningSettings
from seqsmith.server.workers import share_arenas
from seqsmith.terminal import tell
from seqsmith.training.job import Interrupts

_HEADER_BYTES = 64 << 10


def run(app: FastAPI, settings: ListeningSettings) -> None:
    """Returns after SIGTERM or Ctrl-C, once the requests in progress have been answered."""
    warnings.filterwarnings("ignore", module=r"PIL\.")  # about clients' images, which must not fill the log
    sys.setswitchinterval(0.0005)  # a short request needs the GIL many times, and would wait 5 ms for each
    share_arenas()
    config = uvicorn.Config(
        _quietly(app),
        http=_Connection,
        ws="none",
        lifespan="on",
        log_level="info" if settings.access_log else "error",
        access_log=settings.access_log,
        server_header=False,
        proxy_headers=settings.access_log,  # only the log shows a client's address
        timeout_keep_alive=math.ceil(settings.idle_timeout),
        timeout_graceful_shutdown=math.ceil(settings.drain),
    )
    server = uvicorn.Server(config)
    # Uvicorn raises the signal again once it has drained; held back, that ends with status 0.
    with (
        _listen(settings, app.state.keyed) as listener,
        Interrupts(lambda _: setattr(server, "should_exit", True)),
    ):
        host, port = listener.getsockname()[:2]
        names = ", ".join(f"{served.name} ({served.task})" for served in app.state.registry.all())
        tell(f"serving {names} at http://{f'[{host}]' if ':' in host else host}:{port}")
        server.run([listener])


class _Connection(HttpToolsProtocol):
    """Uvicorn's fast protocol bounds neither the size of headers nor their time.

    Its keep-alive timer starts only after an answer, and any byte stops it.
    """

    _held = 0  # bytes since the parser last passed any on: of headers, or of trailers

    def data_received(self, data: bytes) -> None:
        self._held += len(data)
        super().data_received(data)
        if self._held > _HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The headers are too large.")

    def on_body(self, body: bytes) -> None:
        self._held = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._held = 0
        super().on_message_complete()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_request()

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._await_request()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _await_request(self) -> None:
        self._timer = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.abort()


def _quietly(app: ASGIApp) -> ASGIApp:
    """Uvicorn cancels the requests that outlast the drain, and would log a traceback for each."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(asyncio.CancelledError):
            await app(scope, receive, send)

    return call


def _listen(settings: ListeningSettings, keyed: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
        if not (keyed or settings.keyless or ipaddress.ip_address(address[0]).is_loopback):
            raise SettingError(
                f"on {settings.host}, anyone on the network could use the models. Set {KEY_VARIABLE}, "
                "or add --keyless if something else keeps strangers out"
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SettingError(
            f"cannot listen on {settings.host}, port {settings.port}: {cause}. Give another --host or --port"
        ) from error
    # Connections inherit it. Without it, an answer's body would wait for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
