"""Four Gaussian heads that learn their σ.

    python train.py --config=configs/4gh600.lis.py --config.data.path=SURREAL_FOLDER

Published FAUST1k error, on SURREAL: 0.0198.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import pair_config


def get_config() -> ConfigDict:
    config = pair_config()
    config.model.learn_sigmas = True
    return config
