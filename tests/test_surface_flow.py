"""Calculus on meshes, and the surface flow that lines up their ridges and hollows."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.sparse.linalg import splu

import gauss_jax
from gauss_jax.geometry.calculus import Calculus
from gauss_jax.geometry.coarsening import connected
from gauss_jax.geometry.points import nearest, unit
from gauss_jax.geometry.shape import Shape
from gauss_jax.matching.pipeline.encoding import ShapeQuality, build_encoding
from gauss_jax.matching.pipeline.maps import match_encodings
from gauss_jax.matching.pipeline.samples import draw_samples
from tests.scans import A

BALL = trimesh.creation.icosphere(4, 0.5)


def test_curvatures_are_those_of_a_torus():
    torus = trimesh.creation.torus(1, 0.25, 120, 40)
    points = np.array(torus.vertices)
    found = Calculus(connected(Shape(points, torus.faces))[0]).curvatures(0.001)
    from_axis = np.hypot(points[:, 0], points[:, 1])
    np.testing.assert_allclose(found[:, 0], 4, rtol=0.02)
    np.testing.assert_allclose(found[:, 1], 4 * (from_axis - 1) / from_axis, atol=0.05)


def test_height_on_a_sphere_has_its_known_gradient_and_decay():
    surface = Calculus(connected(Shape(BALL.vertices, BALL.faces))[0])
    height, normals = surface.vertices[:, 2:], unit(surface.vertices)
    expected = (0, 0, 1) - normals * normals[:, 2:]
    np.testing.assert_allclose(surface.gradient(height)[..., 0], expected, atol=0.025)
    # It is an eigenfunction, with the value 2 / radius².
    np.testing.assert_allclose(surface.blur(0.2)(height), height / (1 + 8 * 0.2**2), atol=0.003)


def bumpy(seed, stretch, misplaced):
    """A ball with bumps, whose embeddings are off by about `misplaced`; and its true directions."""
    directions = unit(BALL.vertices @ trimesh.transformations.euler_matrix(stretch, 0, 0)[:3, :3])
    peaks = unit(np.random.default_rng(seed).normal(size=(60, 3)))
    radii = 0.5 + 0.03 * np.exp(60 * (directions @ peaks.T - 1)).sum(1, keepdims=True)
    shape = Shape(radii * directions * (1, 1, stretch), BALL.faces)
    samples = draw_samples(shape, 1000, "ball")[0]
    own = unit(samples.original(samples.points) / (1, 1, stretch))
    embedding = 0.5 * unit(own + 2 * misplaced * np.sin(2 * own[:, [1, 2, 0]]))
    ones, quality = np.ones(len(own)), ShapeQuality(1, "", np.eye(3), uses_flow=True)
    return build_encoding(samples, embedding, 0.03 * ones, ones, quality), directions


def plain(encoding):
    return replace(encoding, quality=encoding.quality._replace(uses_flow=False))


@pytest.fixture(scope="module")
def first():
    return bumpy(0, 1, 0)


def test_the_flow_corrects_embeddings_that_are_off(first):
    (a, own), (b, theirs) = first, bumpy(0, 1.2, 0.04)
    flowed, plain_match = (match_encodings(a, side, True) for side in (b, plain(b)))

    def miss(found, source, target):
        return np.linalg.norm(target[found] - target[nearest(source, target)], axis=1).mean()

    assert miss(flowed.a_to_b, own, theirs) < miss(plain_match.a_to_b, own, theirs) / 2
    assert miss(flowed.b_to_a, theirs, own) < miss(plain_match.b_to_a, theirs, own) / 2


def test_unrelated_curvature_changes_nothing(first):
    a, b = first[0], bumpy(1, 1.2, 0)[0]
    flowed, plain_match = (match_encodings(a, side, True) for side in (b, plain(b)))
    np.testing.assert_array_equal(flowed.a_to_b, plain_match.a_to_b)


def test_a_model_of_true_correspondences_ignores_curvature():
    assert not gauss_jax.load("human").encode(A).quality.uses_flow


def test_each_factorisation_is_freed_by_the_thread_that_made_it(monkeypatch):
    """SciPy leaks those that are not."""
    made, freed = [], []

    class Watched:
        def __init__(self, *arguments, **options):
            self.solve = splu(*arguments, **options).solve
            made.append(threading.get_ident())

        def __del__(self):
            freed.append(threading.get_ident())

    monkeypatch.setattr("gauss_jax.geometry.calculus.splu", Watched)
    match_encodings(bumpy(0, 1, 0)[0], bumpy(0, 1.2, 0.04)[0], True)
    assert len(set(made)) == 2
    assert sorted(freed) == sorted(made)
