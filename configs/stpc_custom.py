"""STPC on your own labelled LAS, LAZ or PLY files, with any class codes.

    python train.py --config=configs/stpc_custom.py --config.data.path=FOLDER

Set data.grid, in metres, to about the size of the smallest thing that must be told apart.
"""

from ml_collections import ConfigDict

from gauss_jax.segmentation.config import airborne_config


def get_config() -> ConfigDict:
    config = airborne_config()
    return config
