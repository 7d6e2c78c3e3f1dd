"""Stored runs, studies, examples and the remaining commands."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

import gauss_jax
from gauss_jax.bodies.creatures import creature
from gauss_jax.io.ply import write_ply
from gauss_jax.matching.evaluation.protocol import randomly_moved
from gauss_jax.matching.evaluation.scoring import GeodesicError
from gauss_jax.training.runs import open_run
from gauss_jax.training.stored import FORMAT_VERSION
from tests.helpers import ROOT, command, refusal, tiny
from tools.store_runs import outputs


def python(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, text=True
    ).stdout


def test_help_loads_no_heavy_library():
    loaded = python("-c", "import sys, gauss_jax.cli; print(*sys.modules)").split()
    assert not {"jax", "numpy", "matplotlib", "laspy"} & set(loaded)


STORED = [(name, v) for name in ("pair", "template", "stpc") for v in range(1, FORMAT_VERSION + 1)]
STORED += [("aerial", version) for version in range(3, FORMAT_VERSION + 1)]


@pytest.mark.parametrize(("name", "stored_runs"), STORED, indirect=["stored_runs"])
def test_runs_stored_in_any_format_give_the_same_outputs_and_resume(name, stored_runs):
    np.testing.assert_allclose(
        outputs(stored_runs / name), np.load(stored_runs / f"{name}.npy"), atol=2e-3
    )
    command(
        "train", "--config", tiny(name), "--workdir", stored_runs / name, "--config.train.steps=7"
    )
    assert open_run(stored_runs / name).step == 7


@pytest.mark.parametrize("name", ["none", "remission"])
@pytest.mark.parametrize("stored_runs", ["4_variants"], indirect=True)
def test_runs_whose_attributes_were_padded_give_the_same_outputs(name, stored_runs, monkeypatch):
    monkeypatch.chdir(stored_runs)
    found = gauss_jax.segment("cloud.ply", name, return_confidence=True)[1]
    np.testing.assert_allclose(found, np.load(f"{name}.npy"), atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["none", "remission", "self_trained"])
@pytest.mark.parametrize("stored_runs", ["4_variants"], indirect=True)
def test_runs_with_migrated_weights_resume(name, stored_runs, monkeypatch):
    monkeypatch.chdir(stored_runs)
    command("train", f"--config={name}/config.json", "--workdir", name, "--config.train.steps=3")
    assert open_run(name).step == 3


@pytest.mark.parametrize("stored_runs", ["4_variants"], indirect=True)
def test_a_self_trained_run_of_format_4_is_still_known_as_one(stored_runs):
    network = gauss_jax.load(stored_runs / "self_trained")
    assert network.encode(creature(np.random.default_rng(1))).quality.uses_flow


def test_an_imported_state_dict_remaps_and_matches(tmp_path, capsys):
    reference = ROOT / "tests/reference/gaussian_layer1"
    arguments = "import-torch", f"{reference}.pt", "--workdir", tmp_path
    command(*arguments)
    vectors = np.load(f"{reference}.npz")
    x_hat, _ = gauss_jax.load(tmp_path).remap(vectors["x"][0], vectors["y"][0])
    np.testing.assert_allclose(x_hat, vectors["output"][0, :48], atol=1e-5)
    assert gauss_jax.match(vectors["x"][0], vectors["y"][0], tmp_path).low_confidence
    assert "already holds a run" in refusal(capsys, *arguments)


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--config.train.stpes=3", 'Did you mean "steps"'),
        ("--train.steps=3", "use --config.KEY=VALUE"),
        ("--config.train.batch_size=5", "even"),
        ("--config.train.precision=half", "choose from float32"),
        ("--config.data.path=/no/such/folder", "/no/such/folder"),
        ("--config.train.init_from=aerial", "segmentation model"),
    ],
)
def test_bad_settings_are_refused(argument, cause, tmp_path, capsys):
    assert cause in refusal(
        capsys, "train", "--config", tiny("pair"), "--workdir", tmp_path / "run", argument
    )
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_own_shapes_fine_tune_and_are_scored_on_their_held_out_part(tmp_path, stored_runs):
    for index in range(5):
        write_ply(tmp_path / f"{index}.ply", creature(np.random.default_rng(index)))
    settings = (
        f"--config.data.path={tmp_path}",
        f"--config.train.init_from={stored_runs / 'template'}",
    )
    command("train", "--config", tiny("template"), "--workdir", tmp_path / "run", *settings)
    report = gauss_jax.evaluate(tmp_path / "run")
    assert "2 pairs of held-out shapes" in report.text
    assert report.data["trained_on"].startswith("3 shapes")


def study(out, *arguments):
    command("study", *arguments, "--out", out, "--limit=1")
    assert (out / f"{arguments[0]}.png").stat().st_size > 5000
    return json.loads((out / f"{arguments[0]}.json").read_text())


def test_matching_studies_agree_with_each_other(tmp_path, stored_runs):
    run = stored_runs / "pair"
    compared = study(tmp_path, "compare", run)["rows"]
    assert [row["trained on"] for row in compared[:3]] == ["generated bodies"] * 2 + ["SURREAL"]
    assert compared[0]["scored on"].endswith("pairs of held-out generated bodies")
    assert compared[2]["scored on"] == "FAUST1k"
    full, *masked = study(tmp_path, "heads", run)["heads"]
    assert full["error"] == pytest.approx(compared[0]["clean"])
    assert full["error"] not in [row["error"] for row in masked]
    assert study(tmp_path, "errors", run)["pairs"][0]["error"] == pytest.approx(full["error"])
    assert study(tmp_path, "attention", run)["heads"][-1]["kind"] == "self"
    assert study(tmp_path, "curves", run)["loss"]["pair"][0] == [1, 2, 3, 4, 5, 6]


def test_the_errors_of_several_runs_are_shown_on_the_same_pairs(tmp_path, stored_runs):
    runs = stored_runs / "pair", stored_runs / "template"
    together = study(tmp_path, "errors", *runs)["pairs"][:2]
    assert together == [study(tmp_path, "errors", run)["pairs"][0] for run in runs]


def test_coefficients_of_a_neighbour_sum_to_nearly_one(tmp_path, stored_runs):
    (layer,) = study(tmp_path, "coefficients", stored_runs / "stpc")["coefficients"].values()
    np.testing.assert_allclose(np.sum(layer, axis=1), np.ones(6), atol=0.03)


@pytest.mark.slow
def test_a_sweep_does_not_repeat_finished_work(tmp_path):
    arguments = tmp_path, "sweep", "layers", "--config", tiny("pair")
    first, written = study(*arguments), (tmp_path / "all_seed0/evaluation.json").stat().st_mtime_ns
    assert study(*arguments) == first
    assert (tmp_path / "all_seed0/evaluation.json").stat().st_mtime_ns == written
    assert first["seeds"]["layer0"] == first["seeds"]["all"]  # The tiny model has one layer.


SMALL = {
    "train_on_laz": "model.widths=(8,) model.blocks=(1,) model.ratios=(4,) data.crop_points=1024",
    "train_paper_model": "model.width=8 model.layers=1 model.head_width=2 model.lift_widths=() "
    "model.feed_forward_width=8 train.batch_size=2 train.steps=2",
}


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("match_scans", 0, 2),
        ("register_scans", 0, 0.16),
        ("train_paper_model", 5, 60),
        ("classify_survey", 0, 15),
        ("own_flax_model", 70, 100),
        ("train_on_laz", 80, 100),
    ],
)
@pytest.mark.slow
def test_examples_reach_what_they_print(name, low, high, tmp_path):
    settings = (f"--config.{setting}" for setting in SMALL.get(name, "").split())
    printed = python(ROOT / f"examples/{name}.py", tmp_path, *settings)
    assert low <= float(re.search(r"([\d.]+)(%| cm)", printed)[1]) <= high


@pytest.mark.slow
def test_one_mesh_teaches_the_matcher_a_new_kind_of_shape(tmp_path):
    """The example, cut short. It never sees a true correspondence."""
    settings = "--config.train.steps=150", "--config.data.points=256"
    python(ROOT / "examples/match_new_kind.py", tmp_path, *settings)
    rng = np.random.default_rng(7)
    pairs = [(creature(rng), creature(rng)) for _ in range(5)]

    def error(model):
        network, errors = gauss_jax.load(model), []
        for a, b in pairs:
            moved, rows = randomly_moved(b, rng)
            found = rows[gauss_jax.match(a, moved, network).a_to_b]
            errors.append(GeodesicError(b).errors(found, np.arange(len(found))))
        return np.mean(errors)

    learnt, before = error(tmp_path / "run"), error("human")
    assert learnt < min(0.05, before / 4)
