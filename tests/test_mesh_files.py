"""Polygons, UVs and colours survive reading and writing."""

import numpy as np
import pytest
import trimesh
from PIL import Image
from plyfile import PlyData

from gauss_jax import GaussJaxError
from gauss_jax.io.mesh_writing import write_mesh
from gauss_jax.io.shapes import ShapeFile, read_shape

OBJ = """mtllib skin.mtl
v 0 0 0
v 1 0 0
v 1 1 0
v 0 1 0
v 2 0 1
vt 0 0
vt 0.5 0
vt 0.5 1
vt 0 1
vn 0 0 1
g left
usemtl skin_#2
f 1/1/1 2/2/1 3/3/1 4/4/1
vt 0.75 0
vt 1 0.25
g right
f 2/-2 -1/-1 3/3
"""
CORNER_UVS = [[0, 0], [0.5, 0], [0.5, 1], [0, 1], [0.75, 0], [1, 0.25], [0.5, 1]]
RGB = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255], [51, 102, 153], [0, 0, 0]], np.uint8)


@pytest.mark.parametrize("suffix", [".obj", ".ply"])
def test_a_mesh_keeps_its_polygons_and_uvs(suffix, tmp_path):
    (source := tmp_path / "in.obj").write_text(OBJ)
    (tmp_path / "fits").mkdir()
    moved, out = read_shape(source).vertices + 6e6 + 0.001, tmp_path / f"fits/out{suffix}"
    write_mesh(out, moved, ShapeFile(source).polygons(), RGB, {}, out.parent)
    found = ShapeFile(out).polygons()
    np.testing.assert_allclose(read_shape(out).vertices, moved, atol=1e-5, rtol=0)
    assert (found.corners.tolist(), found.sizes.tolist()) == ([0, 1, 2, 3, 1, 4, 2], [4, 3])
    assert found.uvs[found.uv_corners].tolist() == CORNER_UVS
    np.testing.assert_array_equal(ShapeFile(out).colours(), RGB)
    if suffix == ".ply":
        assert np.concatenate(PlyData.read(out)["face"]["texcoord"]).tolist() == [
            *np.ravel(CORNER_UVS)
        ]
    else:
        assert out.read_text().startswith("mtllib ../skin.mtl\n")
        assert found.statements == ((0, "g left"), (0, "usemtl skin_#2"), (1, "g right"))


@pytest.mark.parametrize("suffix", [".obj", ".glb"])
def test_a_texture_gives_colours_and_uvs(suffix, tmp_path):
    mesh, image = trimesh.creation.icosphere(1), np.zeros((8, 8, 3), np.uint8)
    image[:4, :, 0] = image[4:, :, 2] = 255  # Red above blue.
    is_up = mesh.vertices[:, 1] > 0
    uvs = np.column_stack([np.full(len(is_up), 0.5), np.where(is_up, 0.9, 0.1)])
    white = trimesh.visual.material.SimpleMaterial(Image.fromarray(image), diffuse=[255] * 4)
    mesh.visual = trimesh.visual.TextureVisuals(uvs, white)
    mesh.export(path := tmp_path / f"ball{suffix}")
    colours, polygons = ShapeFile(path).colours(), ShapeFile(path).polygons()
    assert colours.tolist() == np.where(is_up[:, None], RGB[0], RGB[2]).tolist()
    np.testing.assert_allclose(polygons.uvs[polygons.uv_corners], uvs[polygons.corners], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "start", "tail", "expected"),
    [
        ("a.xyz", "", "51 102 153", True),
        ("a.xyz", "", "0.2 0.4 0.6", True),
        ("a.xyz", "", "0.6 0 -0.8", False),
        ("a.csv", "x y z blue green red\n", "153 102 51", True),
        ("a.off", "COFF\n2 0 0\n", "51 102 153 255", True),
        ("a.off", "CNOFF\n2 0 0\n", "0 0 1 0.2 0.4 0.6 1", True),
        ("a.off", "NOFF\n2 0 0\n", "0 0 1", False),
    ],
)
def test_colours_are_told_from_normals(name, start, tail, expected, tmp_path):
    (path := tmp_path / name).write_text(f"{start}0.5 0.25 0.5 {tail}\n0.1 0.7 0.3 {tail}\n")
    found = ShapeFile(path).colours()
    assert found.tolist() == [[51, 102, 153]] * 2 if expected else found is None


def test_an_obj_in_a_linked_folder_finds_its_materials(tmp_path):
    (source := tmp_path / "in.obj").write_text(OBJ)
    (tmp_path / "skin.mtl").touch()
    (tmp_path / "far/away").mkdir(parents=True)
    (link := tmp_path / "link").symlink_to(tmp_path / "far/away")
    write_mesh(
        link / "out.obj", read_shape(source).vertices, ShapeFile(source).polygons(), None, {}, link
    )
    assert ShapeFile(link / "out.obj").polygons().libraries[0].samefile(tmp_path / "skin.mtl")


def test_a_depth_image_is_read_row_by_row_and_a_column_of_times_is_refused(tmp_path):
    image = np.dstack([*np.indices((60, 80)) / 100, np.full((60, 80), 2)])
    image[:5], image[-1] = np.nan, 0
    np.save(path := tmp_path / "a.npy", image)
    found = read_shape(path, allow_missing=True).vertices
    np.testing.assert_array_equal(found[:-80], image.reshape(-1, 3)[:-80])
    assert np.isnan(found[-80:]).all()
    points = np.random.default_rng(0).normal(size=(500, 3))
    for array, cause in (
        (np.c_[np.linspace(0.1, 2, 500), points], "time"),
        ([points] * 9, "shape"),
    ):
        np.save(path, array)
        with pytest.raises(GaussJaxError, match=cause):
            read_shape(path, allow_missing=True)
