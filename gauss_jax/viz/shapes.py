"""Pictures of shapes, which are drawn with y up and from +z."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation

from gauss_jax.geometry.points import rms_radius, search_tree, unit
from gauss_jax.geometry.shape import Shape, finite_part, proper_faces
from gauss_jax.geometry.surface import area_vectors, face_areas, is_mesh
from gauss_jax.viz.colouring import View, framed, position_colours
from gauss_jax.viz.plots import panels, plain

MOST_FACES, MOST_POINTS = 60_000, 30_000
UNSEEN = np.array([0.55, 0.7, 0.95])
MARK = "#1437c8"
MOST_NAMED = 40  # Landmarks.
FARTHEST = 0.01  # In RMS radii, the top of the scale of distances.
LARGE_ERROR = 0.2  # The top of the scale of geodesic errors.
HEAT = LinearSegmentedColormap.from_list("heat", ["0.8", "orange", "darkred"])


def lightened(shape: Shape) -> tuple[Shape, np.ndarray]:
    """A shape small enough to draw, and the original vertex of each of its vertices."""
    (vertices, faces), count = shape, len(shape.vertices)
    if faces is None or not is_mesh(shape):
        rows = np.random.default_rng(0).choice(count, min(count, MOST_POINTS), replace=False)
        return Shape(vertices[rows]), rows
    if len(faces) <= MOST_FACES:
        return shape, np.arange(count)
    some = faces[:: len(faces) // MOST_FACES]
    cell = np.sqrt(4 * face_areas(vertices, some).mean() * len(faces) / MOST_FACES) or 1
    # One vertex stands for all those in its cell of a grid.
    cells = ((vertices - vertices.min(0)) // cell).astype(np.int64) @ (1 << 42, 1 << 21, 1)
    _, rows, numbers = np.unique(cells, return_index=True, return_inverse=True)
    return Shape(vertices[rows], proper_faces(numbers[faces])), rows


def draw_shape(
    axis: Axes, shape: Shape, colours: np.ndarray, title: str, like: np.ndarray | None = None
) -> None:
    light, rows = lightened(shape)
    vertices, colours = framed(light.vertices, like), colours[rows, :3]
    if light.faces is None:
        order = np.argsort(vertices[:, 2])
        size = np.clip(20_000 / len(order), 1, 22)
        axis.scatter(vertices[order, 0], vertices[order, 1], size, colours[order], linewidths=0)
    else:
        faces = light.faces[np.argsort(vertices[light.faces, 2].sum(1))]
        light_share = np.abs(unit(area_vectors(vertices, faces)) @ np.array([0.25, 0.35, 0.9]))
        shaded = colours[faces].mean(1) * (0.45 + 0.55 * light_share[:, None].clip(0, 1))
        axis.add_collection(
            PolyCollection(
                list(vertices[faces, :2]), facecolors=shaded, linewidths=0, antialiased=False
            )
        )
    axis.set(title=plain(title), aspect="equal", xlim=(-0.6, 0.6), ylim=(-0.62, 0.62))
    axis.set_axis_off()


def match_picture(
    views: Sequence[View], confidence: np.ndarray, names: Sequence[str] = "AB"
) -> Figure:
    figure, axes = panels(3, 4.2, 4.6)
    draw_shape(axes[0], *views[0], names[0])
    draw_shape(axes[1], *views[1], f"{names[1]}, in the colours of its matches")
    scale = ScalarMappable(Normalize(0, 1), "viridis")
    draw_shape(axes[2], views[1][0], scale.to_rgba(confidence), "confidence")
    figure.colorbar(scale, ax=axes[2], shrink=0.6)
    return figure


def _draw_landmarks(axis: Axes, mesh: Shape, positions: np.ndarray, names: Sequence[str]) -> None:
    """Those that no part of the mesh hides."""
    vertices, marks = framed(mesh.vertices), framed(positions, mesh.vertices)
    rows = np.flatnonzero(np.isfinite(marks).all(1))
    around = search_tree(vertices[:, :2]).query(
        marks[rows, :2], [*range(1, min(8, len(vertices)))]
    )[1]
    rows = rows[vertices[around, 2].max(1) < marks[rows, 2] + 0.08]
    axis.scatter(marks[rows, 0], marks[rows, 1], 14, MARK, edgecolors="white", linewidths=0.5)
    for row in rows if len(names) <= MOST_NAMED else ():
        x, y, _ = marks[row] + 0.012
        axis.text(x, y, plain(names[row]), color=MARK, fontsize=8)


def fit_picture(
    fit: Any, name: str, landmarks: tuple[np.ndarray, Sequence[str]] | None = None
) -> Figure:
    """The scan of a `Fit`, and its mesh from both sides, coloured by distance. `landmarks` are
    positions and names."""
    figure, axes = panels(3, 4.2, 4.6)
    mesh, rows = finite_part(Shape(fit.vertices, fit.faces).turned(fit.upright))
    scan = lightened(finite_part(fit.scan)[0])[0].turned(fit.upright)
    depths = framed(scan.vertices)[:, 2:] if scan.faces is None else 0 * scan.vertices[:, 2:] + 1
    draw_shape(axes[0], scan, (0.5 + 2 * depths).clip(0.1, 0.85) * np.ones(3), name, mesh.vertices)
    scale = ScalarMappable(Normalize(0, FARTHEST * rms_radius(mesh.vertices)), HEAT)
    colours = np.where(fit.seen[:, None], scale.to_rgba(fit.distances)[:, :3], UNSEEN)[rows]
    titles = "the fit" + ", with low confidence" * fit.low_confidence, "from behind; blue is unseen"
    for axis, turn, title in zip(axes[1:], (np.eye(3), np.diag([-1, 1, -1])), titles, strict=True):
        draw_shape(axis, side := mesh.turned(turn), colours, title)
        if landmarks:
            moved = Shape(landmarks[0]).turned(fit.upright).turned(turn).vertices
            _draw_landmarks(axis, side, moved, landmarks[1])
    figure.colorbar(scale, ax=axes[2], shrink=0.6, label="distance to the scan, in its units")
    return figure


def gallery(views: Mapping[str, View]) -> Figure:
    figure, axes = panels(len(views), 3.4, 3.4, rows=-(-len(views) // 4))
    for axis, (title, view) in zip(axes, views.items(), strict=True):
        draw_shape(axis, *view, title)
    return figure


def painted(
    views: Mapping[str, tuple[Shape, np.ndarray]], unit_name: str, marked: Shape, point: int
) -> Figure:
    """One value per vertex on each shape, each with a scale of its own. One shape has a mark."""
    figure, axes = panels(len(views), 3.6, 3.6, rows=-(-len(views) // 4))
    for axis, (title, (shape, values)) in zip(axes, views.items(), strict=True):
        scale = ScalarMappable(Normalize(0, values.max()), HEAT)
        draw_shape(axis, shape, scale.to_rgba(values), title)
        if shape is marked:
            axis.scatter(*framed(shape.vertices)[point, :2], 70, "none", edgecolors=MARK)
        figure.colorbar(scale, ax=axis, shrink=0.6, label=unit_name)
    return figure


class Comparison(NamedTuple):
    """Several models' matches from one shape to another."""

    title: str
    source: Shape
    target: View
    # By model: each vertex's colour at its match, its error, and the mean error.
    results: Mapping[str, tuple[np.ndarray, np.ndarray, float]]


def compared_matches(pairs: Sequence[Comparison]) -> Figure:
    """A row for each pair: the target, each model's colours on the source, and then its errors."""
    count, scale = len(pairs[0].results), ScalarMappable(Normalize(0, LARGE_ERROR), HEAT)
    figure, axes = panels(len(pairs) * (1 + 2 * count), 2.8, 3.0, rows=len(pairs))
    for row, pair in zip(axes.reshape(len(pairs), -1), pairs, strict=True):
        draw_shape(row[0], *pair.target, f"B of {pair.title}")
        for column, (name, (colours, errors, mean)) in enumerate(pair.results.items(), 1):
            draw_shape(row[column], pair.source, colours, f"A by {name}")
            draw_shape(
                row[count + column], pair.source, scale.to_rgba(errors), f"{name}: {mean:.4f}"
            )
    figure.colorbar(scale, ax=axes.tolist(), shrink=0.4, label="geodesic error ÷ diameter")
    return figure


def rig_picture(
    mesh: Shape, owners: np.ndarray, bones: np.ndarray, poses: Mapping[str, np.ndarray]
) -> Figure:
    """A mesh coloured by bone under its (n, 2, 3) segments; then poses of it, coloured alike."""
    figure, axes = panels(1 + len(poses), 3.2, 3.2, rows=2)
    axes_of = np.linalg.svd(mesh.vertices - mesh.vertices.mean(0), full_matrices=False)[2].T
    if axes_of[1, 1] < 0:  # Most files have y up.
        axes_of[:, 1:] *= -1
    axes_of[:, 2] *= np.linalg.det(axes_of)
    turn = axes_of @ Rotation.from_euler("y", 25, degrees=True).as_matrix()
    mesh = mesh.turned(turn)
    draw_shape(axes[0], mesh, colormaps["Pastel1"](owners % 9), "skeleton")
    segments = framed(bones @ turn, mesh.vertices)[..., :2]
    axes[0].add_collection(LineCollection(list(segments), colors="black", linewidths=1))
    colours = position_colours(mesh.vertices)
    for axis, (title, vertices) in zip(axes[1:], poses.items(), strict=False):
        draw_shape(axis, Shape(vertices @ turn, mesh.faces), colours, title)
    return figure
