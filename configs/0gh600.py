"""Dot-product heads only, for 600 epochs.

    python train.py --config=configs/0gh600.py --config.data.path=SURREAL_FOLDER

Published FAUST1k error, on SURREAL: 0.0231.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import pair_config


def get_config() -> ConfigDict:
    config = pair_config()
    config.model.sigmas = ()
    return config
