"""Runs the app on uvicorn, as a process of its own."""

import gc
import ipaddress
import math
import socket
import warnings

import uvicorn
from fastapi import FastAPI

from seqsmith.errors import SettingError, warn
from seqsmith.interrupts import Interrupts
from seqsmith.settings.serving import KEY_VARIABLE, ListeningSettings
from seqsmith.terminal import tell

# Above the 60 s for which load balancers keep an idle connection, so that none sends into a closing one.
_KEEP_ALIVE_SECONDS = 75


def run(app: FastAPI, settings: ListeningSettings) -> None:
    """Returns after SIGTERM or Ctrl-C, once the requests in progress have been answered."""
    warnings.filterwarnings("ignore", module=r"PIL\.")  # about clients' images, which must not fill the log
    config = uvicorn.Config(
        app,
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
        if exposure := exposure_warning(host, app.state.keyed):
            warn(exposure)
        names = ", ".join(f"{served.name} ({served.task})" for served in app.state.catalogue.all())
        tell(f"serving {names} at http://{f'[{host}]' if ':' in host else host}:{port}")
        gc.freeze()  # what is loaded now stays, so no collection need walk it
        server.run([listener])


def exposure_warning(address: str, keyed: bool) -> str | None:
    if keyed or ipaddress.ip_address(address).is_loopback:
        return None
    return f"listening on {address} with no API key: all who reach it can use the models. Set {KEY_VARIABLE}"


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
