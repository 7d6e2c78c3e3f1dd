"""Colours from textures and materials, in files that are built here by their specifications."""

import io
import json
import struct

import numpy as np
import pytest
from PIL import Image

from gauss_jax import GaussJaxError
from gauss_jax.io.shapes import ShapeFile

RED, GREEN, BLUE, WHITE = [255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255]
QUARTERS = Image.fromarray(np.array([[RED, GREEN], [BLUE, WHITE]], np.uint8))
TRIANGLE = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]], "<f4")
OBJ = "mtllib a.mtl\n" + "".join(f"v {x} {y} {z}\n" for z in (0, 1) for x, y, _ in TRIANGLE)
OBJ += "vt 0.1 0.1\nusemtl skin\nf 1/1 2/1 3/1\nusemtl plain\nf 4 5 6\n"


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("tex/a b.png", BLUE),
        (r"tex\a b.png", BLUE),
        ("-s 1 1 1 tex/a b.png", BLUE),
        ("-blendu on -s 7 1 -o 0 0.5 0 tex/a b.png", GREEN),
        ("tex/none.png", None),
    ],
)
def test_an_obj_with_a_texture_and_a_plain_material(statement, expected, tmp_path):
    (tmp_path / "tex").mkdir()
    QUARTERS.save(tmp_path / "tex/a b.png")
    (tmp_path / "a.obj").write_text(OBJ)
    (tmp_path / "a.mtl").write_text(
        f"newmtl skin\nKd 0 0 0\nmap_Kd {statement}\nnewmtl plain\nKd 0.2 0.4 0.6\n"
    )
    file = ShapeFile(tmp_path / "a.obj")
    assert [path.suffix for path in file.side_files()] == [".mtl", ".png"]
    if expected:
        assert file.colours().tolist() == [expected] * 3 + [[51, 102, 153]] * 3
    else:
        with pytest.raises(GaussJaxError, match=r"none.png: this texture is missing"):
            file.colours()


def ply(comments, elements, rows):
    axes = "".join(f"property float {axis}\n" for axis in "xyz")
    vertices = "".join(f"{k} {k % 2} {k // 3}\n" for k in range(6))
    header = f"ply\nformat ascii 1.0\n{comments}element vertex 6\n{axes}{elements}end_header\n"
    return header + vertices + rows


def test_a_ply_with_two_textures(tmp_path):
    QUARTERS.save(tmp_path / "a.png")
    QUARTERS.rotate(180).save(tmp_path / "é.png")
    faces = "element face 2\nproperty list uchar int vertex_indices\n"
    faces += "property list uchar float texcoord\nproperty int texnumber\n"
    rows = f"3 0 1 2 6 {'0.1 ' * 6}0\n3 3 4 5 6 {'0.1 ' * 6}1\n"
    comments = "comment TextureFile a.png\ncomment TextureFile é.png\n"
    (tmp_path / "a.ply").write_text(ply(comments, faces, rows))
    assert ShapeFile(tmp_path / "a.ply").colours().tolist() == [BLUE] * 3 + [GREEN] * 3


def test_triangle_strips_are_a_mesh(tmp_path):
    strips = "element tristrips 1\nproperty list int int vertex_indices\n"
    (tmp_path / "a.ply").write_text(ply("", strips, "9 0 1 2 3 4 -1 3 4 5\n"))
    faces = ShapeFile(tmp_path / "a.ply").shape.faces
    assert faces.tolist() == [[0, 1, 2], [1, 3, 2], [2, 3, 4], [3, 4, 5]]


@pytest.mark.parametrize("tail", ["51 102 153 255", "7 51 102 153"])
def test_a_seventh_column_is_alpha_or_intensity(tail, tmp_path):
    (tmp_path / "a.xyz").write_text(f"0.5 0.25 0.5 {tail}\n0.1 0.7 0.3 {tail}\n")
    assert ShapeFile(tmp_path / "a.xyz").colours().tolist() == [[51, 102, 153]] * 2


def glb(path, material, **attributes):
    QUARTERS.save(image := io.BytesIO(), "PNG")
    arrays = {"POSITION": TRIANGLE} | {k: np.array([v] * 3, "<f4") for k, v in attributes.items()}
    parts = [array.tobytes() for array in arrays.values()] + [image.getvalue()]
    starts = np.cumsum([0, *map(len, parts)]).tolist()
    primitive = {"attributes": {name: k for k, name in enumerate(arrays)}, "material": 0}
    gltf = {
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "materials": [{"pbrMetallicRoughness": material}],
        "textures": [{"source": 0}],
        "images": [{"bufferView": len(arrays)}],
        "bufferViews": [
            {"byteOffset": starts[k], "byteLength": len(p)} for k, p in enumerate(parts)
        ],
        "accessors": [
            {"bufferView": k, "count": 3, "componentType": 5126, "type": f"VEC{array.shape[1]}"}
            for k, array in enumerate(arrays.values())
        ],
    }
    text = json.dumps(gltf).encode()
    path.write_bytes(
        struct.pack("<4sIII4s", b"glTF", 2, 0, len(text), b"JSON")
        + text
        + bytes(8)
        + b"".join(parts)
    )
    return ShapeFile(path)


def test_glb_colours_are_linear_and_multiply_the_material(tmp_path):
    file = glb(tmp_path / "a.glb", {"baseColorFactor": [1, 0.5, 1, 1]}, COLOR_0=(0.5, 1, 0.2159, 1))
    assert file.colours().tolist() == [[188, 188, 128]] * 3


@pytest.mark.parametrize(
    ("reference", "uv", "expected"),
    [
        ({}, (0.1, 0.1), RED),
        ({"texCoord": 1}, (0.9, 0.1), GREEN),
        ({"transform": {"scale": [1, 6], "offset": [0.5, 0]}}, (0.6, 0.6), WHITE),
        ({"transform": {"rotation": np.pi / 2}}, (0.1, -0.1), BLUE),
    ],
)
def test_glb_textures_follow_their_coordinate_set_and_transform(reference, uv, expected, tmp_path):
    texture = {"index": 0, "extensions": {"KHR_texture_transform": reference.get("transform", {})}}
    material = {"baseColorTexture": texture | reference}
    file = glb(tmp_path / "a.glb", material, TEXCOORD_0=(0.1, 0.1), TEXCOORD_1=(0.9, 0.1))
    assert file.colours().tolist() == [expected] * 3
    np.testing.assert_allclose(file.polygons().uvs[0], (uv[0], 1 - uv[1]), atol=1e-6)
