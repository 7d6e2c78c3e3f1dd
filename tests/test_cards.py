"""The shipped models are what their cards and configs say. Figures are read from the cards."""

import re

import numpy as np
import pytest

import gauss_jax
from gauss_jax.bodies.body import load_body
from gauss_jax.matching.data.collection import read_collection
from gauss_jax.matching.evaluation.partial import read_parts, score_part
from gauss_jax.matching.evaluation.protocol import Benchmark, scored_shapes
from gauss_jax.matching.evaluation.report import MODEL, score
from gauss_jax.matching.evaluation.scoring import cyclic_pairs
from gauss_jax.training.config import conflicts
from gauss_jax.training.runs import open_run
from tests.helpers import ROOT

SLACK = 0.03


def stated(model, row):
    """The first figure of the card's row that starts so."""
    card = (ROOT / f"docs/model-{model}.md").read_text()
    found = re.search(rf"^\| {re.escape(row)}[^|]*\| \**([\d.]+)(%?)", card, re.MULTILINE)
    return float(found[1]) / (100 if found[2] else 1)


@pytest.mark.parametrize("name", ["human", "aerial", "paper"])
def test_a_config_has_the_settings_of_each_shipped_model(name):
    run = open_run(name)
    config = gauss_jax.load_config("fast" if name == "paper" else f"{name}.shipped")
    assert conflicts(run.config, config, gauss_jax.load(name).config) == []
    assert vars(gauss_jax.load(name).stages) == {
        key: type(own)(**config.stages[key])
        for key, own in vars(gauss_jax.load(name).stages).items()
    }
    assert run.step == config.train.steps


@pytest.mark.parametrize(
    ("folder", "row"),
    [("faust1k", "FAUST1k"), ("faust_remeshed", "FAUST remeshed, with"), ("shrec19", "12 shapes")],
)
@pytest.mark.slow
def test_the_matcher_is_as_good_as_its_card(folder, row, real_data):
    benchmark = Benchmark(
        scored_shapes(open_run("human"), str(real_data / "matching" / folder)), None
    )
    found = score(gauss_jax.load("human"), benchmark, benchmark.conditions(True)[0])
    assert found[MODEL]["error"] < (1 + SLACK) * stated("human", row)


@pytest.mark.slow
def test_the_paper_model_is_as_good_as_its_card(real_data):
    benchmark = Benchmark(
        scored_shapes(open_run("paper"), str(real_data / "matching/faust1k")), None
    )
    found = score(gauss_jax.load("paper"), benchmark, benchmark.conditions(False)[0])
    assert found[MODEL]["error"] < (1 + SLACK) * stated("paper", "Clean")


def aerial_report(real_data, folder, out):
    record = gauss_jax.evaluate("aerial", str(real_data / "segmentation" / folder), out).data
    return record["headline"], {row["cloud"]: row for row in record["clouds"]}


@pytest.mark.slow
def test_the_ground_filter_is_as_good_as_its_card(real_data, tmp_path):
    headline, _ = aerial_report(real_data, "aerial_test/isprs", tmp_path)
    assert headline["ground error"] < (1 + SLACK) * stated("aerial", "ISPRS filter test, mean")


@pytest.mark.slow
def test_terrain_and_classes_are_as_good_as_their_card(real_data, tmp_path):
    headline, tiles = aerial_report(real_data, "aerial_test", tmp_path)
    assert headline["terrain error"] < (1 + SLACK) * stated("aerial", "Terrain error, mean")
    buildings = [row["IoU"]["building"] for row in tiles.values() if row["IoU"]["building"]]
    assert len(buildings) == 4
    assert sum(buildings) / 4 > (1 - SLACK) * stated("aerial", "Building IoU")
    assert tiles["us_wires"]["IoU"]["wire"] > (1 - SLACK) * stated("aerial", "Wire IoU")
    for name, row in aerial_report(real_data, "aerial/val", tmp_path)[1].items():
        assert row["3-class mIoU without others"] > (1 - SLACK) * stated(
            "aerial", f"Three-class mIoU, `{name}`"
        )


@pytest.mark.parametrize(("folder", "row"), [("views", "Views of"), ("cuts", "Cuts by")])
@pytest.mark.slow
def test_partial_scans_are_as_good_as_their_card(folder, row, real_data):
    place, network = real_data / "matching/faust_partial" / folder, gauss_jax.load("human")
    parts, wholes = read_parts(place), read_collection(real_data / "matching/faust_remeshed")
    pairs = cyclic_pairs(len(parts))
    found = [score_part(network, parts[i], wholes[j], i) for i, j in pairs]
    assert np.mean([pair["error"] for pair in found]) < (1 + SLACK) * stated("human", row)
    assert all(pair["is confident"] for pair in found)


@pytest.mark.slow
def test_real_depth_frames_give_life_size_fits_with_head_on_head(real_data):
    body, network = load_body(), gauss_jax.load("human")
    frames = sorted((real_data / "matching/depth_frames").glob("*.ply"))
    assert len(frames) == 5
    for path in frames:  # A fit that is not life size is refused.
        fit = gauss_jax.register((body.template, body.faces), path, network, units="m")
        assert not fit.low_confidence
        crown = fit.scan.vertices[fit.scan.vertices[:, 1].argmin()]  # A camera's y points down.
        assert np.linalg.norm(fit.vertices[body.template[:, 1].argmax()] - crown) < 0.15


@pytest.mark.slow
def test_evaluate_scores_partial_scans_and_fits(real_data, tmp_path):
    cuts, clouds = (
        gauss_jax.evaluate("human", str(real_data / "matching" / name), tmp_path, limit=2).data
        for name in ("faust_partial/cuts", "faust_clouds")
    )
    assert min(pair["has_match right"] for pair in cuts["pairs"]) > 0.95
    fit, moved = clouds["registration"]["means"].values()
    assert fit["vertex error"] < min(0.01, moved["vertex error"])
    assert fit["surface distance"] < 0.0005


@pytest.mark.slow
def test_forests_and_bridges_are_as_good_as_their_card(real_data, tmp_path):
    headline, tiles = aerial_report(real_data, "aerial_hard", tmp_path)
    assert headline["terrain error"] < (1 + SLACK) * stated("aerial", "Terrain error on eight")
    for name in ("no_viaduct", "us_ky_motorway"):
        assert tiles[name]["IoU"]["bridge"] > (1 - SLACK) * stated(
            "aerial", f"Bridge IoU in `{name}`"
        )
