"""Class labels from the directory layout of a data set, from a CSV file, or from a list."""

import csv
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from explorer.errors import InputError, describe_type
from explorer.models.prompts import LabelTable, normalize_word

LABEL_GROUP, PATH_COLUMN = "label", "path"
LABEL_DROPOUT, MAX_CLASS_COUNT = 0.2, 1000
SPLIT_NAME = re.compile(  # Such as train, Testing, val2017, test_set and seg_train.
    r"(seg[_-])?(?P<split>train|test|val|valid|validation|eval|dev|pred)(ing)?"
    r"[ _-]?(set|data|images|\d*)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ClassLabels:
    """One class label for each example, or no labels at all."""

    table: LabelTable = ()
    vectors: Tensor | None = None  # One-hot, (examples, classes).

    @property
    def class_count(self) -> int:
        return 0 if self.vectors is None else self.vectors.shape[1]

    def sample_vectors(self, indices: Tensor, rng: np.random.Generator) -> Tensor | None:
        """Return the vectors of a batch, of which LABEL_DROPOUT are zero, the null condition."""
        if self.vectors is None:
            return None
        is_kept = torch.from_numpy(rng.random((len(indices), 1)) >= LABEL_DROPOUT)
        return self.vectors[indices] * is_kept


NO_LABELS = ClassLabels()


def encode_class_labels(labels: object, example_count: int) -> ClassLabels:
    """Validate and encode `labels`: None, or one string or integer for each example."""
    if labels is None:
        return NO_LABELS
    values = labels.tolist() if isinstance(labels, Tensor | np.ndarray) else labels
    if isinstance(values, str) or not isinstance(values, Sequence):
        raise InputError("label_count", expected=example_count, actual=describe_type(labels))
    if len(values) != example_count:
        raise InputError("label_count", expected=example_count, actual=len(values))
    names = []
    for value in values:
        if not isinstance(name := normalize_word(value), str):
            raise InputError("label_count", expected=example_count, actual=describe_type(value))
        names.append(name)
    classes, indices = np.unique(names, return_inverse=True)
    if len(classes) > MAX_CLASS_COUNT:
        raise InputError("too_many_classes", limit=MAX_CLASS_COUNT, count=len(classes))
    vectors = torch.nn.functional.one_hot(torch.from_numpy(indices)).float()
    return ClassLabels(((LABEL_GROUP, tuple(classes.tolist())),), vectors)


def normalize_path(path: Path) -> str:
    """Return the resolved path in Unicode NFC, under which a labels file is matched to images."""
    return unicodedata.normalize("NFC", os.path.realpath(path))


def read_labels_file(path: Path) -> dict[str, dict[str, str]]:
    """Return {normalised image path: {group: label or ""}} from a CSV file with a header.

    The column "path" is relative to the file's directory, and each other column is a group.
    """
    try:
        text = unicodedata.normalize("NFC", path.read_text("utf-8-sig"))
        header, *rows = [[*map(str.strip, row)] for row in csv.reader(text.splitlines())] or [[]]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError("cannot_read", path=path, cause=error) from error
    if PATH_COLUMN not in header or not all(header) or not 1 < len(header) == len(set(header)):
        raise InputError("labels_file_header", path=path, header=", ".join(header)[:80])
    annotations: dict[str, dict[str, str]] = {}
    group_by_label: dict[str, str] = {}
    for line_number, row in enumerate(rows, 2):
        if not any(row):
            continue
        if len(row) != len(header):
            counts = {"expected": len(header), "count": len(row)}
            raise InputError("labels_file_row", path=path, line=line_number, **counts)
        annotation = dict(zip(header, row, strict=True))
        image_path = normalize_path(path.parent / annotation.pop(PATH_COLUMN))
        if annotations.setdefault(image_path, annotation) != annotation:
            raise InputError("labels_file_duplicate", path=path, line=line_number)
        for group, label in annotation.items():
            if label and (first := group_by_label.setdefault(label, group)) != group:
                raise InputError("label_in_two_groups", label=label, first=first, second=group)
    return annotations


def build_label_table(annotations: Sequence[Mapping[str, str]]) -> LabelTable:
    """Return the sorted labels of each group that has any, from each image's {group: label}."""
    labels_by_group: dict[str, set[str]] = {}
    for annotation in annotations:
        for group, label in annotation.items():
            labels_by_group.setdefault(group, set()).update([label] if label else [])
    return tuple((group, tuple(sorted(x))) for group, x in labels_by_group.items() if x)


def infer_labels(root: Path, paths: Sequence[Path]) -> tuple[dict[Path, str], list[Path]]:
    """Returns the label of each file that has one, and the split directories that were merged.

    A label is the name of a subdirectory of `root`. Two kinds of level hold no labels, and are
    descended into: a single directory around the others, and splits such as train/ and test/.
    """
    groups: dict[Path, list[Path]] = {}
    for path in paths:
        if path.parent != root:
            groups.setdefault(root / path.parts[len(root.parts)], []).append(path)
    splits = {
        directory: match["split"].lower()
        for directory in groups
        if (match := SPLIT_NAME.fullmatch(directory.name))
    }
    training = [directory for directory, split in splits.items() if split == "train"]
    # Beside bus/ and car/, train/ is a class. Beside test/, it is a split.
    if len(splits) == len(groups) or 0 < len(training) < len(splits):
        return _merge_splits(groups, training), list(groups)
    if len(groups) == 1:
        [(directory, members)] = groups.items()
        nested_count = sum(path.parent != directory for path in members)
        if nested_count > len(members) / 2:
            return infer_labels(directory, members)
    # macOS may store "é" or a Korean syllable decomposed, and keyboards produce the composed form.
    names = {directory: unicodedata.normalize("NFC", directory.name) for directory in groups}
    return {path: names[directory] for directory in groups for path in groups[directory]}, []


def _merge_splits(groups: Mapping[Path, list[Path]], training: Sequence[Path]) -> dict[Path, str]:
    """The labels of all splits. Raises if one has a label that the `training` splits lack."""
    by_split = {directory: infer_labels(directory, groups[directory])[0] for directory in groups}
    known = {label for directory in training or groups for label in by_split[directory].values()}
    for directory, labels in by_split.items():
        if unknown := set(labels.values()) - known:
            raise InputError(
                "split_labels_differ", split=directory, label=min(unknown), training=training[0]
            )
    return {path: label for labels in by_split.values() for path, label in labels.items()}
