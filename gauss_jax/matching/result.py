"""The result of matching two shapes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.shape import Shape

LOW_CONFIDENCE = 0.5


@dataclass(frozen=True, repr=False)
class Match:
    a: Shape
    b: Shape
    a_to_b: np.ndarray  # a_to_b[i] is the 0-based point of b that matches point i of a.
    b_to_a: np.ndarray
    confidence_a: np.ndarray  # 0 to 1, for each entry of a_to_b.
    confidence_b: np.ndarray
    a_on_b: np.ndarray  # A's points moved smoothly onto B, in B's frame and units.
    b_on_a: np.ndarray
    confidence: float  # For the pair as a whole.
    warnings: tuple[str, ...]  # Why the confidence is low, if it is.

    @property
    def low_confidence(self) -> bool:
        return self.confidence < LOW_CONFIDENCE

    def transfer(self, values: Any) -> np.ndarray:
        """Labels, colours or any other values with one row per point of A, as rows for B."""
        values = np.asarray(values)
        if values.shape[:1] != self.a_to_b.shape:
            raise GaussJaxError(
                f"the values have shape {values.shape}, but A has {len(self.a_to_b)} points"
            )
        return values[self.b_to_a]

    def reversed(self) -> "Match":
        """The same match, from B to A."""
        return Match(
            *(self.b, self.a, self.b_to_a, self.a_to_b, self.confidence_b, self.confidence_a),
            *(self.b_on_a, self.a_on_b, self.confidence, self.warnings),
        )

    def __repr__(self) -> str:
        sizes = f"{len(self.a_to_b)} and {len(self.b_to_a)} points"
        return f"Match({sizes}, confidence {self.confidence:.2f})"
