"""The model that the paper builds on: dot-product heads only, for 5,000 epochs.

    python train.py --config=configs/apeayn.py --config.data.path=SURREAL_FOLDER

Published FAUST1k error, on SURREAL: 0.0124.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import pair_config


def get_config() -> ConfigDict:
    config = pair_config()
    config.model.sigmas = ()
    config.train.epochs = 5000
    return config
