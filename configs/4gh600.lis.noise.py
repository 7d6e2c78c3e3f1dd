"""Learnt σ, trained with noise.

    python train.py --config=configs/4gh600.lis.noise.py --config.data.path=SURREAL_FOLDER

Published FAUST1k error, on SURREAL: 0.0249, and 0.0395 with noise.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import PAPER_NOISE, pair_config


def get_config() -> ConfigDict:
    config = pair_config()
    config.model.learn_sigmas = True
    config.data.noise = PAPER_NOISE
    return config
