"""The parts of a template that a fit did not find on its scan."""

import numpy as np

from gauss_jax.bodies.body import load_body, part_names
from gauss_jax.geometry.coarsening import coarsened
from gauss_jax.geometry.points import nearest
from gauss_jax.geometry.surface import vertex_areas
from gauss_jax.matching.embedding import POSITION_SHARE, standardised
from gauss_jax.matching.pipeline.encoding import Encoding

PARTS = 24  # Of a shape that is not a body.
LEAST_FOUND = 0.1  # Of a part's area. One camera sees up to half.


def lost_parts(template: Encoding, is_found: np.ndarray) -> tuple[str, ...]:
    """`is_found` is for each vertex of `template.mesh`."""
    if template.quality.is_rigid:
        return ()
    mesh, rows = template.mesh[0], template.mesh_rows
    if template.quality.body_scale:
        at_rest = template.embedding.values[:, :3] / POSITION_SHARE
        own = part_names()[nearest(at_rest, standardised(load_body().template))]
        names, parts = np.unique(own, return_inverse=True)
        parts = parts[template.owners[rows]]
    else:
        _, middles, parts = coarsened(mesh, PARTS)
        names = np.array([f"around vertex {row}" for row in rows[middles]])
    areas = vertex_areas(mesh.vertices, mesh.faces)
    found, whole = (np.bincount(parts, w, len(names)) for w in (areas * is_found, areas))
    return tuple(names[found < LEAST_FOUND * whole].tolist())
