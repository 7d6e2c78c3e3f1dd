"""Pictures of labelled clouds."""

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from gauss_jax.viz.plots import panels, plain

NO_CLASS = "0.15"
FAMILIAR_COLOURS = {
    "other": "#9e9e9e",
    "ground": "#c9a66b",
    "low vegetation": "#c5e384",
    "medium vegetation": "#6fbf4a",
    "high vegetation": "#1f7a33",
    "building": "#d1453b",
    "low noise": "#d81bd8",
    "water": "#3b7dd8",
    "rail": "#303030",
    "wire": "#ffd21f",
    "bridge": "#5b3a8c",
    "high noise": "#ff9ad5",
}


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
        colours = np.full((len(xyz), 3), to_rgb(NO_CLASS))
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
    if not all(np.isin(labels, [*names]).all() for labels in labellings.values()):
        legend.append(Patch(color=NO_CLASS, label="any other label"))
    figure.legend(
        handles=legend, loc="outside lower center", ncols=min(len(legend), 6), frameon=False
    )
    return figure


def _map(title: str) -> tuple[Figure, Axes]:
    """With fixed margins, since a survey has thousands, and fitting them is a fifth of the time."""
    figure = Figure((9, 8))
    axis = figure.add_axes((0.08, 0.11, 0.88, 0.84), aspect="equal", xlabel="m", ylabel="m")
    axis.set_title(plain(title))
    return figure, axis


def difference_picture(xyz: np.ndarray, kinds: Mapping[str, np.ndarray], title: str) -> Figure:
    """Seen from above, with the points of up to three masks drawn over the rest."""
    figure, axis = _map(title)
    xy, size = xyz[:, :2] - xyz[:, :2].min(0), np.clip(250_000 / len(xyz), 1, 12)
    axis.scatter(xy[:, 0], xy[:, 1], size, "0.87", linewidths=0)
    legend = []
    for (name, mask), colour in zip(kinds.items(), ("#e6a800", "#2166d1", "#d1211b"), strict=False):
        axis.scatter(xy[mask, 0], xy[mask, 1], size, colour, linewidths=0)
        legend.append(Patch(color=colour, label=f"{name}: {mask.mean():.1%}"))
    figure.legend(handles=legend, loc="lower center", ncols=3, frameon=False)
    return figure


def height_error_picture(xy: np.ndarray, errors: np.ndarray, title: str) -> Figure:
    """Seen from above. Of very many places, it draws a sample."""
    figure, axis = _map(title)
    rows = np.random.default_rng(0).permutation(len(xy))[:300_000]
    limit = max(float(np.quantile(np.abs(errors), 0.99)), 0.1)
    size = np.clip(220_000 / len(rows), 1, 120)
    (x, y), scale = (xy[rows] - xy.min(0)).T, Normalize(-limit, limit)
    marks = axis.scatter(
        x, y, size, errors[rows], marker="s", cmap="coolwarm", norm=scale, linewidths=0
    )
    figure.colorbar(marks, label="terrain minus reference (m)", extend="both", shrink=0.7)
    return figure
