"""Checks that precede every handler: the language, the login, size limits, and URLs as files."""

import json
import re
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from explorer.errors import AuthenticationError, InputError, TooLargeError, UnavailableError
from explorer.images import MAX_FILE_BYTES
from explorer.server.resource_errors import translate_resource_errors
from explorer.texts import LANGUAGES, use_language

UPLOAD_PATH_PATTERN = re.compile(r"/(explorer/(pictures|animations/\w+/\d+)|gradio_api/upload)$")
APP_FILES = re.compile(r"/explorer/(assets/|plotly$)")
MULTIPART_OVERHEAD_BYTES = 10_000
MAX_SETTINGS_BYTES = 100_000
STATUS_CODES = {AuthenticationError: 401, TooLargeError: 413, UnavailableError: 503}


def _get_status_code(error: InputError) -> int:
    return 507 if error.key == "temp_full" else STATUS_CODES.get(type(error), 400)


def _is_url(value: Any) -> bool:
    return isinstance(value, str) and value.lstrip().lower().startswith(
        ("http:", "https:", "data:")
    )


def _contains_url(value: Any) -> bool:
    """Gradio downloads a file input whose path is a URL, and has no option to prevent it."""
    if isinstance(value, dict):
        return _is_url(value.get("path")) or any(map(_contains_url, value.values()))
    return isinstance(value, list) and any(map(_contains_url, value))


class RequestMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if scope["path"].startswith("/explorer/"):
            # The proxy has removed the prefix, which a Mount would otherwise expect.
            scope["root_path"] = ""
        request = Request(scope, receive)
        language = request.query_params.get("language", "")
        with use_language(language if language in LANGUAGES else LANGUAGES[0]):
            try:
                with translate_resource_errors():
                    await self.app(scope, await _validate_request(request), send)
            except InputError as error:
                response = JSONResponse({"error": str(error)}, _get_status_code(error))
                await response(scope, receive, send)
            except ClientDisconnect:
                pass  # No client will read a response.
        return None


async def _validate_request(request: Request) -> Receive:
    path = request.scope["path"]
    if _is_url(path.partition("=")[2]) or "/file/http" in path.lower():
        raise InputError("no_urls")
    is_app_route = "/explorer/" in path  # Gradio guards its own routes.
    if (
        is_app_route
        and not APP_FILES.match(path)
        and not await request.app.is_authenticated(request)
    ):
        raise InputError("signed_out")
    if request.method != "POST":  # A body would go unchecked.
        return (
            _limit_body_size(request, 0, InputError("request_too_large"))
            if is_app_route
            else request.receive
        )
    if UPLOAD_PATH_PATTERN.search(path):
        limit_error = InputError("file_too_large", limit=MAX_FILE_BYTES // 10**6)
        return _limit_body_size(request, MAX_FILE_BYTES + MULTIPART_OVERHEAD_BYTES, limit_error)
    receive = _limit_body_size(request, MAX_SETTINGS_BYTES, InputError("request_too_large"))
    if (
        path.endswith("/login") and not is_app_route and "/gradio_api/" not in path
    ):  # A form, not JSON.
        return receive
    body = await Request(request.scope, receive).body()
    try:
        contains_url = _contains_url(json.loads(body or "{}"))
    except (ValueError, RecursionError) as error:
        raise InputError("settings") from error
    if contains_url:
        raise InputError("no_urls")
    pending_messages = [{"type": "http.request", "body": body}]

    async def replay_body() -> Message:
        return pending_messages.pop() if pending_messages else await receive()

    return replay_body


def _limit_body_size(request: Request, limit: int, limit_error: InputError) -> Receive:
    """Raise `limit_error` if Content-Length exceeds `limit`, or once the received bytes do."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise limit_error

    async def receive_message() -> Message:
        nonlocal limit
        message = await request.receive()
        limit -= len(message.get("body", b""))
        if limit < 0:
            raise limit_error
        return message

    return receive_message
