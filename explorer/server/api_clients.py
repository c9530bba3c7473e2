"""Cancels the jobs of an HTTP API client that disconnects. Gradio would run them to the end."""

import asyncio
import contextlib
import re
from collections.abc import Iterator

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from explorer.server.streaming import wait_for_disconnect

# The streams on which clients await results. The session of a plain call is its event id.
RESULT_STREAM_PATTERN = re.compile(r"/gradio_api/(?:queue/data|call/.+/(\w+))$")


class ApiClients:
    def __init__(self) -> None:
        self._sessions: dict[anyio.CancelScope, str] = {}

    @contextlib.contextmanager
    def cancel_on_disconnect(self, session: str) -> Iterator[None]:
        """Cancel the block and raise ClientDisconnect if `session` closes its result stream."""
        with anyio.CancelScope() as scope:
            self._sessions[scope] = session
            try:
                yield
            finally:
                del self._sessions[scope]
        if scope.cancelled_caught:
            raise ClientDisconnect

    def create_middleware(self, app: ASGIApp) -> ASGIApp:
        async def watch_connection(scope: Scope, receive: Receive, send: Send) -> None:
            match = scope.get("method") == "GET" and RESULT_STREAM_PATTERN.search(scope["path"])
            if not match:
                return await app(scope, receive, send)
            session = match[1] or Request(scope).query_params.get("session_hash", "")
            is_complete = False

            async def send_and_record(message: Message) -> None:
                nonlocal is_complete
                is_last = "body" in message and not message.get("more_body")
                is_complete = is_last and not watcher.done()
                await send(message)

            def cancel_jobs(_: object) -> None:
                for cancel_scope, owner in self._sessions.items():
                    if owner == session and not is_complete:
                        cancel_scope.cancel()

            watcher = asyncio.create_task(wait_for_disconnect(receive))
            watcher.add_done_callback(cancel_jobs)
            try:
                return await app(scope, receive, send_and_record)
            finally:
                watcher.cancel()

        return watch_connection
