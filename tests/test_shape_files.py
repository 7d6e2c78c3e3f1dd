import contextlib
import json
import os
import pickle
import struct
import zipfile

import numpy as np
import pytest
import scipy.io
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from gauss_jax import GaussJaxError
from gauss_jax.geometry.shape import Shape
from gauss_jax.io.labelled import write_labelled
from gauss_jax.io.ply import write_ply
from gauss_jax.io.points import read_points
from gauss_jax.io.shapes import ShapeFile, read_arrays, read_shape
from gauss_jax.io.torch_file import read_state_dict
from gauss_jax.matching.paper.state_dict import import_state_dict
from tests.helpers import ROOT

# Vertex 2 is used by no face, and vertex 5 repeats vertex 0.
VERTICES = np.array([[0, 0, 0.5], [1.5, 0, 0], [9, 9, 9], [1, 1, -2.25], [0, 1, 0], [0, 0, 0.5]])
FACES = [[0, 1, 3], [0, 3, 4], [5, 4, 1]]


def rows(template, end="\n"):
    return "".join(template.format(*vertex, i=i) + end for i, vertex in enumerate(VERTICES))


PLY_HEADER = (
    "ply\nformat ascii 1.0\nelement vertex 6\nproperty float x\nproperty float y\n"
    "property float z\nelement face 2\nproperty list uchar int vertex_indices\nend_header\n"
)
MESHES = {
    "seams.obj": "mtllib gone.mtl\n"
    + rows("v {} {} {} 1 0 0")
    + "vt 0 0\nf 1/1 2/1 4/1 5/1\nf 6//1 5//1 2//1",
    "relative.OBJ": "\ufeff"
    + rows("v\t{} {} {}", "\r\n")
    + "f -6 -5 -3 \\\r\n -2\r\nf -1 -2 -5 # last\r\n",
    "colours.off": "COFF\n# made by hand\n6 2 0\n\n"
    + rows("{} {} {} 9 9 9 255")
    + "4 0 1 3 4 255 0 0\n3 5 4 1",
    "joined.off": "OFF6 3 0\n" + rows("{} {} {}") + "3 0 1 3\n3 0 3 4\n3 5 4 1\n",
    "quads.ply": PLY_HEADER + rows("{} {} {}") + "4 0 1 3 4\n3 5 4 1\n",
}
TABLES = {
    "plain.xyz": rows("{} {} {}"),
    "count.pts": "6\n" + rows("{} {} {} -12 255 0 0"),
    "excel.CSV": "\ufeffX,Y,Z\r\n" + rows("{},{},{}", "\r\n") + ",,\r\n",
    "german.csv": "Scan 7\nx;y;z\n" + rows("{};{};{}").replace(".", ","),
    "spaced.txt": "# comment\n\n" + rows("  {}, {}, {}", "\n\n"),
    "tabs.txt": "//X\tY\tZ\tname\n" + rows("{}\t{}\t{}\tleft arm"),
    "named.csv": "id,z (m),y (m),x (m)\n" + rows("p{i},{2},{1},{0}"),
    "indexed.csv": rows('"{i}","{}","{}","{}"'),
    "pandas.csv": ",0,1,2\n" + rows("{i},{},{},{}"),
    "time.csv": "GpsTime,Northing,Easting,Height\n" + rows("9{i}.5,{1},{0},{2}"),
    "units.csv": "intensity,x,y,z\n-,m,m,m\n" + rows("7,{},{},{}"),
    "zyx.csv": "z,y,x,comment\n# from the survey\n"
    + rows("{2},{1},{0},").replace(",\n", ",a\n", 2),
    "commented.xyz": "# columns: z y x\n" + rows("{2} {1} {0} # point {i}"),
    "survey.csv": "id,easting,northing,height\n" + rows("1{i}7,{},{},{}"),
    "hashed.csv": "id,x,y,z\n" + rows("#{i},{},{},{}"),
    "suffixed.csv": "z_m,y_m,x_m\n" + rows("{2},{1},{0},"),
    "ordered.csv": "Exported 2024-05-01 12:30:00\n% column order: z y x\n" + rows("{2},{1},{0}"),
    "described.txt": rows("{} {} {} TOP OF BANK").replace("OF BANK", '12" OAK x', 2),
    "quoted.csv": rows('"{}";"{}";"{}"').replace(".", ",").replace(";", ","),
}


@pytest.mark.parametrize("name", MESHES | TABLES)
def test_text_files_keep_their_vertices_in_order(name, tmp_path):
    (tmp_path / name).write_bytes((MESHES | TABLES)[name].encode())
    shape = read_shape(tmp_path / name)
    np.testing.assert_array_equal(shape.vertices, VERTICES)
    assert shape.faces.tolist() == FACES if name in MESHES else shape.faces is None


@given(
    st.lists(
        st.tuples(*[st.floats(-1e7, 1e7).map(lambda v: f"{v:.4f}")] * 3),
        min_size=2,
        max_size=9,
        unique=True,
    ),
    st.sampled_from([",", ";", "\t", " ", ", "]),
    st.permutations(["x", "y", "z", "time", "name"]),
    st.none()
    | st.tuples(
        st.integers(0, 99), st.sampled_from(["", "NA", "nan", '"', "1,234", "1 2", "-", "#N/A"])
    ),
)
@settings(max_examples=300)
def test_a_table_gives_every_row_in_place_or_a_refusal(
    tmp_path_factory, points, separator, names, damage
):
    cells = [dict(zip("xyz", point, strict=True), time="5.5", name="p") for point in points]
    if damage:
        cells[damage[0] % len(cells)]["xyz"[damage[0] % 3]] = damage[1]
    path = tmp_path_factory.getbasetemp() / "table.txt"
    path.write_text(
        "\n".join(map(separator.join, [names, *([row[n] for n in names] for row in cells)]))
    )
    if damage:
        with pytest.raises(GaussJaxError):
            read_arrays(path)
    else:
        np.testing.assert_array_equal(read_arrays(path)[0], np.array(points, float))


@pytest.mark.parametrize("columns", ["4,3,2", "D, c,b"])
def test_columns_settle_what_a_header_does_not(columns, tmp_path):
    (tmp_path / "a.csv").write_text("a,b,c,d\n" + rows("7,{2},{1},{0}"))
    np.testing.assert_array_equal(read_shape(tmp_path / "a.csv", columns).vertices, VERTICES)
    with pytest.raises(GaussJaxError, match="does not name three"):
        read_shape(tmp_path / "a.csv", "a,b,9")


def test_a_headers_units_are_used(tmp_path):
    (tmp_path / "a.txt").write_text("X (ft) Y (ft) Z [m]\n" + rows("{} {} {}"))
    np.testing.assert_allclose(
        next(read_points(tmp_path / "a.txt")).xyz, VERTICES * (0.3048, 0.3048, 1)
    )


@pytest.mark.parametrize("row", ["#####,2.5,3.5", "#NV,2.5,3.5", "12.5,,", "NA,,"])
def test_a_damaged_row_is_no_comment_or_title(row, tmp_path):
    for parts in ([row, rows("{},{},{}")], [rows("{},{},{}"), row]):
        (tmp_path / "a.csv").write_text("\n".join(parts))
        with pytest.raises(GaussJaxError, match="not a whole row"):
            read_arrays(tmp_path / "a.csv")


@pytest.mark.parametrize("corner", [(0, 0, 0), (5e5, 4e6, 100)])
def test_a_time_or_an_id_is_never_x(corner, tmp_path):
    rng = np.random.default_rng(0)
    xyz, times = corner + rng.uniform(0, (90, 90, 9), (99, 3)), rng.uniform(0, 60, (99, 1))
    ids = np.arange(99)[:, None]
    for columns in ([times, xyz], [ids, times, xyz], [times + 3e5, xyz[:, :2], xyz[:, 2:].round()]):
        np.savetxt(tmp_path / "a.txt", np.hstack(columns), "%.3f")
        np.save(tmp_path / "a.npy", np.hstack(columns))
        for name in ("a.txt", "a.npy"):
            with pytest.raises(GaussJaxError, match="an id or a time"):
                read_shape(tmp_path / name)
    np.savetxt(tmp_path / "a.txt", np.hstack([xyz, times / 60]))
    np.testing.assert_array_equal(read_shape(tmp_path / "a.txt").vertices, xyz)


def test_arrays_give_the_right_count_or_a_refusal(tmp_path):
    points = np.random.default_rng(0).normal(0, (9, 9, 1, 0.1, 5), (3200, 5)).astype("f4")
    np.save(tmp_path / "a.npy", points[:, :4].T)
    points[:, :4].tofile(tmp_path / "a.bin")
    for name in ("a.npy", "a.bin"):
        np.testing.assert_array_equal(next(read_points(tmp_path / name)).xyz, points[:, :3])
    for width in (3, 5):
        points[:, :width].tofile(tmp_path / "a.bin")
        with pytest.raises(GaussJaxError, match="numbers to a point"):
            next(read_points(tmp_path / "a.bin"))


def test_glb_primitives_come_in_order_with_their_true_positions(tmp_path):
    parts = [
        np.array([[32767, 0, 0, 0], [0, -32767, 0, 0], [0, 0, 0, 0]], "<i2"),  # Padded to 8 bytes.
        np.eye(3, dtype="<f4"),
        np.array([2], "<u4"),
        np.array([7, 8, 9], "<f4"),
    ]
    starts = np.cumsum([0, *(part.nbytes for part in parts)]).tolist()
    sparse = {
        "count": 1,
        "indices": {"bufferView": 2, "componentType": 5125},
        "values": {"bufferView": 3},
    }
    gltf = {
        "scenes": [{"nodes": [1, 2]}],
        "nodes": [
            {"mesh": 0, "scale": [2, 2, 2]},
            {"children": [0], "translation": [0, 0, 1]},
            {"mesh": 1},
        ],
        "meshes": [{"primitives": [{"attributes": {"POSITION": index}}]} for index in (0, 1)],
        "accessors": [
            {"bufferView": 0, "componentType": 5122, "count": 3, "normalized": True},
            {"bufferView": 1, "componentType": 5126, "count": 3, "sparse": sparse},
        ],
        "bufferViews": [{"byteStride": 8}, *({"byteOffset": start} for start in starts[1:4])],
    }

    def read():
        text, binary = json.dumps(gltf).encode(), b"".join(part.tobytes() for part in parts)
        header = struct.pack("<4sIII4s", b"glTF", 2, 0, len(text), b"JSON")
        (tmp_path / "a.glb").write_bytes(
            header + text + struct.pack("<I4s", len(binary), b"BIN") + binary
        )
        return read_shape(tmp_path / "a.glb")

    assert read().vertices.tolist() == [
        [2, 0, 1],
        [0, -2, 1],
        [0, 0, 1],
        [1, 0, 0],
        [0, 1, 0],
        [7, 8, 9],
    ]
    assert read().faces.tolist() == [[0, 1, 2], [3, 4, 5]]
    gltf["nodes"][0]["skin"] = 0
    assert read().vertices[0].tolist() == [1, 0, 0]
    gltf["extensionsRequired"] = ["KHR_draco_mesh_compression"]
    with pytest.raises(GaussJaxError, match="draco"):
        read()


def test_accents_in_a_ply_header_are_read_and_kept(tmp_path):
    comment = "comment TextureFile Körper.png\n".encode()
    text = MESHES["quads.ply"].encode().replace(b"element", comment + b"element", 1)
    (tmp_path / "a.ply").write_bytes(text)
    write_labelled(tmp_path / "a.ply", tmp_path / "b.ply", np.arange(6), {})
    assert comment in (tmp_path / "b.ply").read_bytes()
    np.testing.assert_array_equal(read_shape(tmp_path / "b.ply").vertices, VERTICES)


def test_binary_files_keep_their_vertices_in_order(tmp_path):
    write_ply(tmp_path / "a.ply", Shape(VERTICES, np.array(FACES)))
    np.savez(tmp_path / "a.npz", vertices=VERTICES, faces=FACES)
    scipy.io.savemat(
        tmp_path / "a.mat", {"surface": {"VERT": VERTICES, "TRIV": np.add(FACES, 1.0)}}
    )
    trimesh.Trimesh(VERTICES, FACES, process=False).export(tmp_path / "a.glb")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_shape(path).vertices, VERTICES)
        assert read_shape(path).faces.tolist() == FACES
    assert trimesh.load_mesh(tmp_path / "a.ply", process=False).faces.tolist() == FACES


def test_stl_vertices_are_numbered_by_first_appearance(tmp_path):
    trimesh.Trimesh(VERTICES, FACES, process=False).export(tmp_path / "a.stl")
    np.testing.assert_array_equal(read_shape(tmp_path / "a.stl").vertices, VERTICES[[0, 1, 3, 4]])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xyz", "", "empty"),
        ("a.xyz", "1 2 3\n4 nan 6\n", "line 2 is not a whole row"),
        ("a.xyz", "1 2 3\nnan nan nan\n", "line 2 is not a whole row"),
        ("a.csv", "1,2,3\nnan,nan,nan\n4,5,6\n", "line 2 is not a whole row"),
        ("a.csv", "x,y,z\nn/a,2,3\n4,5,6\n", "line 2 is not a whole row"),
        ("a.csv", "x,y,z\n#DIV/0!,2,3\n4,5,6\n", "line 2 is not a whole row"),
        ("a.csv", "1,2,3\n#N/A,2,3\n4,5,6\n", "line 2 is not a whole row"),
        ("a.xyz", "1 2 3\n4 5", "missing"),
        ("a.xyz", "1 2 3\n" * 30, "all points are equal"),
        ("a.pts", "9\n1 2 3\n4 5 6\n", "announces 9"),
        ("a.ply", MESHES["seams.obj"], "cannot be read as PLY"),
        ("a.obj", MESHES["quads.ply"], "no points"),
        ("a.obj", rows("v {} {} {}") + "f 1 2 7", "it has 6 vertices"),
        ("a.off", "OFF\n1000000000 0 0\n1 2 3", "truncated"),
        ("a.ply", PLY_HEADER.replace("face 2", "face 1000000000"), "truncated"),
        ("a.e57", "x", "unsupported extension; convert it"),
        ("a.xyz", "0 1 2\n3.5 4 5\n", "may be a point or the columns' numbers"),
        ("a.csv", "1,2,3\n4,5,6\nnan,nan,nan\n", "line 3"),
        ("a.csv", "1,2,3\n,,\n4,5,6\n", "line 2"),
        ("a.csv", ",,\n1,2,3\n4,5,6\n", "line 1"),
        ("a.csv", 'x,y,z,n\n1,2,3,"a\n4,5,6,b\n7,8,9,c"\n', "line 2"),
        ("a.csv", "1.5,2,3\n2,016,5,6\n", "line 2"),
        ("a.xyz", "1 2 3\n2,016 5 6\n", "2,016 may mark decimals or thousands"),
        ("a.csv", "a,b,c,d\n1,2,3,4\n5,6,7,8\n", "1: a = 1, 2: b = 2.*--columns 2,3,4"),
        ("a.csv", "id,x,y\n1,2,3\n5,6,7\n", "does not name one x, one y and one z"),
        ("a.csv", "x,y,z\n1,2,3,4\n5,6,7,8\n", "names 3 columns, but the rows have 4"),
        ("a.xyz", "71 1.5 2.5 3.5\n12 4.5 5.5 6.5\n", "may be an id"),
        ("a.xyz", "".join(f"9.{i:02}5 {i % 3} {i % 5} 0.5\n" for i in range(30)), "or a time"),
        ("a.xyz", "1\0 \x002\0 \x003\0", "UTF-16"),
    ],
)
def test_bad_files_are_refused_by_name_and_cause(name, text, cause, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(GaussJaxError, match=f"{name}.*{cause}"):
        read_shape(tmp_path / name)


def test_no_file_runs_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.save(tmp_path / "a.npy", np.array([Trap()]))
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        archive.writestr("a/data.pkl", pickle.dumps({"weight": Trap()}))
    with pytest.raises(GaussJaxError):
        read_shape(tmp_path / "a.npy")
    with pytest.raises(GaussJaxError, match=r"asks to run .*mkdir"):
        read_state_dict(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


EDITS = st.lists(
    st.tuples(
        st.floats(0, 1),
        st.integers(0, 4),
        st.binary(max_size=4) | st.sampled_from([b"9999999999", b"-", b"\n", b"\xff\xff\xff\x7f"]),
    ),
    min_size=1,
    max_size=4,
)


def edited(data, edits):
    for where, removed, inserted in edits:
        start = int(where * len(data))
        data = data[:start] + inserted + data[start + removed :]
    return data


@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "300")))
@given(st.sampled_from(sorted(MESHES | TABLES)), EDITS)
def test_mangled_shapes_are_refused_or_valid(tmp_path_factory, name, edits):
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(edited((MESHES | TABLES)[name].encode(), edits))
    with contextlib.suppress(GaussJaxError):
        vertices, faces = read_shape(path)
        assert np.isfinite(vertices).all()
        assert faces is None or 0 <= faces.min() <= faces.max() < len(vertices)


@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "300")) // 3)
@given(EDITS)
def test_mangled_state_dicts_are_refused_or_valid(tmp_path_factory, edits):
    path = tmp_path_factory.getbasetemp() / "mangled.pt"
    with (
        zipfile.ZipFile(ROOT / "tests/reference/dot_only.pt") as source,
        zipfile.ZipFile(path, "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name, edited(source.read(name), edits * name.endswith(".pkl")))
    with contextlib.suppress(GaussJaxError):
        config, variables = import_state_dict(path)
        assert variables["params"]["lift_0"]["kernel"].shape == (3, config.model.lift_widths[0])


@pytest.mark.parametrize("name", ["human_neutral.obj", "test_scan.obj"])
def test_real_obj_files_have_one_row_per_v_line(name, real_data):
    path = real_data / "matching/everyday_files" / name
    lines = [line.split()[1:4] for line in path.read_text().splitlines() if line.startswith("v ")]
    np.testing.assert_array_equal(read_shape(path).vertices, np.array(lines, float))


@pytest.mark.parametrize(("encoding", "end"), [("ascii", "\n"), ("ascii", " \r\n"), ("binary", "")])
def test_an_organised_pcd_keeps_its_pixels_and_colours(encoding, end, tmp_path):
    header = (
        "# .PCD v0.7\nVERSION 0.7\nFIELDS x y z rgba\nSIZE 4 4 4 4\nTYPE F F F U\nCOUNT 1 1 1 1\n"
        f"WIDTH 2\nHEIGHT 2\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS 4\nDATA {encoding}\n"
    )
    rows = [(1, 2, 3, 0xFF102030), (np.nan, np.nan, np.nan, 0), (0, 0, 0, 0), (4, 5, 6, 0xFFFF0001)]
    text = "".join(" ".join(map(str, row)) + end for row in rows).encode()
    body = text if encoding == "ascii" else np.array(rows, "<f4,<f4,<f4,<u4").tobytes()
    (path := tmp_path / "a.pcd").write_bytes(header.encode() + body)
    file = ShapeFile(path, allow_missing=True)
    np.testing.assert_array_equal(file.shape.vertices, [(1, 2, 3), *[[np.nan] * 3] * 2, (4, 5, 6)])
    assert file.colours()[[0, 3]].tolist() == [[16, 32, 48], [255, 0, 1]]
    path.write_bytes(header.replace("POINTS 4", "POINTS 5").encode() + body)
    with pytest.raises(GaussJaxError, match="announces 5 points"):
        ShapeFile(path)
