"""Decodes uploads and encodes animations off the worker, with bounded concurrency and memory."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

from PIL import Image
from torch import Tensor

from explorer.errors import InputError
from explorer.images import Source, count_decoded_pixels, encode_animation, read_pixels

LARGE_IMAGE_PIXELS = 16_000_000
MAX_PENDING_UPLOADS, MAX_PENDING_EXPORTS = 400, 16
# glibc returns a freed block above 32 MB to the system, but retains Pillow's default of 16 MB.
BLOCK_BYTES = 2**26


class BoundedExecutor:
    """A thread pool that raises InputError beyond `capacity` pending tasks."""

    def __init__(self, thread_count: int, capacity: int) -> None:
        self._executor, self._free_slots = ThreadPoolExecutor(thread_count), capacity

    async def run_task[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        if not self._free_slots:
            raise InputError("busy")
        self._free_slots -= 1
        try:
            return await asyncio.wrap_future(self._executor.submit(function, *arguments))
        finally:
            self._free_slots += 1

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


class Decoder:
    """Large uploads and exports take up to a gigabyte and seconds, so each has its own pool."""

    def __init__(self) -> None:
        Image.core.set_block_size(BLOCK_BYTES)  # type: ignore[attr-defined]
        self._small_uploads, self._large_uploads, self._exports = (
            BoundedExecutor(2, MAX_PENDING_UPLOADS),
            BoundedExecutor(1, MAX_PENDING_UPLOADS),
            BoundedExecutor(1, MAX_PENDING_EXPORTS),
        )

    async def decode_pixels(self, source: Source, size: int) -> Tensor:
        pixel_count = await self._small_uploads.run_task(count_decoded_pixels, source, size)
        executor = self._large_uploads if pixel_count > LARGE_IMAGE_PIXELS else self._small_uploads
        return await executor.run_task(read_pixels, source, size)

    async def encode_animation(self, frames: BinaryIO, count: int, kind: str) -> bytes:
        return await self._exports.run_task(encode_animation, frames, count, kind)

    def close(self) -> None:
        for executor in (self._small_uploads, self._large_uploads, self._exports):
            executor.close()
