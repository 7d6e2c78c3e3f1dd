"""A Gaussian attention layer and an STPC layer inside your own Flax model.

python examples/own_flax_model.py
"""

import flax.linen as nn
import jax
import numpy as np
import optax
from scipy.spatial import KDTree

from gauss_jax.layers.local_attention import GaussianAttention, Neighbourhood
from gauss_jax.layers.stpc import STPC, DirectionDictionary


class Denoiser(nn.Module):
    """Predicts each point's offset from the surface."""

    @nn.compact
    def __call__(self, points: jax.Array, neighbours: jax.Array) -> jax.Array:
        features = nn.relu(nn.Dense(32)(points))
        (atoms,) = DirectionDictionary(layers=1, atoms=9)()
        # STPC sums over the 16 neighbours; a deeper model would follow it with a norm.
        features += STPC(width=32, sharpness=4.0)(points, features, neighbours, atoms) / 16
        features += GaussianAttention(dot_heads=1)(features, Neighbourhood.of(points, (0.1, 0.3)))
        return nn.Dense(3)(nn.relu(features))


rng = np.random.default_rng(0)
clean = rng.normal(size=(256, 3))
clean /= np.linalg.norm(clean, axis=1, keepdims=True)
noise = clean * rng.normal(0, 0.1, (256, 1))
inputs = clean + noise, KDTree(clean + noise).query(clean + noise, 16)[1]

model, optimizer = Denoiser(), optax.adam(1e-2)
params = jax.jit(model.init)(jax.random.key(0), *inputs)
state = optimizer.init(params)


@jax.jit
def step(params: optax.Params, state: optax.OptState) -> tuple:
    loss, gradients = jax.value_and_grad(lambda p: ((model.apply(p, *inputs) - noise) ** 2).mean())(
        params
    )
    updates, state = optimizer.update(gradients, state)
    return optax.apply_updates(params, updates), state, loss


for _ in range(200):
    params, state, loss = step(params, state)
print(f"{1 - loss / np.mean(noise**2):.0%} of the noise is explained")
