"""What worker processes run. Neither this module nor that of a source may import JAX."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from gauss_jax.randomness import random_stream

BLOCK = 128
Batch = dict[str, Any]  # Arrays whose first axis runs over the examples.


class BatchSource(ABC):
    """A picklable maker of batches, which can make any part of one."""

    size: int  # The examples in a whole batch.

    @abstractmethod
    def examples(self, step: int, numbers: Sequence[int]) -> Batch:
        """These examples of the step's batch, by rising number. None depends on the others."""

    def __call__(self, step: int) -> Batch:
        return self.examples(step, range(self.size))


class BlockSource(BatchSource):
    """For examples whose random draws are far cheaper many at a time. A host makes the draws of
    the blocks that its share touches, and does the rest of the work for that share alone."""

    @abstractmethod
    def block(self, step: int, first: int, count: int, rows: np.ndarray) -> Batch:
        """These rows of the `count` examples from number `first` on."""

    def examples(self, step: int, numbers: Sequence[int]) -> Batch:
        blocks, rows = np.divmod(numbers, BLOCK)
        parts = [
            self.block(step, BLOCK * k, min(BLOCK, self.size - BLOCK * k), rows[blocks == k])
            for k in np.unique(blocks).tolist()
        ]
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def block_stream(seed: int, purpose: str, step: int, first: int) -> np.random.Generator:
    return random_stream(seed, purpose, step, *([first] if first else []))
