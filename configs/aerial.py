"""The shipped airborne network, in a shorter run on your own tiles with ASPRS codes.

    python train.py --config=configs/aerial.py --config.data.path=FOLDER

Add --config.train.init_from=aerial to fine-tune the shipped weights, which aerial.shipped.py made.
"""

from ml_collections import ConfigDict

from gauss_jax.segmentation.config import aerial_config


def get_config() -> ConfigDict:
    return aerial_config()
