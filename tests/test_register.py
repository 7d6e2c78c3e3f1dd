"""Registration with the shipped matcher, through the interfaces that users call."""

import csv

import numpy as np
import pytest
import trimesh
from PIL import Image
from plyfile import PlyData
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import gauss_jax
from gauss_jax.bodies.body import load_body
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import directed_edges, vertex_areas, vertex_normals
from gauss_jax.io.ply import colour_columns, write_ply
from gauss_jax.io.shapes import read_shape
from gauss_jax.matching.evaluation.fits import surface_errors
from tests.helpers import command, refusal
from tests.scans import B, chair, cloud_of, part_of

REST = load_body().rest
CLOUD, AREAS, HEIGHTS = cloud_of(B, 20_000), vertex_areas(*B), REST.vertices[:, 1]


def error(vertices, rows=slice(None)):
    return np.average(np.linalg.norm(vertices - B.vertices, axis=1)[rows], weights=AREAS[rows])


def edge_lengths(vertices):
    return np.linalg.norm(np.subtract(*vertices[directed_edges(REST.faces).T]), axis=1)


@pytest.fixture(scope="module")
def plain():
    return gauss_jax.register(REST, CLOUD)


def test_the_fit_lies_on_the_scan_in_its_frame(plain):
    turn = Rotation.from_rotvec([2, -1, 1])
    fit = gauss_jax.register(REST, (1000 * turn.apply(B.vertices) + 6e6, B.faces))
    for vertices in (plain.vertices, turn.inv().apply(fit.vertices - 6e6) / 1000):
        assert error(vertices) < 0.012
        assert surface_errors(Shape(vertices, REST.faces), B)["surface distance"] < 0.001
    assert 0.1 < fit.distance < 1
    assert np.average(fit.seen, weights=AREAS) > 0.95
    assert not fit.low_confidence


def test_seams_pieces_and_mixed_winding_do_not_tear_the_template():
    faces = np.where(np.arange(len(REST.faces))[:, None] % 3, REST.faces, REST.faces[:, ::-1])
    soup = REST.vertices[faces].reshape(-1, 3)
    button = REST.vertices[700] + 0.004 * np.eye(3)
    vertices = np.vstack([soup, button, REST.vertices[700] - 0.003])
    fit = gauss_jax.register((vertices, np.arange(len(soup) + 3).reshape(-1, 3)), CLOUD)
    joined = np.empty_like(REST.vertices)
    joined[faces.ravel()] = fit.vertices[: len(soup)]
    np.testing.assert_array_equal(joined[faces.ravel()], fit.vertices[: len(soup)])
    assert error(joined) < 0.012
    assert np.linalg.norm(fit.vertices[-4:] - joined[700], axis=1).max() < 0.012


def test_what_the_scan_lacks_is_unseen_and_keeps_its_shape():
    is_kept = np.quantile(HEIGHTS, 0.2) < HEIGHTS
    fit = gauss_jax.register(REST, cloud_of(part_of(B, is_kept), 15_000))
    assert np.average(fit.seen == is_kept, weights=AREAS) > 0.93
    assert error(fit.vertices, is_kept) < 0.02
    assert np.isnan(fit.distances[~fit.seen]).all()
    assert not fit.vertex_confidence[~fit.seen].any()
    ratios = (edge_lengths(fit.vertices) / edge_lengths(REST.vertices))[
        ~is_kept[REST.faces.ravel()]
    ]
    assert np.quantile(ratios, 0.98) / np.quantile(ratios, 0.02) < 1.4


def test_a_floor_and_hair_draw_no_spikes(plain):
    rng = np.random.default_rng(0)
    floor = rng.uniform(-1, 1, (9000, 3)) * (1, 0.001, 1) + (0, B.vertices[:, 1].min(), 0)
    hair = B.vertices[HEIGHTS.argmax()] + rng.normal(0, 0.04, (500, 3))
    fit = gauss_jax.register(REST, np.vstack([CLOUD, floor, hair]))
    assert KDTree(CLOUD).query(fit.vertices)[0].max() < 0.05
    assert (edge_lengths(fit.vertices) - edge_lengths(plain.vertices)).max() < 0.025


def test_a_landmark_pulls_its_surroundings(plain):
    vertex = KDTree(REST.vertices).query((0, np.median(HEIGHTS), 0.3))[1]
    spot = B.vertices[
        np.abs(np.linalg.norm(B.vertices - B.vertices[vertex], axis=1) - 0.05).argmin()
    ]
    fit = gauss_jax.register(REST, CLOUD, landmarks={vertex: spot})
    assert np.linalg.norm(fit.vertices[vertex] - spot) < 0.004
    assert (edge_lengths(fit.vertices) - edge_lengths(plain.vertices)).max() < 0.025
    with pytest.raises(gauss_jax.GaussJaxError, match="far from the scan"):
        gauss_jax.register(REST, CLOUD, landmarks={vertex: 1000 * spot})


def test_a_sequence_is_steady_yet_follows_a_leap(plain):
    again = cloud_of(B, 20_000, seed=1)
    alone, chained = (gauss_jax.register(REST, again, previous=p).vertices for p in (None, plain))
    moves = [np.linalg.norm(v - plain.vertices, axis=1).mean() for v in (alone, chained)]
    assert moves[1] < 0.5 * moves[0]
    assert error(gauss_jax.register(REST, CLOUD, previous=REST.vertices).vertices) < 0.012


def test_a_chair_gets_low_confidence():
    fit = gauss_jax.register(REST, chair())
    assert fit.low_confidence
    assert fit.vertex_confidence.max() < 0.5
    assert np.isfinite(fit.vertices).all()


def test_the_command_fits_a_folder_with_colours_and_landmarks(tmp_path):
    template, scans, out = tmp_path / "template.obj", tmp_path / "scans", tmp_path / "out"
    trimesh.Trimesh(*REST, process=False).export(template)
    scans.mkdir()
    rgb = colour_columns(255 * (CLOUD - CLOUD.min(0)) / np.ptp(CLOUD, axis=0))
    write_ply(scans / "frame2.ply", Shape(CLOUD), **rgb)
    np.save(scans / "frame10.npy", cloud_of(part_of(B, np.median(HEIGHTS) < HEIGHTS), 9000))
    (scans / "frame3.ply").write_text("broken")
    (marks := tmp_path / "marks.csv").write_text(
        f"top,{HEIGHTS.argmax()}\n=toe,{HEIGHTS.argmin()}\n"
    )
    arguments = "register", template, scans, "--out", out, "--sequence", "--landmarks", marks
    with pytest.raises(SystemExit):
        command(*arguments, "--format", "ply")

    def table(name):
        return list(csv.DictReader((out / name).read_text().splitlines()))

    statuses = {row["file"]: row["status"] for row in table("report.csv")}
    assert statuses == {"frame2.ply": "done", "frame3.ply": "failed", "frame10.npy": "done"}
    fit, stored = read_shape(out / "frame2.ply"), PlyData.read(out / "frame2.ply")["vertex"]
    np.testing.assert_array_equal(fit.faces, REST.faces)
    assert error(fit.vertices) < 0.012
    seen = stored["seen"] > 0
    assert np.corrcoef(stored["green"][seen], fit.vertices[seen, 1])[0, 1] > 0.999
    assert [int(row["seen"]) for row in table("frame2.vertices.csv")] == stored["seen"].tolist()
    top, toe = table("frame10.landmarks.csv")
    assert abs(float(top["y"]) - B.vertices[HEIGHTS.argmax(), 1]) < 0.03
    assert (toe["name"], toe["x"], toe["confidence"]) == ("'=toe", "nan", "0.0")
    assert (out / "frame10.png").exists()

    before = (out / "frame10.ply").read_bytes(), (out / "frame2.ply").stat().st_mtime_ns
    (out / "frame10.ply").unlink()
    with pytest.raises(SystemExit):
        command(*arguments, "--format", "ply")
    assert before == ((out / "frame10.ply").read_bytes(), (out / "frame2.ply").stat().st_mtime_ns)


def test_refusals_leave_nothing_behind(tmp_path, capsys):
    write_ply(mesh := tmp_path / "mesh.ply", REST)
    write_ply(cloud := tmp_path / "cloud.ply", Shape(CLOUD))
    (notes := tmp_path / "notes.obj").write_text("mine")
    for template, out, cause in (
        (cloud, tmp_path / "fit.obj", "must be a mesh"),
        (mesh, tmp_path / "fit.stl", ".obj or .ply"),
        (mesh, cloud, "also an input"),
        (mesh, notes, "another kind"),
    ):
        assert cause in refusal(capsys, "register", template, cloud, "--out", out)
    assert {*tmp_path.iterdir()} == {mesh, cloud, notes}


def test_a_landmark_that_contradicts_the_match_is_left_out(plain):
    top, toe, hand = HEIGHTS.argmax(), HEIGHTS.argmin(), REST.vertices[:, 0].argmax()
    landmarks = {top: B.vertices[top], toe: B.vertices[toe], hand: B.vertices[toe]}
    fit = gauss_jax.register(REST, CLOUD, landmarks=landmarks)
    assert fit.landmarks_left_out == (f"vertex {hand}",)
    assert np.linalg.norm(fit.vertices[hand] - plain.vertices[hand]) < 0.01


def test_loose_pieces_stay_over_their_skin():
    normals = vertex_normals(*REST)
    under = np.argsort(KDTree(REST.vertices).query(REST.vertices + 0.03 * normals)[0])
    under = under[np.abs(REST.vertices[under, 0]) < 0.25][::25][:30]  # In folds, such as armpits.
    pieces = (REST.vertices + 0.006 * normals)[under, None] + 0.002 * np.eye(3)
    faces = np.vstack([REST.faces, len(HEIGHTS) + np.arange(90).reshape(-1, 3)])
    fit = gauss_jax.register((np.vstack([REST.vertices, *pieces]), faces), CLOUD)
    nearest = KDTree(REST.vertices).query(pieces[:, 0])[1]
    assert np.linalg.norm(fit.vertices[-90::3] - fit.vertices[nearest], axis=1).max() < 0.015


def test_missing_points_keep_their_rows_and_a_changed_texture_is_noticed(tmp_path):
    scans, out, is_missing = tmp_path / "scans", tmp_path / "out", np.arange(len(HEIGHTS)) == 5
    template, scan = (np.where(is_missing[:, None], np.nan, own.vertices) for own in (REST, B))
    write_ply(tmp_path / "template.ply", Shape(template, REST.faces))
    scans.mkdir()
    lines = ["mtllib a.mtl", "vt 0 0", *(f"v {x} {y} {z}" for x, y, z in scan)]
    (scans / "a.obj").write_text(
        "\n".join(lines + [f"f {a}/1 {b}/1 {c}/1" for a, b, c in B.faces + 1])
    )
    (scans / "a.mtl").write_text("newmtl skin\nmap_Kd a.png\n")
    for red in (10, 200):
        Image.new("RGB", (4, 4), (red, 0, 0)).save(scans / "a.png")
        command("register", tmp_path / "template.ply", scans, "--out", out)
        assert np.median(PlyData.read(out / "a.ply")["vertex"]["red"]) == red
    fit = read_shape(out / "a.ply", allow_missing=True).vertices
    np.testing.assert_array_equal(np.isnan(fit).any(1), is_missing)
    assert error(fit, ~is_missing) < 0.012


@pytest.mark.slow
def test_units_keep_a_fit_at_life_size():
    assert error(gauss_jax.register(REST, 1000 * CLOUD, units="mm").vertices / 1000) < 0.012
    with pytest.raises(gauss_jax.GaussJaxError, match=r"is 0\.[23]\d* times life size"):
        gauss_jax.register(REST, CLOUD, units="ft")
    assert "times life size" in gauss_jax.match(REST, CLOUD, units="ft").warnings[0]


def test_a_limb_that_is_not_found_is_named(plain):
    is_kept = REST.vertices[:, 0] < REST.vertices[:, 0].max() - 0.15  # x is to the body's left.
    lost = gauss_jax.register(REST, cloud_of(part_of(B, is_kept), 15_000)).lost_parts
    assert {"left hand"} <= {*lost} <= {"left hand", "left forearm"}
    assert plain.lost_parts == ()


@pytest.mark.slow
def test_a_floor_and_a_wall_are_both_left_out():
    rng, low = np.random.default_rng(0), B.vertices.min(0)
    floor = rng.uniform((-1.2, 0, -0.1), (1.2, 0.004, 1.5), (20_000, 3)) + low * (0, 1, 1)
    wall = rng.uniform((-1.2, 0, -0.1), (1.2, 2.2, -0.096), (20_000, 3)) + low * (0, 1, 1)
    fit = gauss_jax.register(REST, np.vstack([CLOUD, floor, wall]))
    assert error(fit.vertices) < 0.02
    assert not fit.low_confidence
