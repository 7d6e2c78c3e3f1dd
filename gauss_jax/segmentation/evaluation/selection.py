"""Which clouds a segmentation model is scored on."""

from pathlib import Path

from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.segmentation.data.benchmarks import READERS, TEST_CLOUDS
from gauss_jax.segmentation.data.catalogue import open_data
from gauss_jax.segmentation.data.sources import Cloud, labelled_files, named, training_folder
from gauss_jax.training.definition import Selection
from gauss_jax.training.runs import Run, check_unchanged


def chosen_clouds(run: Run, data: ConfigDict, selection: Selection) -> list[Cloud]:
    """`data` is the run's own section, with any keys that it lacked."""
    path, split = selection.data or data.path, selection.split
    if not (path or data.source == "generated"):
        raise GaussJaxError("this model has no held-out data of its own; give --data")
    if split:
        source = open_data(data, path)
        roles = {"training": source.training, "validation": source.validation, "test": source.test}
        every = list({cloud.name: cloud for role in roles.values() for cloud in role}.values())
        clouds = roles[split] if split in roles else named(every, split, "--split")
    else:
        clouds = _held_out(run, data, selection.data)
    if not clouds:
        advice = "choose another --split" if split else "give --data or --split"
        raise GaussJaxError(f"{path}: has no {split or 'held-out'} clouds to score; {advice}")
    return clouds[: selection.limit]


def _held_out(run: Run, data: ConfigDict, path: str | None) -> list[Cloud]:
    """The test clouds if they have labels, and else those for validation."""
    codes = run.variables["constants"]["codes"].tolist() if run.variables else data.classes
    if data.source in READERS or not (path or data.path):
        source = open_data(data, path or data.path)
        return source.validation if data.source in TEST_CLOUDS else source.test
    if (folder := Path(path or data.path) / "val").is_dir():
        return labelled_files(folder, data, codes)
    if path:
        return labelled_files(folder.parent, data, codes)
    if data.held_out_area:
        return open_data(data, data.path).validation
    if run.split:
        every = labelled_files(training_folder(folder.parent), data, codes)
        return [every[k] for k in run.split.held_out([c.digest() for c in every], data.path)]
    source = open_data(data, data.path)
    check_unchanged(run, source.name, data.path)
    return source.test
