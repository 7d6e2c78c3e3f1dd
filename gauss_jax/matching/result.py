"""The result of matching two shapes."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.closest import Landing, land
from gauss_jax.geometry.shape import Shape

LOW_CONFIDENCE = 0.5
# By NumPy's kinds. An unsigned -1 is the type's largest number.
NO_VALUE = {"f": np.nan, "c": np.nan, "i": -1, "u": -1, "b": False, "O": None, "U": "", "S": ""}


@dataclass(frozen=True, repr=False)
class Match:
    a: Shape
    b: Shape
    a_to_b: np.ndarray  # a_to_b[i] is the 0-based point of b that matches point i of a.
    b_to_a: np.ndarray
    confidence_a: np.ndarray  # 0 to 1, for each entry of a_to_b.
    confidence_b: np.ndarray
    has_match_a: np.ndarray  # False where B lacks that part, or the point is not on the shape.
    has_match_b: np.ndarray
    a_on_b: np.ndarray  # A's points moved smoothly onto B, in B's frame and units.
    b_on_a: np.ndarray
    upright_a: np.ndarray  # a.vertices @ upright_a has y up, and faces +z.
    upright_b: np.ndarray
    confidence: float  # For the pair as a whole.
    warnings: tuple[str, ...]  # Why the confidence is low, if it is.
    mirrored: bool = False  # Whether B is a mirror image of A, as a left tooth is of a right one.

    @property
    def low_confidence(self) -> bool:
        return self.confidence < LOW_CONFIDENCE

    @property
    def a_to_b_faces(self) -> np.ndarray:
        """The triangle of B on which each point of A lands; -1 if there is none."""
        return self._landing.faces

    @property
    def a_to_b_weights(self) -> np.ndarray:
        """Barycentric, for the corners of those triangles."""
        return self._landing.weights

    @property
    def a_to_b_matrix(self) -> csr_array:
        """Times values of B's points, it gives values of A's. A row without a match is empty."""
        return self._landing.matrix

    @property
    def b_to_a_faces(self) -> np.ndarray:
        return self._reversed.a_to_b_faces

    @property
    def b_to_a_weights(self) -> np.ndarray:
        return self._reversed.a_to_b_weights

    @property
    def b_to_a_matrix(self) -> csr_array:
        return self._reversed.a_to_b_matrix

    @functools.cached_property
    def _landing(self) -> Landing:
        return land(self.a_on_b, self.b, self.a_to_b, self.has_match_a)

    def transfer(self, values: Any, smooth: bool = False) -> np.ndarray:
        """Labels, colours or any other values with one row per point of A, as rows for B.

        `smooth` interpolates numbers over A's triangles. Rows without a match hold `NO_VALUE`.
        """
        values = checked_values(values, self.a, "A")
        moved = interpolated(self.b_to_a_matrix, values) if smooth else values[self.b_to_a]
        return marked(moved, self.has_match_b)

    def on_whole(self, a: Shape, b: Shape, rows_a: np.ndarray, rows_b: np.ndarray) -> Match:
        """Of shapes whose other rows are missing points. Those map to -1."""
        fields: dict[str, Any] = {"a": a, "b": b}
        sides = ("a", "b", a, rows_a, rows_b), ("b", "a", b, rows_b, rows_a)
        for own, other, shape, rows, theirs in sides:
            found = {f"{own}_to_{other}": theirs[getattr(self, f"{own}_to_{other}")]}
            found |= {k: getattr(self, k) for k in (f"has_match_{own}", f"{own}_on_{other}")}
            fields |= {key: spread(part, rows, len(shape.vertices)) for key, part in found.items()}
            confidence = spread(getattr(self, f"confidence_{own}"), rows, len(shape.vertices))
            fields[f"confidence_{own}"] = np.nan_to_num(confidence)
        return replace(self, **fields)

    def reversed(self) -> Match:
        """The same match, from B to A."""
        return self._reversed

    @functools.cached_property
    def _reversed(self) -> Match:
        return Match(
            *(self.b, self.a, self.b_to_a, self.a_to_b, self.confidence_b, self.confidence_a),
            *(self.has_match_b, self.has_match_a, self.b_on_a, self.a_on_b),
            *(self.upright_b, self.upright_a),
            confidence=self.confidence,
            warnings=self.warnings,
            mirrored=self.mirrored,
        )

    def __repr__(self) -> str:
        sizes = f"{len(self.a_to_b)} and {len(self.b_to_a)} points"
        return f"Match({sizes}, confidence {self.confidence:.2f})"


def checked_values(values: Any, shape: Shape, name: str) -> np.ndarray:
    values = np.asarray(values)
    if values.shape[:1] != shape.vertices.shape[:1]:
        raise GaussJaxError(
            f"the values have shape {values.shape}, but {name} has {len(shape.vertices)} points"
        )
    return values


def interpolated(matrix: csr_array, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise GaussJaxError(f"only numbers can be interpolated, not {values.dtype}")
    return (matrix @ values.reshape(len(values), -1).astype(float)).reshape(-1, *values.shape[1:])


def marked(values: np.ndarray, has_value: np.ndarray) -> np.ndarray:
    """The same array, with `NO_VALUE` in the other rows."""
    values[~has_value] = np.array(NO_VALUE.get(values.dtype.kind, 0)).astype(values.dtype)
    return values


def spread(values: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """`count` rows, with the values in these, and `NO_VALUE` in the others."""
    whole = marked(np.empty((count, *values.shape[1:]), values.dtype), np.zeros(count, bool))
    whole[rows] = values
    return whole
