"""Fine-tuning the airborne model on tiles whose labels cover only some classes."""

import numpy as np
import pytest

import gauss_jax
from gauss_jax import GaussJaxError
from gauss_jax.segmentation.classes import FIRST_SET
from gauss_jax.segmentation.completion import completed_clouds
from gauss_jax.segmentation.data.catalogue import open_data
from gauss_jax.segmentation.data.meanings import inferred_meanings
from gauss_jax.segmentation.data.scenes import generate_scene
from tests.helpers import command
from tests.test_folders import write

XYZ, LABELS = generate_scene(np.random.default_rng(0), side=70, density=4)[:2]
GROUND_OR_NOT, EVERY_OTHER = np.where(LABELS == 2, 2, 1), np.arange(len(LABELS)) % 2 > 0


def settings(path, labels, *overrides):
    write(path / "a.laz", XYZ + 7e5, labels)
    options = (f"--config.data.{own}" for own in (f"path={path}", *overrides))
    return gauss_jax.load_config("aerial.finetune", *options).data


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (GROUND_OR_NOT, ["1=1+3+4+5+6+7+9+14+17+18"]),
        (np.where(LABELS == 2, 8, 0), ["0=1+3+4+5+6+7+9+14+17+18", "8=2"]),
        (np.where(LABELS == 6, 6, GROUND_OR_NOT), ["1=1+3+4+5+7+9+14+17+18"]),
        (LABELS, ["1=1+3+7+9+14+17+18", "3=3+4+5", "5=3+4+5"]),
    ],
)
def test_the_catch_all_class_holds_what_is_not_labelled(labels, expected, tmp_path):
    assert [*inferred_meanings(settings(tmp_path, labels))] == expected


@pytest.mark.parametrize(
    ("labels", "code"),
    [
        (np.where(LABELS == 6, 26, LABELS), 26),
        (np.where(XYZ[:, 0] < 15, LABELS, 1), 1),
        (np.where(EVERY_OTHER, LABELS, GROUND_OR_NOT), 1),
    ],
    ids=["an unknown code", "a labelled corner", "half of the trees"],
)
def test_ambiguous_labels_need_meanings(labels, code, tmp_path):
    with pytest.raises(GaussJaxError, match=rf"data.meanings=.*{code}="):
        inferred_meanings(settings(tmp_path, labels))
    assert f"{code}=6" in inferred_meanings(settings(tmp_path, labels, f"meanings=('{code}=6',)"))


def test_a_teacher_divides_anything_but_ground_and_an_area_is_held_out(tmp_path):
    """Only every other ground point is labelled."""
    data = settings(tmp_path, np.where(EVERY_OTHER, GROUND_OR_NOT, 1))
    data.meanings = inferred_meanings(data)
    source = open_data(data, data.path)
    (most,), (strip,) = (
        completed_clouds(source.training, data)[0].read(),
        source.validation[0].read(),
    )
    assert len(most.xyz) + len(strip.xyz) == len(XYZ)
    assert len(strip.xyz) == pytest.approx(len(XYZ) / 5, rel=0.15)
    (axis,) = np.flatnonzero(most.xyz.max(0) < strip.xyz.min(0))
    true = LABELS[XYZ[:, axis] + 7e5 < most.xyz[:, axis].max() + 5e-4]
    for code in (2, 5, 6):
        assert np.mean(most.labels[true == code] == code) > 0.8
    assert np.mean(most.labels >= FIRST_SET) < 0.1


@pytest.mark.slow
def test_a_fine_tune_learns_the_ground_and_keeps_the_other_classes(tmp_path, capsys):
    """This producer's ground includes the cars."""
    write(tmp_path / "in/a.laz", XYZ + 7e5, np.where(LABELS <= 2, 2, 1))
    overrides = f"data.path={tmp_path / 'in'}", "train.steps=160", "data.remixes=6"
    options = (f"--config.{override}" for override in overrides)
    command("train", "--config=aerial.finetune", "--workdir", tmp_path / "run", *options)
    said = capsys.readouterr().err
    assert "its labels cover ground." in said
    assert "| before" in said
    assert "| after" in said
    other = generate_scene(np.random.default_rng(1), side=70, density=4)
    before, after = (gauss_jax.segment(other.xyz, model) for model in ("aerial", tmp_path / "run"))
    assert np.mean(after[other.labels == 1] == 2) > 0.2 + np.mean(before[other.labels == 1] == 2)
    for code in (5, 6):
        assert np.mean(after[other.labels == code] == code) > 0.9
    assert np.mean(after == 14) < 0.001
