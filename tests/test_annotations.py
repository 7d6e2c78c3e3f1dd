"""Values and landmarks stay with their points."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gauss_jax import GaussJaxError, Match
from gauss_jax.geometry.shape import Shape
from gauss_jax.matching.commands.landmarks import paired, read_landmarks, write_matched
from gauss_jax.matching.commands.values import read_values, write_values

SHAPE, ORDER = Shape(np.arange(12.0).reshape(4, 3)), np.arange(4)[::-1]
SURE = np.full(4, 0.5)
ALL = np.ones(4, bool)
MATCH = Match(
    *(SHAPE, SHAPE, ORDER, ORDER, SURE, SURE, ALL, ALL),
    *(SHAPE.vertices, SHAPE.vertices, np.eye(3), np.eye(3), 1.0, ()),
)


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "in.csv").write_bytes(text.encode())
        return tmp_path / "in.csv"

    return write


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("v0\nv1\nv2\nv3\n \n", ["v0", "v1", "v2", "v3"]),
        ("label\nv0\nv1\nv2\n\n", ["v0", "v1", "v2", ""]),
        ("\ufeffweight\r\n1\r\n\r\n3\r\n4\r\n\r\n", ["1", "", "3", "4"]),
        ("\narm\narm\nleg", ["", "arm", "arm", "leg"]),
        ("background\npart1\npart2\npart2\n", ["background", "part1", "part2", "part2"]),
        ("NA\n2\n3\n4\n", ["NA", "2", "3", "4"]),
        ("limb\narm\narm\nleg\nleg\n", ["arm", "arm", "leg", "leg"]),
    ],
)
def test_line_i_belongs_to_point_i(text, expected, file):
    assert read_values(file(text), 4).rows.tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "1\n2\n3\n4\n5\n",
        "label\n1\n2\n3\n",
        "head\narm\narm\nleg\n\n",
        "1\n2\n",
        '0\n1\n2\n3\n""\n',
    ],
)
def test_values_that_could_be_a_row_off_are_refused(text, file):
    with pytest.raises(GaussJaxError, match=r"rows|header"):
        read_values(file(text), 4)


@given(
    st.lists(st.sampled_from(["1", "2.5", "", "arm", "NA"]), min_size=4, max_size=4),
    st.booleans(),
    st.integers(1, 3),
)
def test_values_are_never_shifted(tmp_path_factory, values, has_header, ends):
    path = tmp_path_factory.getbasetemp() / "values.txt"
    path.write_text("\n".join(["label"] * has_header + values) + "\n" * ends)
    try:
        assert read_values(path, 4).rows.tolist() == values
    except GaussJaxError:
        assert not all(value[:1].isdigit() for value in values)


@pytest.mark.parametrize(
    "text",
    [
        "1 # nose\n3 # =wrist\n",
        "name,index\nnose,1\n=wrist,3\n",
        "id;vertex;name\n7;1;nose\n8;3;=wrist\n",
        "name,z,y,x\nnose,5,4,3.1\n=wrist,11,10,9\n",
        "nose 3 4 5\n=wrist 9 10 11\n",
    ],
)
def test_landmarks_keep_their_names_as_text(text, file, tmp_path):
    write_matched(read_landmarks(file(text), SHAPE, "A"), MATCH, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "point,x,y,z,confidence,name",
        "2,6.0,7.0,8.0,0.5,nose",
        "0,0.0,1.0,2.0,0.5,'=wrist",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "name,index\nnose,1o\nhead,1\n",
        "nose,NA\nhead,NA\n",
        "nose 1 2\nhead 3 0\n",
        "1 2\n3 0\n",
        "1\n4\n",
        "index,vert\n0,3\n1,2\n",
    ],
)
def test_doubtful_landmarks_are_refused(text, file):
    with pytest.raises(GaussJaxError, match=r"in.csv"):
        read_landmarks(file(text), SHAPE, "A")


def test_transferred_text_is_no_formula(file, tmp_path):
    write_values(read_values(file("a,-1\n=1+1,-2\na,-3\na,-4\n"), 4), MATCH, tmp_path)
    assert (tmp_path / "b_values.csv").read_text() == "a,-4\na,-3\n'=1+1,-2\na,-1\n"


def test_what_has_no_match_is_marked(file, tmp_path):
    some = np.array([True, False, True, True])
    match = replace(MATCH, has_match_a=some, has_match_b=some)
    for line, absent in (("arm", "NA"), ("3", "-1"), ("0.5 2", "nan nan"), ("arm,3", "NA,NA")):
        write_values(read_values(file(f"{line}\n" * 4), 4), match, tmp_path)
        assert (tmp_path / "b_values.csv").read_text().splitlines() == [line, absent, line, line]
    write_matched(read_landmarks(file("1\n"), SHAPE, "A"), match, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("-1,nan,nan,nan")
    for values, mark in ((np.arange(4), -1), (np.arange(4, dtype="u1"), 255), ([*"abcd"], "")):
        assert match.transfer(values).tolist() == [values[3], mark, values[1], values[0]]
    assert np.isnan(match.transfer(np.ones((4, 2)), smooth=True)).tolist() == [
        [not s] * 2 for s in some
    ]


def test_landmarks_are_paired_by_name_or_else_in_order(file):
    def pairs(own, theirs):
        found = paired(*(read_landmarks(file(t), SHAPE, "A") for t in (own, theirs)), "scan.csv")
        return found.vertices.tolist(), found.positions[:, 0].tolist()

    assert pairs("nose 0\nchin 1\ntoe 2\n", "toe 3.5 4 5\nnose 9 10 11\n") == ([2, 0], [3.5, 9])
    assert pairs("0\n2\n", "3\n1\n") == ([0, 2], [9, 3])
    assert pairs("hip 0.9 1 2\nnose 3 4 5\n", "hip 1\nnose 2\n") == ([1], [6])  # A joint's centre.
    for theirs in ("ear 1\n", "nose 1\nnose 2\n", "1\n"):
        with pytest.raises(GaussJaxError, match=r"scan.csv"):
            pairs("nose 0\nchin 1\n", theirs)


def test_landmarks_pair_by_their_numbers_under_any_heading(file):
    def vertices(own, theirs):
        found = paired(*(read_landmarks(file(t), SHAPE, "A") for t in (own, theirs)), "scan.csv")
        return found.vertices.tolist()

    for heading in ("marker", "No", "Landmark ID", "Punkt"):
        own = f"{heading},x,y,z\n1,0,1,2\n2,3,4,5\n"
        assert vertices(own, f"{heading},x,y,z\n02,3,4,5\n01,0,1,2\n") == [1, 0]
    numbered = "No,x,y,z\n1,0,1,2\n2,3,4,5\n"
    for theirs in (
        "id,landmark,index\n1,2,1\n2,1,0\n",
        "F-2,1\nF-1,0\n",
        ",Punkt,x,y,z\n0,2,3,4,5\n1,1,0,1,2\n",
    ):
        assert vertices(numbered, theirs) == [1, 0]
    assert vertices("name,index\n1.1,0\n1.2,1\n", "name,index\n1.2,1\n1.1,0\n") == [1, 0]
    for theirs in ("No,index\n2,1\n,0\n", "No,index\n2,1\n2,0\n"):
        with pytest.raises(GaussJaxError, match=r"scan.csv"):
            vertices(numbered, theirs)
    named = "no,name,x,y,z\n1,nose,0,1,2\n2,,3,4,5\n"
    assert vertices(named, "no,name,x,y,z\n2,,3,4,5\n1,nose,0,1,2\n") == [1, 0]
    for own, theirs in (("nose,0\n,1\n", ",1\nnose,0\n"), ("0\n1\n", "no,index\n2,3\n1,0\n")):
        with pytest.raises(GaussJaxError, match="name or number them all"):
            vertices(own, theirs)


@pytest.mark.parametrize(
    "text",
    [
        "name,index\nleft wrist,NA\nrib 2,1\n",
        "left wrist,\nrib 2,1\n",
        "NA left wrist\n1 rib 2\n",
        "name\tindex\nleft wrist\tNA\nrib 2\t1\n",
        "left wrist 0 0 0\nrib 2 3 4 5\n",
        "name;x;y;z\nleft wrist;NA;NA;NA\nrib 2;3,0;4,0;5,0\n",
        "point,x,y,z,confidence,name\n-1,nan,nan,nan,0.0,left wrist\n1,3,4,5,0.9,rib 2\n",
    ],
)
def test_a_landmark_that_was_never_placed_is_named_and_left_out(text, file, caplog):
    theirs = read_landmarks(file(text), SHAPE, "A")
    assert "left out: left wrist" in caplog.text
    pairs = paired(read_landmarks(file("2 Rib 2\n3 left wrist\n"), SHAPE, "A"), theirs, "scan")
    assert (pairs.vertices.tolist(), pairs.positions.tolist()) == ([2], [[3, 4, 5]])


@pytest.mark.parametrize(("system", "signs"), [("LPS", (1, 1, 1)), ("RAS", (-1, -1, 1))])
def test_slicer_markups_are_read_in_their_coordinate_system(system, signs, tmp_path):
    x, y, z = position = (SHAPE.vertices[2] * signs).tolist()
    points = [{"label": "a", "position": position}, {"label": "b", "positionStatus": "undefined"}]
    markups = {"markups": [{"coordinateSystem": system, "controlPoints": points}]}
    (tmp_path / "a.mrk.json").write_text(json.dumps(markups))
    (tmp_path / "a.fcsv").write_text(
        f"# CoordinateSystem = {system}\n1,{x},{y},{z},0,0,0,1,1,1,0,a,,\n"
    )
    for name, placed in (("a.mrk.json", [True, False]), ("a.fcsv", [True])):
        found = read_landmarks(tmp_path / name, SHAPE, "A")
        assert (found.positions[0].tolist(), found.names[0]) == ([6, 7, 8], "a")
        assert found.is_placed.tolist() == placed
