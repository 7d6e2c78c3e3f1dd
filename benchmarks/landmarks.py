"""Landmarks carried onto specimens, by gauss-jax, by rigid ICP and by coherent point drift.

    python -m benchmarks.landmarks MESHES LANDMARKS MODEL TEMPLATE [TEMPLATE ...]

The two folders have a file for each specimen, and the templates are stems in them. Errors are
shares of √area. The baselines take one template, read positions alone, and try mirror images if
the model does.
"""

import sys
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

import gauss_jax
from benchmarks.timing import processor
from gauss_jax.geometry.closest import blended, closest_on_mesh
from gauss_jax.geometry.coarsening import coarsened, connected
from gauss_jax.geometry.points import rms_radius
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import face_areas
from gauss_jax.io.landmarks import read_landmark_table
from gauss_jax.io.shapes import read_shape, shape_files
from gauss_jax.matching.commands.templates import landmark_file
from gauss_jax.matching.pipeline.rigid.alignment import align
from gauss_jax.matching.pipeline.rigid.drift import drift
from gauss_jax.matching.pipeline.rigid.features import POINTS, Features
from gauss_jax.matching.pipeline.samples import RADIUS

WRONG = 0.1
STIFFNESSES = 0.5, 2, 10, 50  # The baseline is given the best of these on the test itself.

Specimen = tuple[Shape, np.ndarray]


def baseline(template: Specimen, scan: Shape, stiffness: float | None, mirrors: bool) -> np.ndarray:
    """Rigid, if there is no stiffness."""
    own, theirs = (coarsened(connected(s)[0], POINTS)[0].vertices for s in (template[0], scan))
    a, b = (Features.of_cloud((p - p.mean(0)) * RADIUS / rms_radius(p)) for p in (own, theirs))
    move = min(
        (align(a, b, mirrored) for mirrored in {False, mirrors}), key=lambda f: f.cost
    ).motion
    if stiffness:
        move = drift(a, b, move, stiffness)
    moved = move((template[1] - own.mean(0)) * RADIUS / rms_radius(own))
    faces, weights, _ = closest_on_mesh(moved * rms_radius(theirs) / RADIUS + theirs.mean(0), scan)
    return blended(weights, scan.vertices[scan.faces[faces]])


def main() -> None:
    meshes, landmarks, model, *names = sys.argv[1:]
    gauss_jax.runtime.cache_compilations()
    specimens = {
        path.stem: (read_shape(path), read_landmark_table(landmark_file(Path(landmarks), path))[0])
        for path in shape_files(Path(meshes))
    }
    templates, network = [specimens.pop(name) for name in names], gauss_jax.load(model)

    mirrors = network.encode(templates[0][0]).quality.may_be_mirrored

    def ours(scan: Shape) -> tuple[np.ndarray, bool]:
        found = gauss_jax.place_landmarks(templates, scan, network)
        return found.positions, bool(found.warnings)

    methods = {"gauss-jax": ours}
    for stiffness in (None, *STIFFNESSES) if len(names) == 1 else ():
        name = f"CPD, stiffness {stiffness}" if stiffness else "rigid ICP"
        methods[name] = lambda scan, own=stiffness: (
            baseline(templates[0], scan, own, mirrors),
            False,
        )
    rows = []
    for name, method in methods.items():
        start, errors, doubts = time.perf_counter(), [], []
        for scan, true in specimens.values():
            found, doubt = method(scan)
            errors.append(np.linalg.norm(found - true, axis=1) / face_areas(*scan).sum() ** 0.5)
            doubts.append(doubt)
        means, is_doubted = np.nanmean(errors, 1), np.array(doubts)
        counts = (means > WRONG) & ~is_doubted, (means <= WRONG) & is_doubted, np.isnan(errors)
        seconds = (time.perf_counter() - start) / len(specimens)
        rows.append(
            [name, means.mean(), np.median(means), means.max(), *map(np.sum, counts), seconds]
        )
    headers = [
        "method",
        "mean",
        "median",
        "worst",
        "wrong, not doubted",
        "right, doubted",
        "not found",
        "s",
    ]
    print(processor(), f"{len(specimens)} specimens", sep="\n")
    print(tabulate(rows, headers, "github", floatfmt=".3g"))


if __name__ == "__main__":
    main()
