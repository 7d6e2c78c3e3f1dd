"""The settings of the shipped matcher. docs/model-human.md describes the warm-up before it.

python train.py --config=configs/human.shipped.py --config.train.init_from=WARM_UP

It is meant for a GPU. On FAUST1k the result scores 0.0041.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import template_config


def get_config() -> ConfigDict:
    config = template_config()
    config.seed = 2
    config.data.steps_per_epoch = 30_000
    config.train.update(steps=10_000, batch_size=128, precision="bfloat16")
    config.train.update(log_every=500, checkpoint_every=2000)
    config.optimizer.learning_rate = 2e-3
    return config
