"""The HTTP API and the playground. See docs/serving.md."""

from seqsmith.server.app import create_app

__all__ = ["create_app"]
