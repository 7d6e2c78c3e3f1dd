"""A warm `gauss_jax.register` beside trimesh's `nricp_amberg`, which is given true landmarks.

    python -m benchmarks.registration [REGISTRATIONS.npz]

The file holds bodies in metres that share their faces. Without it, generated bodies are used.
"""

import sys
import time

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation
from tabulate import tabulate

from benchmarks.timing import in_fresh_process, processor, seconds
from gauss_jax.geometry.points import farthest_points
from gauss_jax.geometry.rigid import fit_similarity
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import scattered_points
from gauss_jax.matching.data.collection import generated_members, read_collection
from gauss_jax.matching.evaluation.fits import surface_errors

MODULE = "benchmarks.registration"
SHAPES = 3, 10, 13  # Shape 0 is the template.
LANDMARKS, FRAMES = 20, 8


def _bodies(path: str) -> list[Shape]:
    members = read_collection(path) if path else generated_members("benchmark", 14, coarse=False)
    return [members[number].shape for number in (0, *SHAPES)]


def _cloud(body: Shape, count: int, seed: int = 0) -> np.ndarray:
    return scattered_points(*body, count, np.random.default_rng(seed))[0]


def _errors(vertices: np.ndarray, template: Shape, true: Shape) -> list[float]:
    distance, against = surface_errors(Shape(vertices, template.faces), true).values()
    error = np.linalg.norm(vertices[: len(true.vertices)] - true.vertices, axis=1).mean()
    return [1000 * error, 1000 * distance, 100 * against]


def ours(path: str, points: int, vertices: int) -> list[float]:
    import gauss_jax

    template, *bodies = _bodies(path)
    while (lacking := vertices - len(template.vertices)) > 0:  # New vertices come last.
        middles = template.vertices[template.faces[:lacking]].mean(1)
        fans = np.stack([template.faces[:lacking], np.roll(template.faces[:lacking], -1, 1)], -1)
        tips = np.repeat(len(template.vertices) + np.arange(len(middles)), 3)
        faces = np.vstack([template.faces[lacking:], np.column_stack([fans.reshape(-1, 2), tips])])
        template = Shape(np.vstack([template.vertices, middles]), faces)
    rows = []
    for body in bodies:
        cloud, fits = _cloud(body, points), []

        def call(cloud: np.ndarray = cloud, fits: list = fits) -> None:
            fits.append(gauss_jax.register(template, cloud).vertices)

        rows.append([seconds(call, 1, warm_ups=not rows), *_errors(fits[-1], template, body)])
    return np.mean(rows, axis=0).tolist()


def amberg(path: str) -> list[float]:
    """With its default steps, from the similarity that best fits the landmarks."""
    template, *bodies = _bodies(path)
    landmarks, rows = farthest_points(template.vertices, LANDMARKS), []
    for body in bodies:
        motion = fit_similarity(template.vertices[landmarks], body.vertices[landmarks])
        source = trimesh.Trimesh(motion(template.vertices), template.faces, process=False)
        target = trimesh.PointCloud(_cloud(body, 100_000))
        start = time.perf_counter()
        fitted = trimesh.registration.nricp_amberg(
            source, target, landmarks, body.vertices[landmarks], use_faces=False
        )
        rows.append([time.perf_counter() - start, *_errors(fitted, template, body)])
    return np.mean(rows, axis=0).tolist()


def jitter(path: str) -> list[float]:
    """In mm, without and with `previous`: how far vertices move beyond the scan's 1 mm a frame."""
    import gauss_jax

    template, *bodies = _bodies(path)
    step, turn, found = np.array([0.001, 0, 0]), Rotation.random(rng=0).as_matrix(), []
    for is_sequence in (False, True):
        for body in bodies:
            fit, frames = None, []
            for frame in range(FRAMES):
                cloud = _cloud(body.turned(turn), 50_000, frame) + frame * step
                fit = gauss_jax.register(template, cloud, previous=fit if is_sequence else None)
                frames.append(fit.vertices)
            found.append(1000 * np.linalg.norm(np.diff(frames, axis=0) - step, axis=-1).mean())
    return np.reshape(found, (2, -1)).mean(1).tolist()


def main() -> None:
    path = "".join(sys.argv[1:2])
    cases = {
        "register, 100,000 points": ("ours", 100_000, 0, "2 s; a third of nricp_amberg's"),
        "register, 1,000,000 points": ("ours", 10**6, 0, "10 s, 1.5 GB"),
        "register, a template of 70,000 vertices": ("ours", 100_000, 70_000, "15 × the first"),
        "nricp_amberg, 100,000 points": ("amberg", ""),
    }
    rows = []
    for name, (function, *arguments, target) in cases.items():
        figures, peak = in_fresh_process(MODULE, function, path, *arguments)
        rows.append([name, figures[0], peak, *figures[1:], target])
    headers = ["", "s", "GB", "vertex mm", "surface mm", "% against", "target"]
    print(f"{processor()}\n{tabulate(rows, headers, 'github', floatfmt='.2f')}")
    alone, chained = in_fresh_process(MODULE, "jitter", path)[0]
    print(f"Jitter: {alone:.2f} mm, and {chained:.2f} mm as a sequence; the target is 1.5 mm")


if __name__ == "__main__":
    main()
