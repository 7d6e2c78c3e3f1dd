"""The classes of a model."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.io import asprs
from gauss_jax.segmentation.classes import class_sets, given_names
from gauss_jax.segmentation.data.benchmarks import CLASS_NAMES


class ClassScheme(NamedTuple):
    names: dict[int, str]  # By code, in the order of the network's outputs.
    is_asprs: bool  # Whether the codes mean what they do in LAS.
    sets: dict[int, tuple[int, ...]]  # Further labels, each of which means one of several classes.

    @classmethod
    def of(cls, data: ConfigDict, codes: Iterable[int]) -> ClassScheme:
        """A user's own codes have only the names of `data.names`."""
        is_folder = data.source == "folder"
        is_asprs = data.source == "generated" or (is_folder and asprs.are_asprs(data.classes))
        known = CLASS_NAMES.get(data.source, asprs.NAMES if is_asprs else {})
        known = known | given_names(data.names, "data.names")
        names = {code: known.get(code, f"class {code}") for code in map(int, codes)}
        return cls(names, is_asprs, class_sets(data))

    @property
    def codes(self) -> np.ndarray:
        return np.array([*self.names], np.int32)

    @property
    def labels(self) -> np.ndarray:
        """Those that a network is trained on: first its classes, then the sets."""
        return np.array([*self.names, *self.sets])

    @property
    def allowed(self) -> np.ndarray:
        """(labels + 1, classes). The last row, for UNLABELLED, allows nothing."""
        meanings = [*((code,) for code in self.names), *self.sets.values(), ()]
        return np.array([np.isin(self.codes, own) for own in meanings])

    def linked(self, groups: Iterable[tuple[int, ...]]) -> np.ndarray:
        """1 for each pair of classes that share a group, and for each class with itself."""
        matrix = np.eye(len(self.names), dtype=np.float32)
        for group in groups:
            matrix[np.ix_(*[np.isin(self.codes, group)] * 2)] = 1
        return matrix
