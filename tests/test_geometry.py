import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from gauss_jax.bodies.body import load_body
from gauss_jax.geometry.closest import blended, closest_weights
from gauss_jax.geometry.coarsening import coarsened, connected
from gauss_jax.geometry.local_affine import fit_local_affine
from gauss_jax.geometry.points import centre_by_density, row_matrix
from gauss_jax.geometry.rigid import fit_similarity, nearest_rotations
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import (
    edge_graph,
    face_areas,
    geodesic_diameter,
    outward_faces,
    sample_surface,
)
from gauss_jax.matching.evaluation.scoring import GeodesicError

GENERATORS = st.integers(0, 2**31).map(np.random.default_rng)


@given(GENERATORS)
def test_density_centring_weights_by_the_points_within_reach(rng):
    points = rng.normal(0, 0.05, (60, 3))
    weights = 1 / (cdist(points, points) < 0.05).sum(1)
    np.testing.assert_allclose(centre_by_density(points), points - weights @ points / weights.sum())


@given(GENERATORS)
def test_errors_equal_all_pairs_distances_over_the_largest(rng):
    shape = Shape(rng.normal(size=(40, 3)), rng.integers(40, size=(25, 3)))
    distances = csgraph.floyd_warshall(edge_graph(shape), directed=False)
    diameter = distances[np.isfinite(distances)].max()
    predicted, true = rng.integers(40, size=(2, 30))
    assert geodesic_diameter(edge_graph(shape)) == pytest.approx(diameter)
    np.testing.assert_allclose(
        GeodesicError(shape).errors(predicted, true),
        np.minimum(distances[predicted, true] / diameter, 1),
    )


@given(GENERATORS)
def test_local_fits_recover_an_affine_map(rng):
    points, queries, matrix = (
        rng.normal(size=(30, 3)),
        rng.normal(size=(9, 3)),
        rng.normal(size=(3, 5)),
    )
    kernel = row_matrix(np.argsort(cdist(points, points))[:, :12], rng.uniform(0.1, 1, (30, 12)))
    field = fit_local_affine(points, points @ matrix + 2, rng.uniform(0.1, 1, 30), kernel, 1e-6)
    np.testing.assert_allclose(field.at(queries, np.arange(9)), queries @ matrix + 2, atol=1e-4)


@pytest.mark.parametrize("count", [200, 3000])
def test_surface_samples_are_even_by_area(count):
    body = load_body()
    points = (
        sample_surface(body.template, body.faces, count, np.random.default_rng(0)) @ body.template
    )
    areas, heights = face_areas(body.template, body.faces), body.template[body.faces, 1].mean(1)
    for level in (-0.5, 0, 0.5):
        assert np.mean(points[:, 1] < level) == pytest.approx(
            areas[heights < level].sum() / areas.sum(), abs=0.03
        )


def test_winding_is_turned_outwards_or_found_inconsistent():
    vertices, faces = load_body()[:2]
    np.testing.assert_array_equal(outward_faces(vertices, faces[:, ::-1]), faces)
    assert outward_faces(vertices, np.concatenate([faces[::2, ::-1], faces[1::2]])) is None


@given(st.integers(0, 1000))
def test_closest_points_of_triangles_are_trimeshs(seed):
    rng = np.random.default_rng(seed)
    points, corners = rng.normal(size=(50, 3)), rng.normal(size=(50, 3, 3))
    found = blended(closest_weights(points, corners), corners)
    np.testing.assert_allclose(found, trimesh.triangles.closest_point(corners, points), atol=1e-9)
    corners[:, 2] = corners[:, 1]
    np.testing.assert_allclose(closest_weights(points, corners).sum(1), 1)


@given(st.integers(0, 1000))
def test_rotations_and_similarities_are_recovered(seed):
    rng = np.random.default_rng(seed)
    turns, axes = (Rotation.random(20, rng=rng).as_matrix() for _ in range(2))
    sizes = rng.uniform((0.7, 0.3, -0.05), (2, 1, 0.3), (20, 1, 3))  # Nearly flat, as a ring is.
    matrices = turns @ (axes * sizes) @ axes.swapaxes(1, 2)
    found = nearest_rotations(matrices.transpose(1, 2, 0)).transpose(2, 0, 1)
    np.testing.assert_allclose(found, turns, atol=1e-3)
    points = rng.normal(size=(9, 3))
    motion = fit_similarity(points, 3 * points @ turns[0] + 5, rng.random(9))
    np.testing.assert_allclose(motion.inverse(3 * points @ turns[0] + 5), points, atol=1e-9)


def test_a_coarser_mesh_is_the_same_surface_wound_outwards():
    ball = trimesh.creation.icosphere(4)
    faces = np.where(np.arange(len(ball.faces))[:, None] % 2, ball.faces, ball.faces[:, ::-1])
    coarse = coarsened(connected(Shape(ball.vertices, faces))[0], 300)[0]
    assert 250 < len(coarse.vertices) <= 300
    assert trimesh.Trimesh(*coarse.shape).volume == pytest.approx(ball.volume, rel=0.04)
