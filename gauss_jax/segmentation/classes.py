"""What the labels of a data set mean.

A label is a class code, UNLABELLED, or the number of a set: "one of these classes".
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.io import asprs
from gauss_jax.io.cloud import UNLABELLED

FIRST_SET = 1 << 30  # Beyond any class code.


class Rule(NamedTuple):
    files: str  # A pattern of names; empty for every file.
    code: int
    meaning: tuple[int, ...]  # Empty to ignore the code.

    def applies_to(self, file: Path) -> bool:
        names = file.stem, file.name
        return any(self.files in ("", name) or fnmatchcase(name, self.files) for name in names)


def rules(data: ConfigDict) -> list[Rule]:
    """Of two rules for the same points, the later holds."""
    found = []
    for key, form, example in (
        ("meanings", r"(?:(.*):)?(\d+)=(\d+(?:\+\d+)*)", "'1=3+4+5' or 'tile:26=17'"),
        ("ignore", r"(?:(.*):)?(\d+)()", "12 or 'tile:1'"),
    ):
        for text in data[key]:
            if not (parts := re.fullmatch(form, str(text))):
                raise GaussJaxError(f"data.{key} holds {text!r}; write it as {example}")
            meaning = sorted({int(code) for code in parts[3].split("+") if code})
            found.append(Rule(parts[1] or "", int(parts[2]), tuple(meaning)))
    return sorted(found, key=lambda rule: bool(rule.files))


def class_sets(data: ConfigDict) -> dict[int, tuple[int, ...]]:
    """By label, the classes of each set."""
    sets = sorted({rule.meaning for rule in rules(data) if len(rule.meaning) > 1})
    return dict(enumerate(sets, FIRST_SET))


def interpreted(codes: np.ndarray, data: ConfigDict, file: Path) -> np.ndarray:
    """The labels that a file's codes stand for."""
    labels, sets = codes.copy(), {members: label for label, members in class_sets(data).items()}
    for rule in rules(data):
        if rule.applies_to(file):
            single = rule.meaning[0] if rule.meaning else UNLABELLED
            labels[codes == rule.code] = sets.get(rule.meaning, single)
    return labels


def given_names(texts: Iterable[str], setting: str) -> dict[int, str]:
    names: dict[int, str] = {}
    for text in texts:
        if not (parts := re.fullmatch(r"(\d+)=(.+)", str(text))) or parts[2] in names.values():
            raise GaussJaxError(f"{setting} holds {text!r}; write distinct names, as '12=kerb'")
        names[int(parts[1])] = parts[2]
    return names


def vendor_noise(data: ConfigDict, file: Path) -> list[int]:
    """The codes that mean noise in this file, besides the standard ones."""
    found = [rule for rule in rules(data) if rule.meaning and rule.applies_to(file)]
    is_asprs = asprs.are_asprs(data.classes)
    return [rule.code for rule in found if is_asprs and {*rule.meaning} <= {*asprs.NOISE}]


def class_numbers(labels: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each label's position among `codes`, or UNLABELLED."""
    order = np.argsort(codes)
    numbers = order[np.searchsorted(codes, labels, sorter=order).clip(max=len(codes) - 1)]
    return np.where(codes[numbers] == labels, numbers, UNLABELLED).astype(np.int32)
