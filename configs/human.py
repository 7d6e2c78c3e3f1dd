"""The shipped matcher for human bodies; see docs/model-human.md.

python train.py --config=configs/human.py
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import template_config


def get_config() -> ConfigDict:
    config = template_config()
    config.train.steps = 20_000
    return config
