"""From `data.source` and a path to a data set."""

from pathlib import Path

from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.segmentation import asprs
from gauss_jax.segmentation.classes import given_names
from gauss_jax.segmentation.data.benchmarks import CLASS_NAMES, READERS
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


def has_asprs_codes(data: ConfigDict) -> bool:
    return data.source == "generated" or (data.source == "folder" and asprs.are_asprs(data.classes))


def class_names(data: ConfigDict, codes: list[int]) -> dict[int, str]:
    """A user's own codes have only the names of `data.names`: they need not be ASPRS codes."""
    known = CLASS_NAMES.get(data.source, asprs.NAMES if has_asprs_codes(data) else {})
    known = known | given_names(data.names, "data.names")
    return {code: known.get(code, f"class {code}") for code in codes}
