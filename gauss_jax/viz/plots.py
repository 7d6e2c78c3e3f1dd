"""Charts. Figures are made without pyplot, so no display or global state is involved."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure


def panels(
    count: int, width: float = 4.5, height: float = 3.8, rows: int = 1
) -> tuple[Figure, np.ndarray]:
    columns = -(-count // rows)
    figure = Figure((width * columns, height * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False).ravel()
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def plain(text: object) -> str:
    """A user's name for something, kept from being read as TeX."""
    return str(text).encode(errors="replace").decode().replace("$", r"\$")


def cumulative_errors(errors: Mapping[str, Mapping[str, np.ndarray]]) -> Figure:
    """One panel per condition, and one curve per method."""
    figure, axes = panels(len(errors))
    limits = np.linspace(0, 0.25, 251)
    for axis, (condition, methods) in zip(axes, errors.items(), strict=True):
        for method, values in methods.items():
            shares = np.searchsorted(np.sort(values), limits, "right") / len(values)
            axis.plot(limits, 100 * shares, label=f"{plain(method)}: {values.mean():.4f}")
        axis.set(
            title=condition,
            xlabel="geodesic error ÷ diameter",
            ylabel="% of points",
            xlim=(0, 0.25),
            ylim=(0, 101),
        )
        axis.legend(loc="lower right", fontsize="small")
        axis.grid(alpha=0.3)
    return figure


def bars(values: Mapping[str, Mapping[str, float]], unit: str) -> Figure:
    """One panel per measure, and one bar per name."""
    figure, axes = panels(len(values), 5.5, 1.2 + 0.3 * max(map(len, values.values())))
    for axis, (measure, by_name) in zip(axes, values.items(), strict=True):
        colours = ["0.7" if "published" in name else "C0" for name in by_name]
        drawn = axis.barh(list(map(plain, by_name)), list(by_name.values()), color=colours)
        axis.bar_label(drawn, fmt="%.4f", padding=2, fontsize="small")
        axis.set(title=measure, xlabel=unit, xmargin=0.2)
        axis.invert_yaxis()
    return figure


def curves(series: Mapping[str, Mapping[str, tuple[Sequence[float], Sequence[float]]]]) -> Figure:
    """One panel per quantity, and one curve per name."""
    figure, axes = panels(len(series))
    for axis, (quantity, by_name) in zip(axes, series.items(), strict=True):
        for name, (steps, values) in by_name.items():
            axis.plot(steps, values, marker="." if len(steps) < 20 else "", label=plain(name))
        axis.set(title=quantity, xlabel="step", yscale="log")
        axis.legend(fontsize="small")
        axis.grid(alpha=0.3, which="both")
    return figure


def matrices(images: Mapping[str, np.ndarray], rows_are: str, columns_are: str) -> Figure:
    figure, axes = panels(len(images), 4, 3.4, rows=-(-len(images) // 4))
    for axis, (title, image) in zip(axes, images.items(), strict=True):
        figure.colorbar(axis.imshow(image, vmin=0, vmax=np.quantile(image, 0.998), aspect="auto"))
        axis.set(title=title, ylabel=rows_are, xlabel=columns_are)
    return figure


def confusion_plot(confusion: np.ndarray, names: Sequence[str]) -> Figure:
    figure, (axis,) = panels(1, 3 + 0.45 * len(names), 2.5 + 0.45 * len(names))
    shares = 100 * confusion / np.maximum(confusion.sum(1, keepdims=True), 1)
    axis.imshow(shares, cmap="Blues", vmin=0, vmax=100)
    for (row, column), share in np.ndenumerate(shares):
        if share >= 0.5:
            axis.text(
                column,
                row,
                f"{share:.0f}",
                ha="center",
                va="center",
                color="w" if share > 55 else "k",
            )
    axis.set_xticks(range(len(names)), map(plain, names), rotation=45, ha="right")
    axis.set_yticks(range(len(names)), map(plain, names))
    axis.set(title="% of each true class", xlabel="predicted", ylabel="true")
    return figure
