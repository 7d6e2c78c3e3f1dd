"""A self-contained HTML page that shows coloured shapes in 3D."""

import html
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from plotly.io import to_html

from gauss_jax.geometry.shape import Shape
from gauss_jax.viz.colouring import View, framed
from gauss_jax.viz.shapes import lightened

PAGE = string.Template("""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>$title</title><link rel="icon" href="data:,">
<body style="font-family: sans-serif; margin: 1em">
<h1 style="font-size: 1.3em">$title</h1><p>$caption</p>
$plot
</body></html>
""")


def _trace(shape: Shape, colours: np.ndarray, scene: str) -> dict[str, Any]:
    light, rows = lightened(shape)
    trace = dict(zip("xyz", framed(light.vertices).astype(float).round(4).T.tolist(), strict=True))
    packed = (255 * colours[rows]).astype(int) @ np.array([1 << 16, 1 << 8, 1])
    codes = [f"#{colour:06x}" for colour in packed.tolist()]
    common = {
        "scene": scene,
        "text": rows.tolist(),
        "hovertemplate": "point %{text}<extra></extra>",
    }
    if light.faces is None:
        marker = {"color": codes, "size": 4 if len(rows) < 5000 else 2}
        return {"type": "scatter3d", "mode": "markers", "marker": marker, **trace, **common}
    corners = dict(zip("ijk", light.faces.T.tolist(), strict=True))
    return {"type": "mesh3d", "vertexcolor": codes, **corners, **trace, **common}


def viewer_page(views: Sequence[View], title: str, caption: str) -> str:
    """Shapes side by side, each with an RGB colour per vertex."""
    layout: dict[str, Any] = {"margin": dict.fromkeys("lrtb", 0), "showlegend": False}
    traces = []
    for index, (shape, colours) in enumerate(views):
        scene = f"scene{index + 1 if index else ''}"
        traces.append(_trace(shape, colours, scene))
        layout[scene] = {
            "domain": {"x": [index / len(views), (index + 1) / len(views)]},
            "aspectmode": "cube",
            "dragmode": "orbit",
            "camera": {"up": {"x": 0, "y": 1, "z": 0}, "eye": {"x": 0, "y": 0, "z": 1.15}},
            **{f"{axis}axis": {"visible": False, "range": [-0.7, 0.7]} for axis in "xyz"},
        }
    figure = {"data": traces, "layout": layout}
    plot = to_html(
        figure, {"displaylogo": False}, full_html=False, default_height="82vh", validate=False
    )
    return PAGE.substitute(title=html.escape(title), caption=html.escape(caption), plot=plot)
