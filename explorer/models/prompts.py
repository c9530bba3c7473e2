"""A model's labels, and the encoding of a prompt as a multi-hot vector."""

import unicodedata
from collections.abc import Iterable

import torch
from torch import Tensor

from explorer.errors import InputError, validate_choice

LabelTable = tuple[tuple[str, tuple[str, ...]], ...]  # Each group's name, and its labels.


def list_labels(table: LabelTable) -> list[str]:
    return [label for _, labels in table for label in labels]


def normalize_word(label: object) -> object:
    """A string in Unicode NFC, or an integer label as its digits. Other values are unchanged."""
    if getattr(label, "ndim", None) == 0:
        label = label.item()  # type: ignore[attr-defined]
    if isinstance(label, int) and not isinstance(label, bool):
        return str(label)
    return unicodedata.normalize("NFC", label) if isinstance(label, str) else label


def encode_prompt(table: LabelTable, prompt: Iterable[str]) -> Tensor:
    """Return the multi-hot vector of `prompt`, which may have at most one label of each group."""
    known_labels = list_labels(table)
    normalized = normalize_word(prompt)
    is_single = isinstance(normalized, str) or not isinstance(normalized, Iterable)
    selected = {
        validate_choice("label", normalize_word(label), known_labels)
        for label in ([prompt] if is_single else prompt)
    }
    for group, labels in table:
        if len(conflicts := [label for label in labels if label in selected]) > 1:
            value, choices = ", ".join(conflicts), ", ".join(labels)
            raise InputError("one_label_per_group", group=group, value=value, choices=choices)
    return torch.tensor(
        [label in selected for label in known_labels], dtype=torch.float32, device="cpu"
    )
