"""The example images and the clients' uploads. Uploads stay in memory, and only while in use."""

import secrets
import threading
import time
from collections.abc import Callable
from functools import cache

from cachetools import TTLCache
from torch import Tensor

from explorer.errors import InputError
from explorer.images import EXAMPLES, WORKING_SIZE, example_file, read_pixels

MAX_STORE_BYTES = 128_000_000  # Over 600 images. A page uploads its image again after eviction.
ENTRY_OVERHEAD_BYTES = 1000
UPLOAD_TTL_SECONDS = 180


@cache
def _load_example(name: str) -> Tensor:
    return read_pixels(example_file(name), WORKING_SIZE)


class ImageStore:
    """Uploads by unguessable name. Each use renews the TTL; the least recently used is evicted."""

    def __init__(
        self, max_bytes: int = MAX_STORE_BYTES, timer: Callable[[], float] = time.time
    ) -> None:
        self._uploads = TTLCache[str, Tensor](
            max_bytes,
            UPLOAD_TTL_SECONDS,
            timer,
            lambda pixels: pixels.nbytes + ENTRY_OVERHEAD_BYTES,
        )
        self._lock = threading.Lock()

    def __len__(self) -> int:
        with self._lock:
            return len(self._uploads)

    def add_image(self, pixels: Tensor, prefix: str = "") -> str:
        name = prefix + secrets.token_hex(16)
        with self._lock:
            self._uploads[name] = pixels
        return name

    def find_upload(self, name: str) -> Tensor | None:
        with self._lock:
            if (pixels := self._uploads.get(name)) is not None:
                self._uploads[name] = pixels  # Renews its TTL.
            return pixels

    def get_image(self, name: str) -> Tensor:
        """Return an example or an upload as (3, H, W) uint8."""
        pixels = _load_example(name) if name in EXAMPLES else self.find_upload(name)
        if pixels is None:
            raise InputError("picture_gone")
        return pixels

    def expire_uploads(self, before: float | None = None) -> None:
        """Free the uploads whose TTL ends before the time `before`, which defaults to now."""
        with self._lock:
            self._uploads.expire(before)
