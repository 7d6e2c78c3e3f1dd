"""Pictures of shapes and of labelled clouds."""

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize, hsv_to_rgb, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from gauss_jax.geometry.points import unit
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import area_vectors
from gauss_jax.viz.plots import panels, plain

MOST_FACES, MOST_POINTS = 60_000, 30_000
HEAT = LinearSegmentedColormap.from_list("heat", ["0.8", "orange", "darkred"])
FAMILIAR_COLOURS = {
    "other": "#9e9e9e",
    "ground": "#c9a66b",
    "low vegetation": "#c5e384",
    "medium vegetation": "#6fbf4a",
    "high vegetation": "#1f7a33",
    "building": "#d1453b",
    "low noise": "#d81bd8",
    "water": "#3b7dd8",
    "wire": "#ffd21f",
    "bridge": "#5b3a8c",
    "high noise": "#ff9ad5",
}


def lightened(shape: Shape) -> tuple[Shape, np.ndarray]:
    """A shape small enough to draw, and the original vertex of each of its vertices."""
    if shape.faces is not None and len(shape.faces) <= MOST_FACES:
        return shape, np.arange(len(shape.vertices))
    count = len(shape.vertices)
    rows = np.random.default_rng(0).choice(count, min(count, MOST_POINTS), replace=False)
    return Shape(shape.vertices[rows]), rows


def facing(vertices: np.ndarray) -> np.ndarray:
    """Centred, with the longest of the file's axes up and the shortest towards the viewer."""
    sample = vertices[:: 1 + len(vertices) // MOST_POINTS]
    low, high = np.quantile(sample, (0.02, 0.98), axis=0)
    depth, _, up = np.eye(3)[np.argsort(high - low)]
    return (
        (vertices - (low + high) / 2)
        @ np.stack([np.cross(up, depth), up, depth], 1)
        / (high - low).max()
    )


def position_colours(vertices: np.ndarray) -> np.ndarray:
    """Colours that tell left from right, with bands that show small slips."""
    x, y, z = facing(vertices).T
    hue = (np.arctan2(y, 1.5 * x) / (2 * np.pi) + 0.35 * np.hypot(x, y)) % 1
    value = 0.86 + 0.14 * np.cos(28 * y) * np.cos(28 * x)
    return hsv_to_rgb(np.stack([hue, np.clip(0.65 + 1.2 * z, 0.3, 1), value], axis=1))


def draw_shape(axis: Axes, shape: Shape, colours: np.ndarray, title: str) -> None:
    light, rows = lightened(shape)
    vertices, colours = facing(light.vertices), colours[rows, :3]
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
    a: Shape,
    b: Shape,
    b_to_a: np.ndarray,
    confidence: np.ndarray | None = None,
    names: tuple[str, str] = ("A", "B"),
) -> Figure:
    figure, axes = panels(2 if confidence is None else 3, 4.2, 4.6)
    colours = position_colours(a.vertices)
    draw_shape(axes[0], a, colours, names[0])
    draw_shape(axes[1], b, colours[b_to_a], f"{names[1]}, in the colours of its matches")
    if confidence is not None:
        scale = ScalarMappable(Normalize(0, 1), "viridis")
        draw_shape(axes[2], b, scale.to_rgba(confidence), "confidence")
        figure.colorbar(scale, ax=axes[2], shrink=0.6)
    return figure


def painted(
    views: Mapping[str, tuple[Shape, np.ndarray]], unit_name: str, top: float | None = None
) -> Figure:
    """One value per vertex on each shape. Without `top`, each has a scale of its own."""
    figure, axes = panels(len(views), 3.6, 3.6, rows=-(-len(views) // 4))
    for axis, (title, (shape, values)) in zip(axes, views.items(), strict=True):
        scale = ScalarMappable(Normalize(0, top or values.max()), HEAT)
        draw_shape(axis, shape, scale.to_rgba(values), title)
        figure.colorbar(scale, ax=axis, shrink=0.6, label=unit_name)
    return figure


def class_picture(
    xyz: np.ndarray,
    labellings: Mapping[str, np.ndarray],
    names: Mapping[int, str],
    terrain: tuple[np.ndarray, np.ndarray, float] | None = None,
) -> Figure:
    """Seen from above; one panel per labelling, and one for a terrain: heights, corner and cell."""
    figure, axes = panels(len(labellings) + bool(terrain), 8, 7)
    if all(name in FAMILIAR_COLOURS for name in names.values()):
        palette = {code: to_rgb(FAMILIAR_COLOURS[name]) for code, name in names.items()}
    else:
        palette = {code: colormaps["tab20"](index % 20)[:3] for index, code in enumerate(names)}
    order = np.argsort(xyz[:, 2])
    for axis, (title, labels) in zip(axes, labellings.items(), strict=False):
        colours = np.full((len(xyz), 3), 0.15)
        for code, colour in palette.items():
            colours[labels == code] = colour
        xy = xyz[order, :2] - xyz[:, :2].min(0)
        axis.scatter(*xy.T, np.clip(250_000 / len(xyz), 1, 12), colours[order], linewidths=0)
        axis.set(title=plain(title), aspect="equal", xlabel="m", ylabel="m")
    if terrain:
        heights, corner, cell = terrain
        padded = np.pad(heights, 1, "edge")  # A gradient needs two cells.
        east, north = (slope[1:-1, 1:-1] for slope in np.gradient(padded, cell))
        light = (1 + (east - north) / 2**0.5) / np.sqrt(2 * (1 + east**2 + north**2))  # North-west.
        (left, bottom), (width, height) = (
            corner - xyz[:, :2].min(0),
            np.multiply(heights.shape, cell),
        )
        extent = left, left + width, bottom, bottom + height
        axes[-1].imshow(light.T, "gray", vmin=0.2, vmax=1, origin="lower", extent=extent)
        axes[-1].set(
            title="the terrain, lit from the north-west",
            xlabel="m",
            ylabel="m",
            facecolor="#cfe2f3",
        )
    legend = [Patch(color=palette[code], label=plain(name)) for code, name in names.items()]
    figure.legend(
        handles=legend, loc="outside lower center", ncols=min(len(legend), 6), frameon=False
    )
    return figure


def difference_picture(xyz: np.ndarray, kinds: Mapping[str, np.ndarray], title: str) -> Figure:
    """Seen from above, with the points of up to three masks drawn over the rest."""
    figure, (axis,) = panels(1, 9, 8)
    xy, size = xyz[:, :2] - xyz[:, :2].min(0), np.clip(250_000 / len(xyz), 1, 12)
    axis.scatter(*xy.T, size, "0.87", linewidths=0)
    legend = []
    for (name, mask), colour in zip(kinds.items(), ("#e6a800", "#2166d1", "#d1211b"), strict=False):
        axis.scatter(*xy[mask].T, size, colour, linewidths=0)
        legend.append(Patch(color=colour, label=f"{name}: {mask.mean():.1%}"))
    axis.set(title=plain(title), aspect="equal", xlabel="m", ylabel="m")
    figure.legend(handles=legend, loc="outside lower center", ncols=3, frameon=False)
    return figure
