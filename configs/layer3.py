"""Gaussian heads in layer 3 alone, counted from 0, for 100 epochs.

    python train.py --config=configs/layer3.py --config.data.path=SURREAL_FOLDER

Published FAUST1k error, on SURREAL: 0.0694.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import pair_config


def get_config() -> ConfigDict:
    config = pair_config()
    config.model.gaussian_layers = (3,)
    config.train.epochs = 100
    return config
