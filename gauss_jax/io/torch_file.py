"""Read a PyTorch state dict without PyTorch and without running code from the file.

The file is a zip of one pickle and raw storages. The pickle may name only the few callables
that describe tensors, and each of those is replaced by a function of this module.
"""

import collections
import io
import math
import pickle
import pickletools
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from gauss_jax.errors import GaussJaxError, reading

STORAGES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "LongStorage": "<i8",
}


def _tensor(
    storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> np.ndarray:
    if math.prod(shape) > storage.size:
        raise ValueError("a tensor is larger than its storage")
    # NumPy checks that the view lies inside the buffer.
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, offset * size, [s * size for s in strides])


class _TensorUnpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        data = archive.read(name)
        # The unpickler trusts lengths and memo positions, and allocates for them.
        for opcode, argument, _ in pickletools.genops(data):
            if (opcode.name.endswith("PUT") or opcode.name == "FRAME") and int(argument or 0) > len(
                data
            ):
                raise ValueError("its pickle is damaged")
        super().__init__(io.BytesIO(data))
        self._archive, self._root = archive, name.removesuffix("data.pkl")
        self._storages: dict[str, bytes] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in STORAGES:
            return STORAGES[name]
        # Fresh lambdas, because a pickle can set attributes on what it is given.
        allowed = {
            ("collections", "OrderedDict"): collections.OrderedDict,
            ("torch._utils", "_rebuild_tensor_v2"): lambda *fields: _tensor(*fields),
            ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
        }
        if (module, name) not in allowed:
            raise ValueError(f"it asks to run {module}.{name}; save model.state_dict() instead")
        return allowed[module, name]

    def persistent_load(self, reference: Any) -> np.ndarray:
        _, dtype, key, _, count = reference
        if dtype not in STORAGES.values():
            raise ValueError("a storage has an unknown type")
        if key not in self._storages:
            self._storages[key] = self._archive.read(f"{self._root}data/{key}")
        return np.frombuffer(self._storages[key], dtype, count)


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    with reading(path, "a PyTorch state dict"), zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > 20 * path.stat().st_size:
            raise ValueError("it unpacks to far more than weights would")
        pickles = [name for name in archive.namelist() if name.endswith("data.pkl")]
        if not pickles:
            raise ValueError("the archive has no data.pkl")
        state = _TensorUnpickler(archive, pickles[0]).load()
    if not isinstance(state, dict) or not all(
        isinstance(name, str) and isinstance(tensor, np.ndarray) for name, tensor in state.items()
    ):
        raise GaussJaxError(f"{path}: is not a plain state dict of named tensors")
    return dict(state)
