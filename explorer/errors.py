"""The errors for input that the user can correct, and the checks that raise them."""

import math
import reprlib
from collections.abc import Collection
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from explorer.texts import format_text

MAX_QUOTE_LENGTH = 40
MAX_QUOTED_ELEMENTS = 6


class InputError(ValueError):
    """Invalid input. The message names the cause and the remedy.

    `key` selects the message and `values` fill it, so that it can be formatted in any language.
    As `OSError` does for an errno, the constructor returns the subclass that lists the key.
    """

    _subclass_by_key: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls, keys: str = "") -> None:
        cls._subclass_by_key.update(dict.fromkeys(keys.split(), cls))

    def __new__(cls, key: str, /, **values: object) -> Self:
        subclass = cls._subclass_by_key.get(key, ArgumentError) if cls is InputError else cls
        return super().__new__(subclass, key)

    def __init__(self, key: str, /, **values: object) -> None:
        super().__init__(key)
        self.key, self.values = key, values

    def __str__(self) -> str:
        return format_text(f"error.{self.key}", **self.values)


class ArgumentError(InputError):
    """An argument has an invalid type or value. This is the class of every unlisted key."""


class ShapeError(
    ArgumentError,
    keys="""shape not_a_batch not_a_shape not_images noise_shape mask shapes_differ image_shape
    set_shapes times_for_each prompt_count guidance_count""",
):
    """A tensor does not have the expected shape."""


class PromptError(
    ArgumentError, keys="no_words no_prompts one_label_per_group prompt_too_long prompt_not_text"
):
    """The model does not accept the prompt."""


class UnsupportedError(
    InputError,
    keys="""unsupported unsupported_pipeline sample_size out_channels zero_terminal_snr ode_only
    no_likelihood no_learned_variance latent_has_no_bound latent_likelihood no_image_space
    cannot_invert device no_faces_extra no_text_extra""",
):
    """The model, the pipeline or the installation lacks what the operation requires."""


class NetworkError(
    InputError,
    keys="""network_failed network_output network_batch_size network_not_finite rule_output
    model_file_failed diverged""",
):
    """The user's network, step rule or model file failed, or returned an invalid result."""


class FileError(
    InputError,
    keys="""empty_file not_an_image damaged_image cannot_read cannot_write cannot_save disk_full
    link_loop folder_taken folder_in_use folder_holds_model output_file_exists temp_full
    site_directory_taken site_directory_in_use""",
):
    """A file or a directory cannot be read or written."""


class NotFoundError(
    FileError, keys="no_file no_folder no_images no_model no_model_file no_repository picture_gone"
):
    """A file, a directory or a model does not exist."""


class CheckpointError(
    FileError,
    keys="""foreign_checkpoint newer_checkpoint damaged_checkpoint unknown_denoiser
    weights_mismatch not_a_pipeline""",
):
    """A checkpoint is damaged or has an unknown format."""


class DownloadError(
    InputError,
    keys="offline hub_refused hub_silent hub_intercepted download_failed gated_repository",
):
    """A download failed."""


class TooLargeError(
    InputError, keys="file_too_large request_too_large too_many_pixels batch_too_large"
):
    """The input exceeds a documented size limit."""


class AuthenticationError(InputError, keys="signed_out"):
    """The request needs a login."""


class UnavailableError(
    InputError, keys="busy too_many_jobs stopping out_of_memory training_out_of_memory"
):
    """The request is valid, but the memory or the queue capacity for it is not available now."""


def _quote_value(value: object) -> str:
    return format_text("error.nothing") if value is None else repr(value)[:MAX_QUOTE_LENGTH]


def describe_type(value: Any) -> str:
    """Return the type name of `value` for a message, or the dtype and shape of an array."""
    if hasattr(value, "dtype") and isinstance(getattr(value, "shape", None), tuple):
        return f"{str(value.dtype).removeprefix('torch.')} {tuple(value.shape)}"
    return type(value).__name__


def describe_value(value: Any) -> str:
    """Return a short repr of `value` for a message, or the dtype and shape of a large array."""
    if hasattr(value, "tolist") and isinstance(getattr(value, "shape", None), tuple):
        is_small = 0 < math.prod(value.shape) <= MAX_QUOTED_ELEMENTS
        return reprlib.repr(value.tolist()) if is_small else describe_type(value)
    return reprlib.Repr(maxlevel=2, maxlist=MAX_QUOTED_ELEMENTS).repr(value)


def _is_in_range(value: Any, low: float, high: float) -> bool:
    numeric = isinstance(value, Real) and not isinstance(value, bool)
    return numeric and low <= value <= high


def validate_number(name: str, value: Any, low: float, high: float) -> float:
    if not _is_in_range(value, low, high):
        raise InputError("number", name=name, low=low, high=high, value=_quote_value(value))
    return float(value)


def validate_integer(name: str, value: Any, low: int, high: int) -> int:
    if not _is_in_range(value, low, high) or value != int(value):
        raise InputError("integer", name=name, low=low, high=high, value=_quote_value(value))
    return int(value)


def validate_boolean(name: str, value: Any) -> bool:
    if not isinstance(value, Real | np.bool_) or value not in (True, False):
        raise InputError("boolean", name=name, value=_quote_value(value))
    return bool(value)


def validate_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError("choice", name=name, choices=", ".join(choices), value=_quote_value(value))
    return value
