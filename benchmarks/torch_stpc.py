"""The baseline for segmentation: the same network in eager PyTorch, on the same weights."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Params = dict[str, Any]


def _linear(weights: Params, features: Tensor) -> Tensor:
    return functional.linear(features, weights["kernel"].T, weights.get("bias"))


def _activate(features: Tensor) -> Tensor:
    return functional.leaky_relu(features, 0.2)


def _gather(rows: Tensor, indices: Tensor) -> Tensor:
    return rows.index_select(0, indices.flatten()).view(*indices.shape, -1)


def forward(
    params: Params, config: Any, features: Tensor, levels: list[Any], details: Tensor, *coarse: Any
) -> list[Tensor]:
    """Training-mode logits of one flat cloud without padding, and those of its pillars if any."""
    context, logits = None, []
    if coarse:
        pillar_features, lowest, of_cells, from_lowest = coarse
        taller = [level._replace(points=level.points * torch.tensor([1, 1, 2])) for level in lowest]
        own = params["terrain"]
        embedding = _embed(own, config.model, 4 * config.data.grid, pillar_features, taller, None)
        logits.append(_linear(own["output"], embedding))
        context = _context(embedding, logits[0], lowest[0], of_cells, from_lowest)
    features = _embed(params, config.model, config.data.grid, features, levels, context)
    if config.model.point_head:
        features = _activate(_linear(params["point_layers_0"], torch.cat([features, details], -1)))
        features = _activate(_linear(params["point_layers_1"], features))
    return [_linear(params["output"], features), *logits]


def _context(
    embedding: Tensor, logits: Tensor, lowest: Any, of_cells: Tensor, from_lowest: Tensor
) -> Tensor:
    with torch.no_grad():
        offsets = (_gather(lowest.points, lowest.neighbours) - lowest.points[:, None]).clip(
            -100, 100
        )
        is_terrain = logits.softmax(-1)[:, :2].sum(-1)[lowest.neighbours]
        weights = is_terrain**3 / (1 + offsets[..., :2].square().sum(-1) / 2) ** 2 + 1e-9
        support = weights.sum(1, keepdim=True)
        mean = ((weights / support)[..., None] * offsets).sum(1)
        centred = offsets - mean[:, None]
        moments = ((weights / support)[..., None] * centred).transpose(1, 2) @ centred
        slopes = torch.linalg.solve(moments[:, :2, :2] + 0.05 * torch.eye(2), moments[:, :2, 2])
        rest = from_lowest - mean[of_cells]
        height = (rest[:, 2:] - (rest[:, :2] * slopes[of_cells]).sum(1, keepdim=True)).clip(
            -500, 500
        )
        sure = (support / (support + 0.02))[of_cells]
        near = 2 * sure * (height / torch.tensor([0.15, 0.5, 2.0])).tanh()
        own = [
            sure,
            (from_lowest[:, 2:].clip(-500, 500) / 0.2).asinh() / 2,
            near,
            sure * height.asinh(),
        ]
    return torch.cat(
        [torch.cat([embedding / 2, logits.softmax(-1)], -1).index_select(0, of_cells), *own], -1
    )


def _embed(
    params: Params,
    model: Any,
    grid: float,
    features: Tensor,
    levels: list[Any],
    context: Tensor | None,
) -> Tensor:
    dictionary = params["dictionary"]

    def norm(name: str, mixed: Tensor) -> Tensor:
        own = params[f"{name}_norm"]
        return _activate(functional.batch_norm(mixed, None, None, own["scale"], own["bias"], True))

    def unit(name: str, inputs: Tensor, add: Any = 0) -> Tensor:
        if context is not None and f"{name}_context" in params:
            add = _linear(params[f"{name}_context"], context)
        return norm(name, _linear(params[name], inputs) + add)

    def located(inputs: Tensor, level: Any) -> Tensor:
        xyz = level.coordinates / torch.tensor(model.coordinate_units)
        return torch.cat([xyz, inputs], -1) if model.coordinates else inputs

    features, atoms, layer, skips = (
        unit("stem", located(features, levels[0])),
        dictionary["atoms"],
        0,
        [],
    )
    for depth, level in enumerate(levels[:-1]):
        points = level.points / (grid * 2 ** (depth + 1))
        offsets = points[:, None] - _gather(points, level.neighbours)
        for block in range(model.blocks[depth]):
            name = f"level_{depth}_{block}"
            hidden = _activate(_linear(dictionary[f"hidden_{layer}"], atoms))
            atoms, layer = atoms + _linear(dictionary[f"update_{layer}"], hidden), layer + 1
            hidden = _activate(_linear(params[name]["direction_0"], offsets))
            directions = functional.normalize(_linear(params[name]["direction_1"], hidden), dim=-1)
            alphas = (directions @ (model.sharpness * functional.normalize(atoms)).T).softmax(-1)
            around = _gather(unit(f"{name}_features", located(features, level)), level.neighbours)
            by_atom = functional.threshold(alphas, model.threshold, 0).transpose(1, 2) @ around
            filtered = norm(name, _linear(params[name]["filter"], by_atom.flatten(1)))
            if f"{name}_shortcut" in params:
                features = _linear(params[f"{name}_shortcut"], features)
            features = unit(f"{name}_expand", filtered, features)
        skips.append(features)
        features = _gather(features, level.pooling).amax(1)
    features = unit("bottom", features)
    for depth, skip in reversed(list(enumerate(skips))):
        coarse = _linear(params[f"up_{depth}"], features)
        features = unit(f"decoder_{depth}", skip, _gather(coarse, levels[depth].nearest_coarser))
    for index in range(len(model.head_widths)):
        features = unit(f"head_{index}", features)
    return features
