"""The HTTP API and the playground. See docs/deploying.md."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqsmith.server.app import create_app

__all__ = ["create_app"]


def __getattr__(name: str) -> Any:
    """Every command reads the server's settings, and only `serve` should wait for FastAPI to load."""
    if name not in __all__:
        raise AttributeError(name)
    from seqsmith.server import app

    return getattr(app, name)
