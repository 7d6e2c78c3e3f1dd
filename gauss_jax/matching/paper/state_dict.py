"""Between our parameters and a state dict of the paper's authors."""

import itertools
import logging
import re
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import unflatten_dict
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.torch_file import read_state_dict
from gauss_jax.matching.config import pair_config
from gauss_jax.matching.paper.model import build_model
from gauss_jax.training.config import completed
from gauss_jax.training.runs import Run
from gauss_jax.training.stored import flatten
from gauss_jax.training.task import Variables

log = logging.getLogger(__name__)

SIGMAS, FREQUENCIES = "gauss_attn.sigmas", "encoder.rotary_pos_emb.inv_freq"
PROJECTIONS = {"query": "to_q", "key": "to_k", "value": "to_v", "output": "to_out"}
# Layer 2b of the authors' encoder is block b's attention, and 2b + 1 its feed-forward.
BLOCK_PARTS = {
    "attention": (0, "1"),
    "attention_norm": (0, "0.2"),
    "expand": (1, "1.net.0.0"),
    "contract": (1, "1.net.3"),
    "feed_forward_norm": (1, "0.2"),
}
FIXED_IN_THEIR_CODE = "module", "kernel", "activation", "rope", "distance"


def authors_name(path: str) -> str:
    """The authors' name for one of our parameters. Their matrices are our kernels, transposed."""
    found = re.fullmatch(r"([a-z_]+)_(\d+)/(?:(query|key|value|output)/)?(kernel|scale|bias)", path)
    if not found or found[1] not in ("lift", "lower", *BLOCK_PARTS):
        return SIGMAS if path == "sigmas" else path
    part, index, leaf = found[1], 2 * int(found[2]), "bias" if found[4] == "bias" else "weight"
    if part not in BLOCK_PARTS:
        return f"linear_{'in' if part == 'lift' else 'out'}.{index}.{leaf}"
    offset, module = BLOCK_PARTS[part]
    projection = f".{PROJECTIONS[found[3]]}" if found[3] else ""
    return f"encoder.layers.{index + offset}.{module}{projection}.{leaf}"


def to_state_dict(run: Run) -> dict[str, np.ndarray]:
    """Parameters that the authors' network lacks keep our names and layout."""
    settings, usual = completed(run.config, pair_config()).model, pair_config().model
    if changed := [f"model.{k}" for k in FIXED_IN_THEIR_CODE if settings[k] != usual[k]]:
        log.warning(
            "%s sets %s; make the same change to the authors' code before it runs these weights.",
            run.name,
            " and ".join(changed),
        )
    exponents = np.arange(0, settings.head_width, 2) / settings.head_width
    state = {SIGMAS: np.zeros(0), FREQUENCIES: 10000.0**-exponents}
    for path, array in flatten(run.variables["params"]).items():
        name = authors_name(path)
        state[name] = array if name == path else array.T
    return {name: array.astype(np.float32) for name, array in state.items()}


def import_state_dict(path: Path) -> tuple[ConfigDict, Variables]:
    state = {name.removeprefix("module."): t for name, t in read_state_dict(path).items()}
    tensors = {name: t for name, t in state.items() if name != FREQUENCIES and t.size}
    try:
        config = _infer_config(tensors, head_width=2 * len(state[FREQUENCIES]))
    except (LookupError, ValueError, TypeError, ZeroDivisionError) as error:
        raise GaussJaxError(f"{path}: is not a model of the matching paper (at {error})") from error
    points = np.zeros((2, 3), np.float32)
    like = jax.eval_shape(build_model(config).init, jax.random.key(0), points, points)["params"]
    shapes = {authors_name(key): array.shape[::-1] for key, array in flatten(like).items()}
    for name in sorted(shapes.keys() | tensors.keys()):
        if name not in tensors or shapes.get(name) != tensors[name].shape:
            raise GaussJaxError(
                f"{path}: is not a model of the matching paper; {name} does not fit"
            )
        if not np.isfinite(tensors[name]).all():
            raise GaussJaxError(f"{path}: {name} holds NaN or infinite values")
    params = {
        k: np.ascontiguousarray(tensors[authors_name(k)].T, np.float32) for k in flatten(like)
    }
    return config, {"params": unflatten_dict(params, sep="/")}


def _infer_config(tensors: dict[str, np.ndarray], head_width: int) -> ConfigDict:
    def outputs(pattern: str) -> list[int]:
        names = (authors_name(pattern.format(index)) for index in itertools.count())
        return [len(tensors[name]) for name in itertools.takewhile(tensors.__contains__, names)]

    *lift_widths, width = outputs("lift_{}/kernel")
    values = outputs("attention_{}/value/kernel")
    gaussian_layers = [
        layer
        for layer, rows in enumerate(values)
        if len(tensors.get(authors_name(f"attention_{layer}/query/kernel"), ())) < rows
    ]
    if not gaussian_layers:
        tensors.pop(SIGMAS, None)
    config = pair_config()
    config.model.update(
        width=width,
        layers=len(values),
        heads=values[0] // head_width,
        head_width=head_width,
        feed_forward_width=outputs("expand_{}/kernel")[0],
        lift_widths=tuple(lift_widths),
        sigmas=tuple(float(f"{sigma:.7g}") for sigma in tensors.get(SIGMAS, ())),
        gaussian_layers=tuple(gaussian_layers),
    )
    return config
