"""Every way of saying no, in OpenAI's shape of an error."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from seqsmith.errors import DataError, SeqsmithError, SettingError

_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error", 503: "server_error"}


class Refusal(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param, self.headers = status, code, param, headers

    def to_json(self) -> bytes:
        kind = _TYPES.get(self.status, "invalid_request_error")
        error = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return json.dumps({"error": error}).encode()

    def response(self) -> Response:
        return Response(self.to_json(), self.status, self.headers, "application/json")


def as_refusal(error: Exception) -> Refusal:
    """An error that is not the client's doing is logged, and the client learns nothing of it."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RequestValidationError):
        return _malformed(error.errors(), error.body)
    if isinstance(error, HTTPException):
        code = {404: "not_found", 405: "method_not_allowed"}.get(error.status_code, "malformed_request")
        message = f"{error.detail}; /openapi.json describes the routes"
        return Refusal(error.status_code, code, message, headers=error.headers)
    if isinstance(error, SettingError | DataError):
        code = "invalid_setting" if isinstance(error, SettingError) else "invalid_input"
        return Refusal(400, code, str(error), "max_tokens" if error.setting == "length" else error.setting)
    foreseen = isinstance(error, SeqsmithError)
    logging.getLogger("seqsmith.server").error(
        "a request failed: %r", error, exc_info=None if foreseen else error
    )
    return Refusal(500, "internal_error", "the server failed to answer; its log has the cause")


def _malformed(errors: Sequence[Any], body: object) -> Refusal:
    # Each member of a union complains, and the one that got furthest is the one that was meant.
    unknown = (each for each in errors if each["type"] == "extra_forbidden")  # it explains a missing field
    first = next(unknown, errors[0])["loc"][:2]
    error = max((each for each in errors if each["loc"][:2] == first), key=lambda each: len(each["loc"]))
    path = [part for part in error["loc"][1:] if isinstance(part, int) or _is_field(part)]
    if error["type"] == "json_invalid":
        return Refusal(400, "malformed_request", f"the body is not valid JSON: {error['ctx']['error']}")
    if not isinstance(body, dict) or not path:
        message = "the body must be a JSON object, sent with Content-Type: application/json"
        return Refusal(400, "malformed_request", message)
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part:.80}" for part in path)[1:]
    cause = "there is no such field" if error["type"] == "extra_forbidden" else error["msg"]
    return Refusal(400, "malformed_request", f"{place}: {cause}", f"{path[0]:.80}")


def _is_field(part: str) -> bool:
    """Pydantic puts the names of a union's members among those of fields."""
    return "[" not in part and part not in ("constrained-str", "bool", "Input", "Answered")
