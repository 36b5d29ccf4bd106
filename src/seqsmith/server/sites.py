"""Keeps other sites' pages from using the server through a visitor's browser."""

import ipaddress
import re
from collections.abc import Sequence
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.types import Scope

from seqsmith.errors import SettingError
from seqsmith.server.refusals import Refusal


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
        with suppress(ValueError):
            ipaddress.ip_address(name.strip("[]"))
            return True  # only a name can be rebound
        local = name.endswith(".localhost") or name in (scope.get("server") or ())
        return local or not self._hosts.isdisjoint(("*", name))


def _name(host: str) -> str:
    return re.sub(r":\d+$", "", host.lower())
