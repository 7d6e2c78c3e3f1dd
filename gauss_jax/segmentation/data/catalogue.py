"""From `data.source` and a path to a data set."""

from pathlib import Path

from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.segmentation.data.benchmarks import READERS
from gauss_jax.segmentation.data.sources import DataSet, folder_data, generated_data


def open_data(data: ConfigDict, path: str | None) -> DataSet:
    choose("data.source", data.source, ("generated", "folder", *READERS))
    if path is None:
        if data.source == "generated":
            return generated_data()
        raise GaussJaxError("this config needs training data: add --config.data.path=FOLDER")
    if not Path(path).exists():
        raise GaussJaxError(f"{path}: no such file or folder")
    return READERS.get(data.source, folder_data)(Path(path), data)
