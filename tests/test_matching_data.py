import jax
import numpy as np
import pytest
from scipy.io import savemat
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

import gauss_jax
from gauss_jax import GaussJaxError
from gauss_jax.bodies.body import joint_transforms, load_body, skin
from gauss_jax.geometry.points import centre_by_density
from gauss_jax.geometry.shape import Shape
from gauss_jax.io.ply import write_ply
from gauss_jax.matching.data.collection import generated_members, read_collection
from gauss_jax.matching.evaluation.protocol import PAPER, Benchmark, scored_shapes
from gauss_jax.matching.evaluation.scoring import paper_pairs
from gauss_jax.matching.paper.batches import pair_batches
from gauss_jax.matching.template.families import FolderFamily
from gauss_jax.matching.template.model import principal_frame
from gauss_jax.training.definition import SHORT_NAMES
from gauss_jax.training.runs import open_run
from tests.helpers import ROOT, assert_identical, tiny_config
from tools.convert_shrec19 import convert


def batch(step, *overrides):
    config = tiny_config("pair", "data.points=1000", *overrides)
    return pair_batches(config)(step)


def test_a_batch_is_a_function_of_seed_and_step():
    assert_identical(batch(3), batch(3))
    assert not np.allclose(batch(3)["x"], batch(4)["x"])
    assert not np.allclose(batch(3)["x"], batch(3, "seed=1")["x"])


@pytest.mark.parametrize("override", ["data.noise=0.0", "data.noise=0.02", "data.resample=True"])
def test_both_directions_hold_the_same_pairs_of_points(override):
    pair = {name: array[0] for name, array in batch(0, override).items()}
    forward, backward = (
        np.hstack([pair["x"], pair["x_target"]]),
        np.hstack([pair["y_target"], pair["y"]]),
    )
    np.testing.assert_array_equal(np.unique(forward, axis=0), np.unique(backward, axis=0))
    assert not np.allclose(forward, backward)


def test_an_epoch_shows_each_surreal_shape_once_moved_rigidly(tmp_path):
    shapes = np.random.default_rng(0).normal(0, 0.1, (12, 50, 3))
    np.save(tmp_path / "12k_shapes_train.npy", shapes)
    np.save(tmp_path / "12k_shapes_test.npy", shapes[:2] + 1)
    batches = [batch(step, f"data.path={tmp_path}") for step in (0, 1)]
    shown = np.concatenate([b[side] for b in batches for side in "xy"])
    np.testing.assert_allclose(
        sorted(pdist(s).sum() for s in shown), sorted(pdist(s).sum() for s in shapes), rtol=1e-5
    )
    np.testing.assert_allclose(centre_by_density(shown[0]), shown[0], atol=1e-6)


def test_bending_an_elbow_turns_the_hand_about_it_and_nothing_else():
    body, turn = load_body(), Rotation.from_rotvec([0.3, -0.8, 0.2])
    elbow = body.joint("lowerarm01.L")
    rotations = np.tile(np.eye(3), (1, len(body.joints), 1, 1))
    rotations[0, elbow] = turn.as_matrix()
    posed = skin(body, np.zeros((1, 64)), joint_transforms(body, rotations, body.joints))[0]
    hand, rest = body.template[:, 0] > 0.48, body.template[:, 0] < 0.2
    np.testing.assert_allclose(
        posed[hand],
        turn.apply(body.template[hand] - body.joints[elbow]) + body.joints[elbow],
        atol=1e-4,
    )
    np.testing.assert_allclose(posed[rest], body.template[rest], atol=1e-4)


def test_the_principal_frame_ignores_rotation_and_scale():
    points = generated_members("test", 2)[0].shape.vertices
    moved = 7 * Rotation.from_rotvec([2, 1, -1]).apply(points) + 3
    frames = [
        jax.jit(principal_frame)(p, flip) for p, flip in ((points, 1), (moved, 1), (points, 2))
    ]
    np.testing.assert_allclose(frames[0][0], frames[1][0], atol=1e-3)
    assert not np.allclose(frames[0][0], frames[2][0], atol=0.1)
    assert [np.linalg.det(rotation) for _, rotation in frames] == pytest.approx([1, 1, 1], abs=1e-4)


def test_the_papers_pairs_start_as_numpys_legacy_stream_does():
    assert paper_pairs(100)[:3] == [(44, 47), (64, 67), (67, 9)]


def test_vts_files_give_reordered_meshes_the_same_places(tmp_path):
    vertices, faces = generated_members("test", 2)[0].shape
    (tmp_path / "corres").mkdir()
    for index in range(3):
        order = np.random.default_rng(index).permutation(1000)
        write_ply(tmp_path / f"{index}.ply", Shape(vertices[order], np.argsort(order)[faces]))
        np.savetxt(tmp_path / f"corres/{index}.vts", np.argsort(order) + 1, "%d")
    for member in read_collection(tmp_path):
        np.testing.assert_array_equal(member.shape.vertices[member.ground_truth], vertices)
    drawn = FolderFamily(
        tiny_config("template", f"data.path={tmp_path}"), read_collection(tmp_path)
    )(0)
    assert np.corrcoef(drawn["points"][0, :, 1], drawn["embedding"][0, :, 1])[0, 1] > 0.999
    (tmp_path / "corres/1.vts").unlink()
    with pytest.raises(GaussJaxError, match=r"1.ply: has no .vts"):
        read_collection(tmp_path)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs").glob("*.py")), ids=lambda path: path.stem
)
def test_configs_load_by_name_and_are_locked(path):
    config = gauss_jax.load_config(path.stem)
    assert config.task in SHORT_NAMES
    with pytest.raises(AttributeError):
        config.train.stpes = 1


def test_shrec_files_are_converted_to_count_from_0(tmp_path):
    vertices, faces = generated_members("test", 2)[0].shape
    for name in "12":
        stored = {
            "Shape_df": {"VERT": vertices, "TRIV": faces + 1.0},
            "smpl_matches": [[5], [1], [1000]],
        }
        savemat(tmp_path / f"{name}.mat", stored)
        convert(tmp_path / f"{name}.mat", tmp_path / "out")
    for member in read_collection(tmp_path / "out"):
        assert member.ground_truth.tolist() == [4, 0, 999]
        np.testing.assert_array_equal(member.shape.faces, faces)


@pytest.mark.parametrize("resample", [False, True])
def test_below_the_vertex_count_each_shape_has_points_of_its_own(resample):
    pair = {k: a[0] for k, a in batch(0, "data.points=100", f"data.resample={resample}").items()}
    assert np.isin(pair["x_target"][:, 0], pair["y"][:, 0]).mean() < 0.3


def test_the_rotated_test_leaves_no_axis_in_place(stored_runs):
    benchmark = Benchmark(scored_shapes(open_run(stored_runs / "pair"), None), 20)
    for plain, turned in zip(*(benchmark.trials(PAPER[k]) for k in (0, 2)), strict=True):
        for before, after in ((plain.a, turned.a), (plain.b, turned.b)):
            assert np.abs(after.vertices - before.vertices).max(0).min() > 1e-3
