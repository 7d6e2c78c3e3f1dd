"""The paper's network at a quarter of its width, by a recipe that needs far fewer examples.

python train.py --config=configs/fast.py

It takes 109 minutes on one core, and gives the `paper` model; docs/model-paper.md has its scores.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import fast_config


def get_config() -> ConfigDict:
    return fast_config()
