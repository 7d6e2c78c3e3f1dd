"""Four Gaussian heads in every layer, for 100 epochs.

    python train.py --config=configs/4gh100.py --config.data.path=SURREAL_FOLDER

Published FAUST1k error, on SURREAL: 0.0360.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import pair_config


def get_config() -> ConfigDict:
    config = pair_config()
    config.train.epochs = 100
    return config
