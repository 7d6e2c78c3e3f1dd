"""Turn a state dict saved by the paper's authors into a run."""

import re
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import unflatten_dict
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.torch_file import read_state_dict
from gauss_jax.matching.config import pair_config
from gauss_jax.matching.paper.model import PairTransformer
from gauss_jax.training.stored import flatten
from gauss_jax.training.task import Variables

SIGMAS, FREQUENCIES = "gauss_attn.sigmas", "encoder.rotary_pos_emb.inv_freq"
PROJECTIONS = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out": "output"}


def parameter_path(name: str) -> str:
    """Our name for one of the authors' parameters. Their matrices are our kernels, transposed."""
    if name == SIGMAS:
        return "sigmas"
    module, _, kind = name.rpartition(".")
    leaf = "kernel" if kind == "weight" else kind
    if found := re.fullmatch(r"linear_(in|out)\.(\d+)", module):
        return f"{'lift' if found[1] == 'in' else 'lower'}_{int(found[2]) // 2}/{leaf}"
    if found := re.fullmatch(r"encoder\.layers\.(\d+)\.(.+)", module):
        block, is_feed_forward = divmod(int(found[1]), 2)
        if found[2] == "0.2":
            norm = "feed_forward_norm" if is_feed_forward else "attention_norm"
            return f"{norm}_{block}/{'scale' if kind == 'weight' else kind}"
        modules = {
            f"1.{theirs}": f"attention_{block}/{ours}" for theirs, ours in PROJECTIONS.items()
        }
        modules |= {"1.net.0.0": f"expand_{block}", "1.net.3": f"contract_{block}"}
        if found[2] in modules:
            return f"{modules[found[2]]}/{leaf}"
    return name


def import_state_dict(path: Path) -> tuple[ConfigDict, Variables]:
    state = {name.removeprefix("module."): t for name, t in read_state_dict(path).items()}
    params = {
        parameter_path(name): np.ascontiguousarray(tensor.T, np.float32)
        for name, tensor in state.items()
        if name != FREQUENCIES and tensor.size
    }
    try:
        config = _infer_config(params, head_width=2 * len(state[FREQUENCIES]))
    except (LookupError, ValueError, TypeError, ZeroDivisionError) as error:
        raise GaussJaxError(f"{path}: is not a model of the matching paper (at {error})") from error
    points = np.zeros((2, 3), np.float32)
    model = PairTransformer(**config.model.to_dict())
    expected = flatten(jax.eval_shape(model.init, jax.random.key(0), points, points)["params"])
    for key in sorted(expected.keys() | params.keys()):
        if key not in expected or key not in params or expected[key].shape != params[key].shape:
            raise GaussJaxError(f"{path}: is not a model of the matching paper; {key} does not fit")
        if not np.isfinite(params[key]).all():
            raise GaussJaxError(f"{path}: {key} holds NaN or infinite values")
    return config, {"params": unflatten_dict(params, sep="/")}


def _infer_config(params: dict[str, np.ndarray], head_width: int) -> ConfigDict:
    def outputs(pattern: str) -> list[int]:
        count = sum(bool(re.fullmatch(pattern.format(r"\d+"), key)) for key in params)
        return [params[pattern.format(index)].shape[-1] for index in range(count)]

    *lift_widths, width = outputs("lift_{}/kernel")
    values = outputs("attention_{}/value/kernel")
    queries = [
        params.get(f"attention_{layer}/query/kernel", np.empty(0)) for layer in range(len(values))
    ]
    gaussian_layers = [layer for layer, q in enumerate(queries) if q.shape[-1] < values[layer]]
    if not gaussian_layers:
        params.pop("sigmas", None)
    config = pair_config()
    config.model.update(
        width=width,
        layers=len(values),
        heads=values[0] // head_width,
        head_width=head_width,
        feed_forward_width=outputs("expand_{}/kernel")[0],
        lift_widths=tuple(lift_widths),
        sigmas=tuple(float(f"{sigma:.7g}") for sigma in params.get("sigmas", ())),
        gaussian_layers=tuple(gaussian_layers),
    )
    return config
