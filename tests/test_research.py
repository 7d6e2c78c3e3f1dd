"""Changing the papers' networks from outside, one's own meshes, and the way out."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.spatial.distance import cdist

import gauss_jax
from gauss_jax import GaussJaxError, tasks
from gauss_jax.bodies.creatures import creature
from gauss_jax.geometry.points import longest_axis_up
from gauss_jax.io.ply import write_ply
from gauss_jax.io.torch_file import read_state_dict
from gauss_jax.layers.gaussian import Kernel
from gauss_jax.layers.local_attention import Neighbourhood
from gauss_jax.matching.paper.network import PairNetwork
from gauss_jax.matching.pipeline.encoding import ShapeQuality, build_encoding
from gauss_jax.matching.pipeline.network import Network
from gauss_jax.matching.pipeline.samples import draw_samples
from gauss_jax.training.metrics import read_metrics
from gauss_jax.training.migrations import migrated_record
from gauss_jax.training.names import named_class
from gauss_jax.training.runs import open_run, work_path
from gauss_jax.training.stored import flatten
from tests.helpers import ROOT, command, refusal, tiny, tiny_config

RESEARCH = ROOT / "tests/research"
POINTS = np.random.default_rng(0).normal(0, 0.3, (2, 30, 3)).astype("f4")


@pytest.fixture
def importable(monkeypatch):
    monkeypatch.syspath_prepend(RESEARCH)


def new_process(*arguments, path=RESEARCH, folder=None):
    """`gauss-jax ...`, with the working folder on Python's path as under `python -m`."""
    program = [sys.executable, "-c", "from gauss_jax.cli import main; main()", *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (path, ROOT)))}
    return subprocess.run(program, env=environment, cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def named_run(tmp_path_factory):
    config = tiny_config("pair", "model.module=my_research:Shifted")
    config.model.kernel, config.loss.module = "my_research:Cauchy", "my_research:WithConstant"
    with config.unlocked():
        config.model.shift, config.loss.constant = 0.5, 7.0
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(RESEARCH)
        gauss_jax.train(config, run := tmp_path_factory.mktemp("named") / "run")
    return run


@pytest.mark.xdist_group("named")
def test_a_named_model_kernel_and_loss_are_honoured(named_run, importable):
    for row in read_metrics(work_path(named_run)):
        terms = {name: value for name, value in row.items() if name.startswith("loss/")}
        assert terms["loss/constant"] == pytest.approx(7)
        assert row["loss"] == pytest.approx(sum(terms.values()))
    run, named = open_run(named_run), gauss_jax.load(named_run).remap(*POINTS)[0]
    cauchy, gaussian = (
        PairNetwork(tiny_config("pair", *kernel), run.variables).remap(*POINTS)[0]
        for kernel in (["model.kernel=my_research:Cauchy"], [])
    )
    np.testing.assert_allclose(named, cauchy + 0.5, atol=1e-6)
    assert np.abs(cauchy - gaussian).max() > 1e-3


@pytest.mark.xdist_group("named")
def test_a_new_process_scores_a_named_model_or_names_the_missing_module(
    named_run, importable, tmp_path
):
    command("export", "--workdir", named_run, "--out", tmp_path / "run.npz")
    arguments = "evaluate", "--model", tmp_path / "run.npz", "--limit=1", "--out", tmp_path / "out"
    refused = new_process(*arguments, path=tmp_path / "nowhere")
    assert refused.returncode == 1
    assert "there is no module my_research" in refused.stderr
    assert "Traceback" not in refused.stderr
    assert new_process(*arguments).returncode == 0
    found = json.loads((tmp_path / "out/evaluation.json").read_text())["headline"]
    here = gauss_jax.evaluate(tmp_path / "run.npz", out=tmp_path / "here", limit=1)
    assert found == pytest.approx(here.data["headline"])


@pytest.mark.xdist_group("named")
def test_code_that_comes_with_a_run_is_not_imported(named_run, tmp_path):
    run = shutil.copytree(named_run, tmp_path / "download")
    (run / "my_research.py").write_text("open('was_run', 'w')")
    refused = new_process("evaluate", "--workdir", ".", path=tmp_path / "nowhere", folder=run)
    assert "lies with the run itself" in refused.stderr
    assert not (run / "was_run").exists()


@pytest.mark.slow
def test_a_named_segmentation_model_and_loss_are_honoured(importable, tmp_path):
    names = "model.module=my_research:LastClass", "loss.module=my_research:SmallEmbedding"
    gauss_jax.train(tiny_config("stpc", *names, "train.steps=1"), tmp_path / "run")
    assert read_metrics(work_path(tmp_path / "run"))[0]["loss/size"] > 0
    np.save(tmp_path / "cloud.npy", 20 * POINTS[0])
    arguments = tmp_path / "cloud.npy", "--model", tmp_path / "run", "--out", tmp_path / "out.txt"
    assert new_process("segment", *arguments).returncode == 0
    last = gauss_jax.load(tmp_path / "run").codes[-1]
    assert (np.loadtxt(tmp_path / "out.txt", ndmin=2)[:, -1] == last).all()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("os:system", "part of Python itself"),
        ("antigravity:Kernel", "part of Python itself"),
        ("pip.__main__:Kernel", "a script cannot be imported"),
        ("numpy:load", "not a subclass"),
        ("numpy:ndarray", "not a subclass"),
        ("numpy:Kernel", "numpy has no Kernel"),
        ("no_such_module:Kernel", "no module no_such_module"),
        ("../file.py:Kernel", "package.module:Name"),
        ("numpy:linalg.norm", "package.module:Name"),
    ],
)
def test_a_name_must_lead_to_the_right_kind_of_class(name, cause):
    with pytest.raises(GaussJaxError, match=cause):
        named_class("model.kernel", name, Kernel)


def test_a_kernel_whose_method_is_misspelt_is_not_trained_as_a_gaussian(importable, tmp_path):
    config = tiny_config("pair")
    config.model.kernel = "my_research:Misspelt"
    with pytest.raises(GaussJaxError, match="overrides neither"):
        gauss_jax.train(config, tmp_path / "run")


def test_a_setting_that_the_named_class_lacks_is_refused(importable):
    config = tiny_config("pair", "loss.module=my_research:WithConstant")
    with config.unlocked():
        config.loss.konstant = 2.0
    with pytest.raises(GaussJaxError, match=r"loss\.konstant is not a field of WithConstant"):
        tasks.build_task(config)


def test_a_neighbourhood_takes_another_kernel(importable):
    kernel = named_class("kernel", "my_research:Cauchy", Kernel)()
    expected = 1 / (1 + cdist(POINTS[0], POINTS[0], "sqeuclidean") / 0.2**2)
    found = Neighbourhood.of(POINTS[0], [0.2], kernel=kernel).kernel[0]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


class Descriptors(Network):
    """Its first three channels say nothing."""

    reads_any_frame = False

    def encode(self, shape, name):
        samples = draw_samples(shape, 600, name)[-1]
        embedding = np.column_stack([0 * samples.points, samples.points])
        ones, quality = (
            np.ones(len(embedding)),
            ShapeQuality(1.0, "", longest_axis_up(samples.points)),
        )
        return build_encoding(samples, embedding, 0.01 * ones, ones, quality)

    def encode_pairs(self, reference, others):
        for other in others:
            yield self.encode(*reference), self.encode(*other), other[1]


def test_a_descriptor_network_needs_no_positions_in_its_first_channels():
    a = creature(np.random.default_rng(0))
    order = np.random.default_rng(1).permutation(len(a.vertices))
    found = gauss_jax.match(a, b := a.vertices[order][:-50], Descriptors())
    misses = np.linalg.norm(b[found.a_to_b] - a.vertices, axis=1)
    assert misses.mean() < 0.01 * np.ptp(a.vertices, axis=0).max()


@pytest.mark.slow
def test_own_meshes_train_alike_in_any_units_and_under_their_own_name(tmp_path):
    shapes = [creature(np.random.default_rng(index)) for index in range(6)]
    (tmp_path / "herd").mkdir()
    for index, shape in enumerate(shapes):
        write_ply(tmp_path / f"herd/{index}.ply", shape)
    millimetres = np.array([1000 * shape.vertices + 5e4 for shape in shapes])
    np.savez(tmp_path / "stack.npz", vertices=millimetres, faces=shapes[0].faces)
    np.save(tmp_path / "bare.npy", millimetres)
    losses, errors = [], []
    for name in ("herd", "stack.npz", "bare.npy"):
        run = tmp_path / f"run_{name}"
        gauss_jax.train(tiny_config("pair", f"data.path={tmp_path / name}", "train.steps=2"), run)
        report = gauss_jax.evaluate(run)
        assert report.data["trained_on"] == f"{name} (4 shapes, and 2 held out)"
        assert "SURREAL" not in report.text
        losses.append(read_metrics(work_path(run))[0]["loss"])
        errors.append(next(iter(report.data["headline"].values())))
    assert losses[1:] == pytest.approx([losses[0]] * 2, rel=0.1)
    assert errors[1] == pytest.approx(errors[0], rel=0.02)


def test_an_array_in_a_format_3_run_keeps_its_units_and_loses_its_false_name():
    data = {"path": "/data/mine.npy"}
    record = {"format_version": 3, "data": "SURREAL files (40 shapes)", "config": {"data": data}}
    found = migrated_record(record, "run")
    assert found["data"] == "mine.npy (40 shapes)"
    assert found["config"]["data"] == data | {"layout": "surreal"}


@pytest.mark.parametrize("name", ["dot_only", "gaussian_all_layers", "gaussian_layer1"])
def test_safetensors_hold_the_authors_state_dict(name, tmp_path, capsys):
    theirs = ROOT / f"tests/reference/{name}.pt"
    command("import-torch", theirs, "--workdir", tmp_path / "run")
    command("export", "--workdir", tmp_path / "run", "--out", tmp_path / "w.safetensors")
    found, expected = load_file(tmp_path / "w.safetensors"), read_state_dict(theirs)
    assert found.keys() == expected.keys()
    for key, array in found.items():
        assert array.dtype == np.float32
        np.testing.assert_allclose(array, expected[key], rtol=1e-6, strict=True)
    arguments = "export", "--workdir", tmp_path / "run", "--out", tmp_path / "w.pt"
    assert ".safetensors" in refusal(capsys, *arguments)
    assert not (tmp_path / "w.pt").exists()


def test_the_manuals_orbax_lines_open_the_weights(stored_runs, monkeypatch):
    page = (ROOT / "docs/research.md").read_text()
    (lines,) = [code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "orbax" in code]
    monkeypatch.chdir(stored_runs)
    exec(lines.replace("runs/mine", "pair").replace("latest/400", "latest/6"), names := {})
    expected = flatten(open_run(stored_runs / "pair").variables)
    np.testing.assert_equal(flatten(names["variables"]), expected)


def test_the_manuals_matcher_matches_and_is_scored(tmp_path, monkeypatch):
    page = (ROOT / "docs/research.md").read_text()
    (lines,) = [c for c in re.findall(r"```python\n(.*?)```", page, re.S) if "Positions" in c]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shapes").mkdir()
    shape = creature(np.random.default_rng(0))
    for name in ("a", "b", "shapes/a", "shapes/b"):
        write_ply(tmp_path / f"{name}.ply", shape)
    exec(lines, names := {})
    np.testing.assert_array_equal(names["result"].a_to_b, np.arange(len(shape.vertices)))
    assert names["report"].data["headline"]["with faces"] == 0


def test_a_run_tells_whether_it_is_on_track(tmp_path, capsys):
    shapes = [creature(np.random.default_rng(index)) for index in range(3)]
    np.save(test := tmp_path / "test.npy", [shape.vertices for shape in shapes])
    settings = f"train.test_data={test}", "train.test_limit=1", "optimizer.warmup_steps=4"
    run = tmp_path / "run"
    command(
        "train", "--config", tiny("pair"), "--workdir", run, *(f"--config.{s}" for s in settings)
    )
    assert "--config.data.path=FOLDER" in capsys.readouterr().err.splitlines()[1]
    rows = read_metrics(work_path(run))
    rates = [row["learning_rate"] for row in rows]
    assert rates == pytest.approx([0.002, 0.004, 0.006, 0.008, 0.01, 0.01])
    headline = gauss_jax.evaluate(run, str(test), limit=1).data["headline"]
    assert rows[-1]["test_error"] == pytest.approx(next(iter(headline.values())))
    text = (run / "log.txt").read_text()
    assert f"step 6: loss={rows[-1]['loss']:.4g}" in text
    assert "not the paper's data" in text
    environment = json.loads((run / "config.json").read_text())["environment"]
    assert environment["versions"]["numpy"] == np.__version__
    assert environment["devices"]
    assert environment["command"] in text


@pytest.mark.slow
def test_the_example_compares_two_kernels_that_both_learn(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/cauchy_heads.py", tmp_path], check=True)
    rows = json.loads((tmp_path / "compared/compare.json").read_text())["rows"]
    gaussian, cauchy = (row["with faces"] for row in rows if not row["model"].startswith("best"))
    assert gaussian != cauchy
    assert max(gaussian, cauchy) < 0.1
    assert "loss/chamfer" in read_metrics(work_path(tmp_path / "cauchy"))[0]
