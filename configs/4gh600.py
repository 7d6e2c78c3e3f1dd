"""Four Gaussian heads of fixed σ in every layer, for 600 epochs.

    python train.py --config=configs/4gh600.py --config.data.path=SURREAL_FOLDER

Published FAUST1k error, on SURREAL: 0.0227.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import pair_config


def get_config() -> ConfigDict:
    config = pair_config()
    return config
