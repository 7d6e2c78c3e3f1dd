"""Predictions for a benchmark's unlabelled clouds, as the zip that its server takes."""

import zipfile
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from gauss_jax.batch.jobs import Item, Job, Outcome
from gauss_jax.batch.runner import run_folder
from gauss_jax.io.changes import file_state
from gauss_jax.io.labelled import write_labelled
from gauss_jax.io.output import staged_folder
from gauss_jax.segmentation.data.sources import Cloud
from gauss_jax.segmentation.segmenter import Segmenter
from gauss_jax.training.runs import Run, weights_checksum


def write_predictions(
    model: Segmenter, run: Run, clouds: list[Cloud], votes: int, folder: Path
) -> None:
    """Each file is kept as soon as it is done, so the same command resumes."""

    def label(cloud: Cloud, due: Collection[str], scratch: Path) -> Iterator[Outcome]:
        target, labels = (
            folder / cloud.submission,
            model.label(cloud.read(), cloud.source, votes)[0],
        )
        with staged_folder(target.parent, private=True) as staged:
            write_labelled(cloud.files[0], staged / target.name, labels, {})
        yield Outcome(cloud.submission, {}, [target])

    weights, folder = weights_checksum(run), folder.resolve()
    jobs = [
        Job([Item(c.submission, [weights, votes, file_state(c.files[0])], 1)], partial(label, c))
        for c in clouds
    ]
    run_folder(jobs, {}, folder, "cloud", scheduler=None)


def write_archive(clouds: list[Cloud], folder: Path, path: Path) -> None:
    """SemanticKITTI's check wants an entry for each folder too."""
    files = [PurePosixPath(cloud.submission) for cloud in clouds]
    folders = {parent for file in files for parent in file.parents[:-1]}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name in sorted({*folders, *files}):
            archive.write(folder / name, name)
