"""The shipped airborne network, in a shorter run on your own tiles with ASPRS codes.

    python train.py --config=configs/aerial.py --config.data.path=FOLDER

To correct the shipped weights in a few minutes, use aerial.finetune.py instead.
"""

from ml_collections import ConfigDict

from gauss_jax.segmentation.config import aerial_config


def get_config() -> ConfigDict:
    config = aerial_config()
    config.data.teacher = config.train.get_ref("init_from")
    return config
