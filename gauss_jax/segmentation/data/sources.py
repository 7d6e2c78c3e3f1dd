"""What a data set is, and two that need no download: a folder of files, and generated scenes."""

import logging
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.cloud import UNLABELLED, Points
from gauss_jax.io.listing import files_in
from gauss_jax.io.points import LABELLED_SUFFIXES, read_points
from gauss_jax.randomness import random_stream
from gauss_jax.segmentation.classes import interpreted, rules
from gauss_jax.segmentation.data.scenes import RECIPE, generate_scene
from gauss_jax.training.split import Split, files_digest

log = logging.getLogger(__name__)

SAMPLE_STRIDE = 17


class Cloud(NamedTuple):
    name: str
    files: tuple[Path, ...]
    read: Callable[[], Iterator[Points]]
    submission: str = ""  # For a cloud without labels: where its predictions belong.
    recipe: str = ""  # What it depends on, besides its files.
    is_generated: bool = False

    @property
    def source(self) -> object:
        return self.files[0] if len(self.files) in (1, 2) else self.name

    def digest(self) -> str:
        return files_digest(self.files)


class DataSet(NamedTuple):
    name: str
    training: list[Cloud]
    validation: list[Cloud]  # Chooses the best checkpoint.
    test: list[Cloud]  # If they have no labels, `evaluate` writes a submission for them.
    codes: list[int]  # In the order of the network's outputs. If empty, the data decides.
    official_count: int = 0  # Of the labelled clouds in a published data set.

    def shortfall(self) -> str:
        """Words to add to the name of a published data set of which only a part is there."""
        labelled = {c.name for c in self.training + self.validation + self.test if not c.submission}
        is_part = len(labelled) < self.official_count
        return f"; only {len(labelled):,} of its {self.official_count:,} labelled clouds" * is_part

    def split(self) -> Split | None:
        roles = [
            [(c.name, c.digest()) for c in role if c.files]
            for role in (self.training, self.validation)
        ]
        return Split(*roles) if any(roles) else None


def named(clouds: list[Cloud], names: str, setting: str) -> list[Cloud]:
    """`names` are separated by commas. One also stands for all that begin with it and then "_",
    such as the scans of a sequence, unless a cloud has just that name."""
    exact, chosen = {cloud.name for cloud in clouds}, set()
    for name in filter(None, names.split(",")):
        found = {name} & exact or {own for own in exact if own.startswith(f"{name}_")}
        if not found:
            raise GaussJaxError(f"{setting} names {name}, which is not one of the clouds")
        chosen |= found
    return [cloud for cloud in clouds if cloud.name in chosen]


def hold_out(
    clouds: list[Cloud], validation: str, official: tuple[str, ...] = ()
) -> tuple[list[Cloud], list[Cloud]]:
    """`validation` is names, or "auto": the `official` clouds, or else one in eight."""
    if validation != "auto":
        held = named(clouds, validation, "data.validation")
    elif official:
        held = [
            c for c in clouds if f"{c.name.lower()}_".startswith(tuple(f"{o}_" for o in official))
        ]
    else:
        order = random_stream(0, "split").permutation(len(clouds))
        held = [clouds[index] for index in order[: max(len(clouds) // 8, len(clouds) > 2)]]
    names = {cloud.name for cloud in held}
    return [c for c in clouds if c.name not in names], [c for c in clouds if c.name in names]


def labelled_files(
    path: Path, data: ConfigDict, codes: Collection[int], is_training: bool = False
) -> list[Cloud]:
    warned: set[Path] = set()

    def read(file: Path) -> Iterator[Points]:
        reserved = total = 0
        explained = [rule.code for rule in rules(data) if rule.meaning and rule.applies_to(file)]
        for points in read_points(file, codes=[*codes, *explained]):
            if points.labels is None:
                raise GaussJaxError(f"{file}: has no 'label', 'class' or 'classification' property")
            if points.is_noise is not None:
                reserved += int(np.sum(points.is_noise | (points.labels == UNLABELLED)))
            total += len(points.xyz)
            yield points._replace(labels=interpreted(points.labels, data, file))
        if is_training and reserved > 0.05 * total and file not in warned:
            warned.add(file)
            log.warning(
                "%s: %.0f%% of its points are left out: LAS reserves code 0 for unlabelled, and "
                "7 and 18 for noise. To learn those codes, list all of yours in data.classes.",
                file,
                100 * reserved / total,
            )

    if not path.exists():
        raise GaussJaxError(f"{path}: no such file or folder")
    files = files_in(path, LABELLED_SUFFIXES) if path.is_dir() else [path]
    if not files:
        raise GaussJaxError(f"{path}: holds no LAS, LAZ or PLY files")
    return [Cloud(file.stem, (file,), partial(read, file)) for file in files]


def _cut(cloud: Cloud, share: float) -> tuple[Cloud, Cloud]:
    """The most of a cloud, and a strip with this share of its points across its longer side."""

    @cache
    def border() -> tuple[int, float]:
        xy = np.concatenate([points.xyz[::SAMPLE_STRIDE, :2].copy() for points in cloud.read()])
        axis = int(np.ptp(np.quantile(xy, (0.05, 0.95), axis=0), axis=0).argmax())
        return axis, float(np.quantile(xy[:, axis], 1 - share))

    def read(is_strip: bool) -> Iterator[Points]:
        axis, start = border()
        return (points.only((points.xyz[:, axis] > start) == is_strip) for points in cloud.read())

    most, strip = (
        cloud._replace(read=partial(read, side), recipe=f"cut at {share}, side {side}")
        for side in (False, True)
    )
    return most, strip


def training_folder(path: Path) -> Path:
    return path / "train" if (path / "train").is_dir() else path


def folder_data(path: Path, data: ConfigDict) -> DataSet:
    """A `val` subfolder is never trained on, nor used to choose a checkpoint."""
    clouds = labelled_files(training_folder(path), data, data.classes, True)
    for rule in rules(data):
        if not any(rule.applies_to(cloud.files[0]) for cloud in clouds):
            log.warning(
                "The rule for code %d in %r fits no file of %s.", rule.code, rule.files, path
            )
    training, validation = hold_out(clouds, data.validation)
    if data.held_out_area:
        training, strips = map(
            list, zip(*(_cut(c, data.held_out_area) for c in training), strict=True)
        )
        validation += strips
    test = (
        labelled_files(path / "val", data, data.classes) if (path / "val").is_dir() else validation
    )
    return DataSet(
        f"{len(training)} labelled files", training, validation, test, list(data.classes)
    )


def generated_data() -> DataSet:
    def scenes(purpose: str, count: int) -> list[Cloud]:
        def read(index: int) -> Iterator[Points]:
            yield generate_scene(random_stream(0, purpose, index))

        return [
            Cloud(f"{purpose}_{k}", (), partial(read, k), "", RECIPE, True) for k in range(count)
        ]

    return DataSet(
        "generated scenes", scenes("train", 12), scenes("validation", 1), scenes("test", 2), []
    )
