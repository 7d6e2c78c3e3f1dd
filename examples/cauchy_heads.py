"""Change the matching paper's network from outside, train it on meshes, and compare the two.

python examples/cauchy_heads.py OUT [--config.KEY=VALUE ...]

It makes its own meshes; --config.data.path=FOLDER trains on your registered ones. To use a run in
another process, put this file's folder on PYTHONPATH.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import gauss_jax
from gauss_jax.bodies.creatures import creature
from gauss_jax.cli import main as command  # command([...]) is `gauss-jax ...`.
from gauss_jax.io.ply import write_ply
from gauss_jax.layers.gaussian import Kernel
from gauss_jax.matching.paper.loss import PairLoss, Prediction


class Cauchy(Kernel):
    def profile(self, squared: jax.Array) -> jax.Array:
        return 1 / (1 + squared)


class ChamferLoss(PairLoss):
    """The paper's loss, and a pull of each moved point of X to its nearest point of Y."""

    chamfer_weight: float = 1.0

    def __call__(self, prediction: Prediction, pair: dict) -> dict[str, jax.Array]:
        squared = jnp.square(prediction.x_hat[:, None] - pair["y"]).sum(-1)
        chamfer = self.chamfer_weight * squared.min(1).sum()
        return super().__call__(prediction, pair) | {"chamfer": chamfer}


def main(out: Path, *overrides: str) -> None:
    (out / "creatures").mkdir(parents=True, exist_ok=True)
    for number in range(40):
        write_ply(out / f"creatures/{number}.ply", creature(np.random.default_rng(number)))
    small = "width=64", "layers=3", "heads=6", "head_width=16", "feed_forward_width=128"
    settings = [f"model.{size}" for size in (*small, "lift_widths=(64,)")]
    settings += f"data.path={out}/creatures", "data.points=100", "data.rotate=False"
    settings += "train.steps=400", "train.batch_size=16", "optimizer.learning_rate=4e-3"
    settings += "optimizer.name=muon", "optimizer.schedule=linear"
    config = gauss_jax.load_config("4gh600", *(f"--config.{s}" for s in settings), *overrides)
    gauss_jax.train(config, out / "gaussian")

    config.model.kernel = "cauchy_heads:Cauchy"
    config.loss.module = "cauchy_heads:ChamferLoss"
    with config.unlocked():
        config.loss.chamfer_weight = 0.5
    gauss_jax.train(config, out / "cauchy")

    command(["study", "compare", f"{out}/gaussian", f"{out}/cauchy", "--out", f"{out}/compared"])


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
