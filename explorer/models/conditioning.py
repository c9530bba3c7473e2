"""Conditionings: the map from a prompt to the tensor that a network receives."""

from typing import Any

from torch import Tensor

from explorer.errors import InputError
from explorer.models.prompts import LabelTable, encode_prompt, list_labels


class Conditioning:
    """The base class, and the conditioning of a model that accepts no prompt."""

    label_table: LabelTable = ()
    accepts_text = False  # Whether a prompt is free text, rather than a list of labels.

    def encode_prompt(self, prompt: Any) -> Tensor:
        """Return the condition for one sample. The empty prompt () gives the null condition."""
        raise InputError("no_words")

    def encode_negative_prompt(self, prompt: Any) -> Tensor:
        """Return the condition that replaces the null condition in guidance."""
        return self.encode_prompt(prompt)

    def tokenize(self, text: str) -> list[str]:
        """Return the tokens of free text, including the start and end tokens."""
        raise InputError("no_words")


class LabelConditioning(Conditioning):
    """A multi-hot vector over a fixed table of labels. The null condition is zero."""

    def __init__(self, label_table: LabelTable) -> None:
        self.label_table = label_table

    def encode_prompt(self, prompt: Any) -> Tensor:
        return encode_prompt(self.label_table, prompt)

    def encode_negative_prompt(self, prompt: Any) -> Tensor:
        """As `encode_prompt`, but several labels of one group are allowed."""
        ungrouped = tuple((label, (label,)) for label in list_labels(self.label_table))
        return encode_prompt(ungrouped, prompt)
