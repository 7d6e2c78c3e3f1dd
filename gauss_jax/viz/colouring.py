"""Colours that show a match."""

from typing import Any

import numpy as np
lazy from matplotlib.colors import hsv_to_rgb

from gauss_jax.geometry.shape import Shape, finite_part

UNMATCHED = 0.7
View = tuple[Shape, np.ndarray]  # Upright, with an RGB colour for each vertex.


def framed(vertices: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
    """Centred and about one unit across, or else moved as those other points would be."""
    like = vertices if like is None else like
    sample = like[:: 1 + len(like) // 30_000]
    low, high = np.quantile(sample, (0.01, 0.99), axis=0)
    return (vertices - (low + high) / 2) / (high - low).max()


def position_colours(vertices: np.ndarray) -> np.ndarray:
    """Colours that tell left from right, with bands that show small slips."""
    x, y, z = framed(vertices).T
    hue = (np.arctan2(y, 1.5 * x) / (2 * np.pi) + 0.35 * np.hypot(x, y)) % 1
    value = 0.86 + 0.14 * np.cos(28 * y) * np.cos(28 * x)
    return hsv_to_rgb(np.stack([hue, np.clip(0.65 + 1.2 * z, 0.3, 1), value], axis=1))


def match_views(match: Any) -> list[View]:
    """Both shapes of a `Match`, upright and coloured alike; grey where they have no match."""
    a, b = match.a.turned(match.upright_a), match.b.turned(match.upright_b)
    (part, rows), colours = finite_part(a), np.zeros(a.vertices.shape)
    colours[rows] = position_colours(part.vertices)
    return [
        (a, np.where(match.has_match_a[:, None], colours, UNMATCHED)),
        (b, np.where(match.has_match_b[:, None], colours[match.b_to_a], UNMATCHED)),
    ]
