"""What the pipeline and the evaluation need of a trained network, of either architecture."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.shape import Shape, finite_part
from gauss_jax.matching.pipeline.encoding import Encoding
from gauss_jax.matching.pipeline.maps import match_encodings
from gauss_jax.matching.result import Match

NamedShape = tuple[Shape, str]


class Network(ABC):
    config: ConfigDict
    reads_any_frame: bool  # If so, its test shapes are turned, rescaled, moved and reordered.
    metres_per_unit: float | None = None  # Of the shapes other than the reference, if it is known.
    is_for_specimens = False  # Whether it was trained on nearly rigid shapes.

    @abstractmethod
    def encode_pairs(
        self, reference: NamedShape, others: Iterable[NamedShape]
    ) -> Iterator[tuple[Encoding, Encoding, str]]:
        """For each of the others: the reference's encoding, its own, and its name."""

    def for_scans_in(self, units: str | None) -> Network:
        """The same network, told the units of the shapes other than the reference."""
        if units:
            raise GaussJaxError(
                f"units of {units} were given, but only the model `human` uses them"
            )
        return self

    def match_many(
        self, reference: NamedShape, others: Iterable[NamedShape], refine: bool
    ) -> Iterator[Match]:
        """The shapes may have missing points."""
        (a, rows_a), pending = finite_part(reference[0]), deque[tuple[Shape, np.ndarray]]()

        def finite_others() -> Iterator[NamedShape]:
            for whole, name in others:
                part, rows = finite_part(whole)
                pending.append((whole, rows))
                yield part, name

        for first, second, name in self.encode_pairs((a, reference[1]), finite_others()):
            found, (b, rows_b) = (
                match_encodings(first, second, refine, (reference[1], name)),
                pending.popleft(),
            )
            yield found.on_whole(reference[0], b, rows_a, rows_b)

    def encode_pair(self, a: NamedShape, b: NamedShape) -> tuple[Encoding, Encoding]:
        ((first, second, _),) = self.encode_pairs(a, [b])
        return first, second

    def match(self, a: Shape, b: Shape) -> Match:
        return next(self.match_many((a, "A"), [(b, "B")], refine=True))

    def maps(self, a: Shape, b: Shape) -> Iterator[np.ndarray]:
        """The refined map from a to b and then, only if it is asked for, the unrefined one."""
        first, second = self.encode_pair((a, "A"), (b, "B"))
        for refine in (True, False):
            yield match_encodings(first, second, refine).a_to_b

    def protocol_maps(self, a: Shape, b: Shape) -> Iterator[np.ndarray]:
        """The same under the protocol of Riva et al., for 1,000-point bodies in metres."""
        return self.maps(a, b)
