"""Score `register`: the first shape onto a cloud of each of the others."""

from typing import Any

import numpy as np

from gauss_jax.geometry.closest import closest_on_mesh
from gauss_jax.geometry.points import dot
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import area_vectors, scattered_points
from gauss_jax.matching.data.collection import Member
from gauss_jax.matching.evaluation.protocol import random_motion
from gauss_jax.matching.pipeline.maps import match_encodings
from gauss_jax.matching.pipeline.network import Network
from gauss_jax.matching.registration.registering import register_encodings
from gauss_jax.randomness import random_stream
from gauss_jax.viz.report import table

SCAN_POINTS, MEASURED_POINTS = 50_000, 3000


def surface_errors(fitted: Shape, true: Shape) -> dict[str, float]:
    """The mean distance, both ways; and the share of faces that oppose the closest true face."""
    assert fitted.faces is not None and true.faces is not None
    rng = np.random.default_rng(0)
    gaps = [
        closest_on_mesh(scattered_points(vertices, faces, MEASURED_POINTS, rng)[0], other)[2].mean()
        for vertices, faces, other in (
            (fitted.vertices, fitted.faces, true),
            (true.vertices, true.faces, fitted),
        )
    ]
    faces = fitted.faces[:: 1 + len(fitted.faces) // (5 * MEASURED_POINTS)]
    under = closest_on_mesh(fitted.vertices[faces].mean(1), true)[0]
    agreement = dot(
        area_vectors(fitted.vertices, faces), area_vectors(true.vertices, true.faces[under])
    )
    against = float(np.mean(agreement < 0))
    # The two files may be wound in opposite ways.
    return {"surface distance": float(np.mean(gaps)), "facing against": min(against, 1 - against)}


def score_fits(
    network: Network, members: list[Member], limit: int | None
) -> tuple[str, dict[str, Any]]:
    """A table, and its figures."""
    first, named = members[0], (members[0].shape, members[0].name)
    found: dict[str, list[dict[str, float]]] = {"register": [], "a_on_b of match": []}
    for number, member in enumerate(members[1:][:limit]):
        rng, (vertices, faces) = random_stream(0, "fit", number), member.shape
        assert faces is not None
        motion = random_motion(rng)
        scan = Shape(motion(scattered_points(vertices, faces, SCAN_POINTS, rng)[0])), member.name
        pair = network.encode_pair(named, scan)
        fit, match = register_encodings(*pair), match_encodings(*pair, refine=True)
        for rows, moved in zip(
            found.values(),
            (motion.inverse(fit.vertices), motion.inverse(match.a_on_b)),
            strict=True,
        ):
            error = np.linalg.norm(
                moved[first.ground_truth] - vertices[member.ground_truth], axis=1
            ).mean()
            rows.append(
                {"vertex error": error, **surface_errors(Shape(moved, fit.faces), member.shape)}
            )
    means = {
        method: {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}
        for method, rows in found.items()
    }
    heading = (
        f"Shape {first.name} fitted onto {SCAN_POINTS:,} points of each of "
        f"{len(found['register'])} others, in the files' units."
    )
    text = table([{"method": method, **figures} for method, figures in means.items()], 5)
    return f"{heading}\n\n{text}", {"means": means, "shapes": found}
