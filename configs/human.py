"""The shipped matcher's network, from scratch, in small batches that suit a CPU.

python train.py --config=configs/human.py

A step takes about 1 s on 2 cores. The run sees a tenth of the examples that the shipped weights
saw, and has not been scored; human.shipped.py has their settings.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import template_config


def get_config() -> ConfigDict:
    config = template_config()
    config.train.steps = 20_000
    return config
