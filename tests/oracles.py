"""The textbook forms that the fast paths must equal."""

import jax
import jax.numpy as jnp
import numpy as np


def dense_pair_transformer(model, params, x, y, masked_head=None):
    """All heads' logits in one dense tensor, carried from layer to layer."""

    def linear(weights, features):
        return features @ weights["kernel"] + weights.get("bias", 0)

    def mlp(name, features):
        for index in range(len(model.lift_widths) + 1):
            features = linear(params[f"{name}_{index}"], jnp.tanh(features) if index else features)
        return features

    def norm(name, features):
        centred = features - features.mean(-1, keepdims=True)
        unit = centred / jnp.sqrt(features.var(-1, keepdims=True) + 1e-5)
        return unit * params[name]["scale"] + params[name]["bias"]

    joined = jnp.concatenate([x, -jnp.ones((1, 3)), y])
    rows, width = len(joined), model.head_width
    phases = np.exp(1j * np.arange(rows)[:, None] / 10000 ** (np.arange(0, width, 2) / width))

    def heads(weights, features, rotated):
        split = linear(weights, features).reshape(rows, -1, width).swapaxes(0, 1)
        turned = (split[..., : width // 2] + 1j * split[..., width // 2 :]) * phases
        return jnp.concatenate([turned.real, turned.imag], -1) if rotated else split

    side = np.array([0] * len(x) + [np.nan] + [1] * len(y))
    order = 1 if model.distance == "l1" else 2
    distances = jnp.linalg.norm(joined[:, None] - joined, order, axis=-1)
    features, logits = mlp("lift", joined), 0
    for layer in range(model.layers):
        weights, own = params[f"attention_{layer}"], []
        if "query" in weights:
            queries = heads(weights["query"], features, model.rope == "all")
            own.append(queries @ heads(weights["key"], features, True).swapaxes(1, 2) / width**0.5)
        if model.sigmas and layer in model.gaussian_layers:
            kernel = jnp.exp(-(distances**2) / (2 * params["sigmas"][:, None, None] ** 2))
            own.append(kernel * (side[:, None] == side))
        logits = logits + jnp.concatenate(own)
        attention = jax.nn.softmax(logits)
        if masked_head is not None:
            attention = attention.at[masked_head].set(1 / rows)
        mixed = attention @ heads(weights["value"], features, model.rope == "all")
        features += linear(weights["output"], mixed.swapaxes(0, 1).reshape(rows, -1))
        features = norm(f"attention_norm_{layer}", features)
        hidden = linear(params[f"expand_{layer}"], features)
        hidden = jax.nn.gelu(hidden, False) if model.activation == "gelu" else jax.nn.relu(hidden)
        features += linear(params[f"contract_{layer}"], hidden)
        if layer < model.layers - 1:
            features = norm(f"feed_forward_norm_{layer}", features)
    return mlp("lower", features)


def looped_stpc(params, points, features, neighbours, atoms, sharpness, threshold):
    """Equations 6 to 10, one point, neighbour and atom at a time, in float64."""
    params = jax.tree.map(lambda array: np.asarray(array, np.float64), params)
    filters = params["filter"]["kernel"].reshape(len(atoms), features.shape[1], -1)
    output = np.zeros((len(points), filters.shape[-1]))
    for i, around in enumerate(neighbours):
        for k in around:
            hidden = (points[i] - points[k]) @ params["direction_0"]["kernel"]
            hidden = hidden + params["direction_0"]["bias"]
            direction = np.where(hidden > 0, hidden, 0.2 * hidden) @ params["direction_1"]["kernel"]
            direction = direction + params["direction_1"]["bias"]
            cosines = [direction @ a / np.linalg.norm(direction) / np.linalg.norm(a) for a in atoms]
            weights = np.exp(sharpness * np.array(cosines))
            for m, alpha in enumerate(weights / weights.sum()):
                if alpha >= threshold:
                    output[i] += alpha * features[k] @ filters[m]
    return output
