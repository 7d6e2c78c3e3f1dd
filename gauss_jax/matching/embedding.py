"""A template's canonical embedding, in which distance is close to geodesic distance."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from gauss_jax.geometry.points import farthest_points
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import edge_graph, geodesics, graph_of
from gauss_jax.matching.pipeline.samples import RADIUS

GEODESIC_DIMENSIONS = 9
LANDMARKS = 200
POSITION_SHARE, GEODESIC_SHARE = 0.75, 0.65


class Template(NamedTuple):
    embedding: np.ndarray  # (vertices, embedding)
    anchors: np.ndarray  # (anchors, embedding): the classes that the network chooses between


def standardised(vertices: np.ndarray) -> np.ndarray:
    """Centred, at standard size. Times `POSITION_SHARE`, they begin a template's embedding."""
    landmarks = farthest_points(vertices, LANDMARKS)
    centred = vertices - vertices[landmarks].mean(0)
    return centred * RADIUS / np.sqrt(np.square(centred[landmarks]).sum(1).mean())


def build_template(shape: Shape, anchors: int, graph: csr_array | None = None) -> Template:
    """Landmark MDS (de Silva and Tenenbaum 2004) keeps touching parts apart; the coordinates keep
    thin parts round."""
    landmarks = farthest_points(shape.vertices, LANDMARKS)
    vertices = standardised(shape.vertices)
    own = Shape(vertices, shape.faces)
    edges = (
        edge_graph(own) if graph is None else graph_of(vertices, np.column_stack(graph.nonzero()))
    )
    distances = geodesics(edges, landmarks)
    apart = cdist(vertices[landmarks], vertices) + RADIUS  # Stands in between components.
    squared = np.where(np.isfinite(distances), distances, apart) ** 2
    among = squared[:, landmarks]
    centring = np.eye(LANDMARKS) - 1 / LANDMARKS
    values, vectors = np.linalg.eigh(-0.5 * centring @ among @ centring)
    values, vectors = values[-GEODESIC_DIMENSIONS:], vectors[:, -GEODESIC_DIMENSIONS:]
    vectors *= np.sign(vectors[0])  # Libraries differ in the signs that they return.
    spread = -0.5 * (squared.T - among.mean(0)) @ (vectors / np.sqrt(np.maximum(values, 1e-6)))
    embedding = np.concatenate([POSITION_SHARE * vertices, GEODESIC_SHARE * spread], axis=1).astype(
        np.float32
    )
    return Template(embedding, embedding[farthest_points(embedding, anchors)])
