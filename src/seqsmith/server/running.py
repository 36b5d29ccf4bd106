"""Runs the app on uvicorn, as a process of its own."""

import asyncio
import ipaddress
import math
import socket
import warnings
from contextlib import suppress

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from seqsmith.errors import SettingError, warn
from seqsmith.interrupts import Interrupts
from seqsmith.server.refusals import Refusal
from seqsmith.settings.serving import KEY_VARIABLE, ListeningSettings
from seqsmith.terminal import tell

# Above the 60 s for which load balancers keep an idle connection, so that none sends into a closing one.
_KEEP_ALIVE_SECONDS = 75


def run(app: FastAPI, settings: ListeningSettings) -> None:
    """Returns after SIGTERM or Ctrl-C, once the requests in progress have been answered."""
    warnings.filterwarnings("ignore", module=r"PIL\.")  # about clients' images, which must not fill the log
    config = uvicorn.Config(
        _cut_politely(app),
        ws="none",
        lifespan="on",
        log_level="info" if settings.access_log else "error",
        access_log=settings.access_log,
        server_header=False,
        proxy_headers=settings.access_log,  # only the log shows a client's address
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=math.ceil(settings.drain),
    )
    server = uvicorn.Server(config)
    # Uvicorn raises the signal again once it has drained; held back, that ends with status 0.
    with _listen(settings) as listener, Interrupts(lambda _: setattr(server, "should_exit", True)):
        host, port = listener.getsockname()[:2]
        if not app.state.keyed and not ipaddress.ip_address(host).is_loopback:
            warn(f"listening on {host} with no API key: anyone can use the models. Set {KEY_VARIABLE}")
        names = ", ".join(f"{served.name} ({served.task})" for served in app.state.catalogue.all())
        tell(f"serving {names} at http://{f'[{host}]' if ':' in host else host}:{port}")
        server.run([listener])


def _cut_politely(app: ASGIApp) -> ASGIApp:
    """Uvicorn cancels the requests that outlast the drain, and would log a traceback for each."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except asyncio.CancelledError:
            if scope["type"] == "http":
                with suppress(RuntimeError, TimeoutError):  # the answer had begun
                    refusal = Refusal(503, "shutting_down", "the server is stopping; send the request again")
                    await asyncio.wait_for(refusal.response()(scope, receive, send), 0.1)

    return call


def _listen(settings: ListeningSettings) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SettingError(
            f"cannot listen on {settings.host}, port {settings.port}: {cause}. Give another --host or --port"
        ) from error
    # Connections inherit it. Without it, an answer's body would wait for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
