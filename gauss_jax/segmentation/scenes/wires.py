"""Generated power lines: along streets, among the trees and houses, or on pylons."""

import numpy as np

from gauss_jax.io.asprs import OTHER, WIRE
from gauss_jax.segmentation.scenes.landforms import Land
from gauss_jax.segmentation.scenes.rows import (
    heading,
    is_solid,
    is_terrain,
    joined,
    log_uniform,
    new_rows,
    only,
)

STREET = 0.75  # The share of lines.
# Return numbers and counts on real wires, and how common each is.
RETURNS, RETURN_SHARES = np.array([(1, 2), (1, 3), (1, 1), (2, 3)]), np.array([12, 3, 2, 1])


def add_power_line(
    rows: np.ndarray, land: Land, density: float, rng: np.random.Generator
) -> np.ndarray:
    centre, frame = land.random_position(rng, 0.4), heading(rng)
    is_street = rng.random() < STREET
    height = rng.uniform(5, 11) if is_street else log_uniform(rng, 12, 45)
    span, arm = height * rng.uniform(4, 9), height * rng.uniform(0.03, 0.15 if is_street else 0.3)
    posts = span * (np.arange(-2 - land.side // span, 3 + land.side // span) + rng.random())
    feet = land.height(centre + posts[:, None] * frame[0])
    sag = height * rng.uniform(0.02, 0.15 if is_street else 0.3)
    per_metre, scatter = density**0.5 * log_uniform(rng, 0.2, 1.3), log_uniform(rng, 0.02, 0.15)

    def wire_height(along: np.ndarray) -> np.ndarray:
        share = (along - posts[0]) / span % 1
        return np.interp(along, posts, feet) + height - 4 * sag * share * (1 - share)

    def hits(start: float, end: float) -> np.ndarray:
        """A thin wire returns only some of the pulses that cross it."""
        along = np.arange(start, end, 1 / per_metre)
        along = along[rng.random(len(along)) < rng.uniform(0.3, 1)]
        return along + rng.normal(0, 0.3 / per_metre, len(along))

    wires, supports = [], []
    tiers = np.arange(rng.integers(1, 4)) * height * rng.uniform(0.06, 0.3 if is_street else 0.17)
    for tier in tiers:
        count = rng.integers(2 - is_street, 5 - is_street)
        for offset in np.linspace(-arm, arm, count) * rng.uniform(0.3 if is_street else 0.6, 1):
            along = hits(-land.side, land.side)
            wires.append(np.column_stack([along, 0 * along + offset, wire_height(along) + tier]))
    for post, foot in zip(posts, feet, strict=True):
        up = rng.random(rng.poisson(density * height**2 / 60 + 1)) ** 0.6
        xy = rng.uniform(-1, 1, (len(up), 2)) * (0.1 + (height > 18) * 3 * (1.2 - up[:, None]))
        xy[:, 1] += (up > 0.85) * rng.uniform(-arm, arm, len(up))  # The cross-arms.
        supports.append(np.column_stack([np.add(xy, (post, 0)), foot + up * (height + tiers[-1])]))
        for _ in range(rng.poisson(1.2) * is_street):  # Service drops, to the houses.
            share = hits(0, length := rng.uniform(8, 30)) / length
            z = foot + height - share * (height - rng.uniform(3, 5)) - 2 * share * (1 - share)
            xy = np.outer(share * length, heading(rng)[0]) + np.array([post, 0])
            wires.append(np.column_stack([xy, z]))

    parts = []
    for xyz, label in ((np.vstack(wires), WIRE), (np.vstack(supports), OTHER)):
        xyz += rng.normal(0, scatter, xyz.shape) * (1, 1, 0.5)
        parts.append(new_rows(centre + xyz[:, :2] @ frame, xyz[:, 2], label))
    line, shares = joined(*parts), rng.dirichlet(RETURN_SHARES)
    line["height"] = line["z"] - land.height(line["xy"])
    line["returns"] = rng.choice(RETURNS, len(line), p=shares)
    line = only(line, (np.abs(line["xy"]).max(1) < land.side / 2) & (line["height"] > 2))

    # Trees are pruned around street wires, if at all, and felled under pylons.
    along, across = ((rows["xy"] - centre) @ frame.T).T
    above = rows["z"] - wire_height(along)
    is_cut = np.abs(across) < arm + rng.uniform(*(-1, 2) if is_street else (1, 8))
    is_cut &= (above > -2) & (above < (tiers[-1] + rng.uniform(1, 9) if is_street else np.inf))
    return joined(only(rows, ~is_cut | is_terrain(rows) | is_solid(rows)), line)
