"""A folder job reports on every input, and a resumed one equals a fresh one."""

import shutil
import socket
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gauss_jax.batch import journal
from gauss_jax.io.scratch import scratch_folder
from gauss_jax.segmentation.folders import plan
from tests.helpers import ROOT, command
from tests.test_folders import CORNER, SIDE, classes, height, landscape, report, write

XYZ = landscape(4)[0][::6]
NAMES = "0.laz", "0.copc.laz", "1.las", "2.laz", "sub/3.laz"
OPTIONS = (), ("--terrain",), ("--confidence",), ("--keep=2", "--height-above-ground")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    shutil.unpack_archive(ROOT / "tests/stored_runs/format_1.zip", folder)
    return folder / "stpc"


def put(folder, name, version):
    """Version 0 is no file, and 3 a broken one."""
    (path := folder / name).unlink(missing_ok=True)
    index = int(path.name[0])
    if version:
        own = XYZ[(XYZ[:, 0] - CORNER[0]) // SIDE == index][version:] + np.array([0, 0, version])
        write(path, own, np.arange(len(own)) % 2 * 2)
    if version == 3:
        path.write_bytes(path.read_bytes()[:-400])


def run(source, out, *options):
    with suppress(SystemExit):
        command("segment", source, "--out", out, "--votes=1", *options)


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(
            st.dictionaries(st.sampled_from(NAMES), st.integers(0, 3), max_size=3),
            st.sampled_from(OPTIONS),
            st.integers(0, 5),
        ),
        min_size=2,
        max_size=4,
    ),
    st.sampled_from([1, 1500, 10**6]),
)
def test_a_resumed_job_equals_a_fresh_one(tmp_path_factory, model, steps, block_points):
    """Each run is stopped after some results, before it has recorded the last of them."""
    source, out, fresh = (tmp_path_factory.mktemp(name) for name in ("in", "out", "fresh"))
    for name in ("0.copc.laz", *NAMES[2:]):
        put(source, name, 1)
    add = journal.Journal.add
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "BLOCK_POINTS", block_points)
        for changes, options, allowed in steps:
            for name, version in changes.items():
                put(source, name, version)

            def add_or_stop(*arguments, left=iter(range(allowed))):  # noqa: B008
                if next(left, None) is None:
                    raise KeyboardInterrupt
                add(*arguments)

            patch.setattr(journal.Journal, "add", add_or_stop)
            run(source, out, "--model", model, *options)
        patch.setattr(journal.Journal, "add", add)
        for folder in (out, fresh):
            run(source, folder, "--model", model, *options)
    ours, theirs = (
        {name: row | {"seconds": 0} for name, row in report(own).items()} for own in (out, fresh)
    )
    assert ours == theirs
    assert {*ours} == {p.relative_to(source).as_posix() for p in source.rglob("*.la?")}
    for path in fresh.rglob("[0-9]*"):
        assert (out / path.relative_to(fresh)).read_bytes() == path.read_bytes()


def test_every_input_has_a_row(tmp_path, model):
    source, out = tmp_path / "in", tmp_path / "out"
    for folder in (source, source / "in place", tmp_path / "elsewhere"):
        put(folder, "1.las", 1)
    np.save(source / "in place/cloud.npy", XYZ)
    run(source / "in place", source / "in place", "--model", model)
    (source / "linked").symlink_to(tmp_path / "elsewhere")
    (source / "loop").symlink_to(source)
    for name in ("gone.laz", "gone"):
        (source / name).symlink_to(tmp_path / "nowhere")
    for name in ("scan.e57", "notes.txt"):
        (source / name).write_text("text")
    run(source, out, "--model", model)
    assert {name: row["status"] for name, row in report(out).items()} == {
        **dict.fromkeys(["1.las", "in place/1.las", "in place/cloud.npy", "linked/1.las"], "done"),
        **dict.fromkeys(["gone", "scan.e57", "notes.txt"], "left out"),
        "gone.laz": "failed",
    }


def test_a_job_leaves_the_live_scratch_folders_of_others(tmp_path, model, monkeypatch):
    put(tmp_path / "in", "1.las", 1)
    (inner := tmp_path / "out/2023").mkdir(parents=True)
    with scratch_folder(inner) as near:
        with monkeypatch.context() as patch:
            patch.setattr(socket, "gethostname", lambda: "another")
            far = (held := scratch_folder(inner)).__enter__()
        command("segment", tmp_path / "in", "--out", tmp_path / "out", "--model", model)
        assert near.is_dir()
        assert far.is_dir()
        held.__exit__(None, None, None)


def test_two_dates_that_overlap_are_not_pooled(tmp_path):
    xy = CORNER[:2] + np.random.default_rng(0).uniform(0, SIDE, (4000, 2))
    for year, shift, rise in ((2019, 0, 0), (2024, 0.63 * SIDE, 2)):
        own = np.add(xy, (shift, 0))
        write(tmp_path / f"in/{year}/site.laz", np.column_stack([own, height(own) + rise]))
    command("segment", tmp_path / "in", "--out", tmp_path / "out", "--votes=1")
    for year in (2019, 2024):
        assert np.mean(classes(tmp_path / f"out/{year}/site.laz") == 2) > 0.97
