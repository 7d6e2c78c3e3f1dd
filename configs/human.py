"""The shipped matcher for human bodies; see docs/model-human.md.

python train.py --config=configs/human.py

These settings suit a CPU, at about 1.2 s a step on 2 cores. The model card has those for a GPU.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import template_config


def get_config() -> ConfigDict:
    config = template_config()
    config.train.steps = 20_000
    return config
