"""Gaussian heads in layer 2 alone, counted from 0, for 100 epochs.

    python train.py --config=configs/layer2.py --config.data.path=SURREAL_FOLDER

Published FAUST1k error, on SURREAL: 0.0740.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import pair_config


def get_config() -> ConfigDict:
    config = pair_config()
    config.model.gaussian_layers = (2,)
    config.train.epochs = 100
    return config
