"""The baseline: the paper's network in the authors' form, eager and with dense logits."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

REFERENCE = Path(__file__).parents[1] / "tests/reference"
State = dict[str, Tensor]


def _linear(state: State, name: str, features: Tensor) -> Tensor:
    return functional.linear(features, state[f"{name}.weight"], state.get(f"{name}.bias"))


def _mlp(state: State, name: str, features: Tensor) -> Tensor:
    for index in range(0, 12, 2):
        features = _linear(state, f"{name}.{index}", features.tanh() if index else features)
    return features


def _norm(state: State, name: str, features: Tensor) -> Tensor:
    if f"{name}.weight" not in state:
        return features
    return functional.layer_norm(
        features, features.shape[-1:], state[f"{name}.weight"], state[f"{name}.bias"]
    )


def forward(state: State, x: Tensor, y: Tensor) -> Tensor:
    joined = torch.cat([x, -torch.ones_like(x[:, :1]), y], 1)
    batch, rows, split = len(x), joined.shape[1], x.shape[1]
    angles = torch.arange(rows, device=x.device)[:, None] * state["encoder.rotary_pos_emb.inv_freq"]
    angles = torch.cat([angles, angles], -1)
    width, sigmas = angles.shape[-1], state["gauss_attn.sigmas"]
    gaussians = x.new_zeros(batch, len(sigmas), rows, rows)
    for points, block in ((x, slice(0, split)), (y, slice(split + 1, rows))):
        distances = torch.cdist(points, points, p=1)[:, None]
        gaussians[:, :, block, block] = torch.exp(
            -(distances**2) / (2 * sigmas[:, None, None] ** 2)
        )

    def heads(name: str, features: Tensor) -> Tensor:
        split_heads = _linear(state, name, features).view(batch, rows, -1, width).transpose(1, 2)
        first, second = split_heads.chunk(2, -1)
        return split_heads * angles.cos() + torch.cat([-second, first], -1) * angles.sin()

    features, carried = _mlp(state, "linear_in", joined), 0
    for block in range(sum(name.endswith("to_v.weight") for name in state)):
        attention, feed = f"encoder.layers.{2 * block}", f"encoder.layers.{2 * block + 1}"
        queries, keys, values = (heads(f"{attention}.1.to_{part}", features) for part in "qkv")
        logits = queries @ keys.transpose(-1, -2) * width**-0.5
        if queries.shape[1] < values.shape[1]:
            logits = torch.cat([logits, gaussians.to(logits.dtype)], 1)
        carried = logits + carried
        mixed = (carried.softmax(-1) @ values).transpose(1, 2).flatten(2)
        features = _norm(
            state, f"{attention}.0.2", features + _linear(state, f"{attention}.1.to_out", mixed)
        )
        hidden = functional.gelu(_linear(state, f"{feed}.1.net.0.0", features))
        features = _norm(state, f"{feed}.0.2", features + _linear(state, f"{feed}.1.net.3", hidden))
    return _mlp(state, "linear_out", features)


def loss(output: Tensor, x: Tensor, y: Tensor) -> Tensor:
    split = x.shape[1]
    points = (output[:, :split] - y).square().sum() + (output[:, split + 1 :] - x).square().sum()
    return points + (output[:, split] + 1).square().mean()


def check_against_reference() -> None:
    for file in sorted(REFERENCE.glob("*.pt")):
        vectors = np.load(file.with_suffix(".npz"))
        x, y = torch.tensor(vectors["x"]), torch.tensor(vectors["y"])
        output = forward(torch.load(file, weights_only=True), x, y)
        np.testing.assert_allclose(
            output, vectors["output"], atol=1e-5 * abs(vectors["output"]).max()
        )
        np.testing.assert_allclose(loss(output, x, y), vectors["loss"], rtol=1e-5)


def full_size_state(gaussian_heads: int, device: str) -> State:
    layers: dict[str, torch.nn.Module] = {}
    widths = [3, 16, 32, 64, 128, 256, 512]
    for index in range(6):
        attention, feed = f"encoder.layers.{2 * index}", f"encoder.layers.{2 * index + 1}"
        layers[f"linear_in.{2 * index}"] = torch.nn.Linear(widths[index], widths[index + 1])
        layers[f"linear_out.{2 * index}"] = torch.nn.Linear(widths[6 - index], widths[5 - index])
        for part in ("q", "k", "v", "out"):
            heads = 8 - gaussian_heads if part in "qk" else 8
            layers[f"{attention}.1.to_{part}"] = torch.nn.Linear(512, 64 * heads, bias=False)
        layers[f"{feed}.1.net.0.0"] = torch.nn.Linear(512, 2048)
        layers[f"{feed}.1.net.3"] = torch.nn.Linear(2048, 512)
        layers |= {f"{name}.0.2": torch.nn.LayerNorm(512) for name in (attention, feed)}
    del layers["encoder.layers.11.0.2"]
    state = {
        f"{name}.{key}": p
        for name, layer in layers.items()
        for key, p in layer.to(device).named_parameters()
    }
    state["encoder.rotary_pos_emb.inv_freq"] = 10000 ** (
        -torch.arange(0, 64, 2, device=device) / 64
    )
    state["gauss_attn.sigmas"] = torch.tensor([0.05, 0.1, 0.5, 1.0][:gaussian_heads], device=device)
    return state
