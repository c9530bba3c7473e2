"""Maps out-of-memory and disk-full exceptions to errors that a client can read."""

import contextlib
import errno
from collections.abc import Iterator

from explorer.errors import InputError
from explorer.models.inference.devices import is_out_of_memory


def map_resource_error(error: Exception) -> InputError | None:
    """Return the InputError that names the exhausted resource, or None for any other `error`."""
    if is_out_of_memory(error):
        return InputError("out_of_memory")
    is_disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return InputError("temp_full") if is_disk_full else None


@contextlib.contextmanager
def translate_resource_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if input_error := map_resource_error(error):
            raise input_error from error
        raise
