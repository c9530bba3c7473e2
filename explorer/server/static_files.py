"""Serves the page and its files from memory, compressed once, and lets browsers cache them.

Gradio would render the page for each client and send it uncompressed, compress each script for
each client, and send no Cache-Control header.
"""

import asyncio
import math
import re
from collections.abc import Hashable
from dataclasses import dataclass

from cachetools import TLRUCache
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from zlib_ng import gzip_ng as gzip
from zlib_ng.zlib_ng import crc32

MAX_FILES = 400
# path: (Cache-Control header, TTL of the server's copy in seconds)
POLICIES = {
    re.compile(r"/assets/[\w.-]+"): ("max-age=31536000, immutable", math.inf),  # Named by content.
    re.compile(r"/static(/\w[\w.-]*)+|/theme\.css"): ("max-age=86400", math.inf),
    # Browsers must revalidate these, or after an upgrade old scripts would read new scenes.
    re.compile(r"/|/explorer/(plotly|page-data)"): ("private, no-cache", math.inf),
    re.compile(r"/explorer/assets(/\w[\w.-]*)+"): ("no-cache", 5),  # So that an edit shows.
}
HOST_HEADERS = ("host", "x-forwarded-host", "x-forwarded-proto", "x-gradio-server")
COMPRESSIBLE = re.compile("text|script|svg|json")


@dataclass(frozen=True)
class _CachedFile:
    status: int
    content_type: str
    content: bytes
    compressed: bytes
    etag: str

    def build_response(self, request_headers: Headers, cache_control: str) -> Response:
        headers = {"Cache-Control": cache_control, "ETag": self.etag, "Vary": "Accept-Encoding"}
        if self.etag in request_headers.get("If-None-Match", ""):
            return Response(status_code=304, headers=headers)
        if self.compressed and "gzip" in request_headers.get("Accept-Encoding", ""):
            return Response(
                self.compressed, 200, headers | {"Content-Encoding": "gzip"}, self.content_type
            )
        return Response(self.content, 200, headers, self.content_type)


class StaticFileMiddleware:
    """`early_head` goes into the page itself. Gradio's `head` waits for its scripts to start.

    The login page gets `login_head` instead, since the page's data requires a login.
    """

    def __init__(self, app: ASGIApp, early_head: str, login_head: str) -> None:
        self.app, self._early_head, self._login_head = app, early_head.encode(), login_head.encode()
        self._files = TLRUCache[Hashable, tuple[asyncio.Task[_CachedFile], float]](
            MAX_FILES, lambda _, entry, now: now + entry[1]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        policy = next((v for pattern, v in POLICIES.items() if pattern.fullmatch(path)), None)
        if scope.get("method") != "GET" or not policy:
            return await self.app(scope, receive, send)
        request, (cache_control, ttl_seconds) = Request(scope), policy
        key: Hashable = path
        if path == "/":  # The page contains the server's URL, and depends on the login.
            key = (*map(request.headers.get, HOST_HEADERS), await _get_user(request))
        if (entry := self._files.get(key)) is None:
            entry = self._files[key] = (asyncio.create_task(self._fetch_file(scope)), ttl_seconds)
        file = await asyncio.shield(entry[0])
        if file.status != 200:
            self._files.pop(key, None)
            return await self.app(scope, receive, send)
        return await file.build_response(request.headers, cache_control)(scope, receive, send)

    async def _fetch_file(self, scope: Scope) -> _CachedFile:
        """Request the complete file from the app, without the client's conditional headers."""
        forwarded_names = (*HOST_HEADERS, "cookie")
        headers = [(k, v) for k, v in scope["headers"] if k.decode() in forwarded_names]
        messages: list[Message] = []

        async def collect_message(message: Message) -> None:
            messages.append(message)

        try:
            await self.app(
                {**scope, "headers": headers, "query_string": b""}, asyncio.Future, collect_message
            )
        except Exception:  # Each request then goes to the app, and gets its own error.
            return _CachedFile(500, "", b"", b"", "")
        content_type = Headers(raw=messages[0]["headers"]).get("content-type", "")
        content = b"".join(message.get("body", b"") for message in messages)
        if content_type.startswith("text/html"):
            is_authenticated = await scope["app"].is_authenticated(Request(scope))
            head = self._early_head if is_authenticated else self._login_head
            content = content.replace(b"</head>", head + b"</head>", 1)
        compressed = (
            await asyncio.to_thread(gzip.compress, content, 7)
            if COMPRESSIBLE.search(content_type)
            else b""
        )
        return _CachedFile(
            messages[0]["status"],
            content_type,
            content,
            compressed,
            f'W/"{crc32(content):x}-{len(content)}"',
        )


async def _get_user(request: Request) -> str | None:
    return await request.app.get_current_user(request)
