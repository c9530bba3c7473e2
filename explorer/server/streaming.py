"""Cancellation of work whose client has disconnected or has stopped reading."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator, Mapping

import anyio
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

SEND_TIMEOUT_SECONDS = 20.0  # For one slice, so any link above 50 kbit/s keeps up.
SLICE_BYTES = 128_000


async def wait_for_disconnect(receive: Receive) -> None:
    """Return when the client disconnects. The request's body must have been read."""
    while (await receive())["type"] != "http.disconnect":
        pass


@contextlib.contextmanager
def cancel_on_disconnect(receive: Receive) -> Iterator[None]:
    """Cancel the block and raise ClientDisconnect if the client disconnects before it ends."""
    with anyio.CancelScope() as scope:
        watcher = asyncio.create_task(wait_for_disconnect(receive))
        watcher.add_done_callback(lambda _: scope.cancel())
        try:
            yield
        finally:
            watcher.cancel()
    if scope.cancelled_caught:
        raise ClientDisconnect


class StreamResponse(Response):
    """A stream of bytes that is closed when its client disconnects or stops reading."""

    def __init__(self, chunks: AsyncGenerator[bytes], headers: Mapping[str, str]) -> None:
        self._chunks, self.media_type = chunks, "application/octet-stream"
        self.init_headers({"X-Accel-Buffering": "no", **headers})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with contextlib.suppress(TimeoutError), cancel_on_disconnect(receive):
            await self._send_chunks(send)

    async def _send_chunks(self, send: Send) -> None:
        async with contextlib.aclosing(self._chunks):
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            async for chunk in self._chunks:
                for start in range(0, len(chunk), SLICE_BYTES):
                    body = chunk[start : start + SLICE_BYTES]
                    async with asyncio.timeout(SEND_TIMEOUT_SECONDS):
                        await send({"type": "http.response.body", "body": body, "more_body": True})
        await send({"type": "http.response.body"})
