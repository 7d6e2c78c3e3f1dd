"""STPC on generated scenes: about two minutes on 2 cores, with no download.

python train.py --config=configs/stpc_demo.py

The scenes are easy: expect an mIoU above 0.99.
"""

from ml_collections import ConfigDict

from gauss_jax.segmentation.config import airborne_config


def get_config() -> ConfigDict:
    config = airborne_config()
    config.model.update(widths=(16, 32, 48), blocks=(1, 1, 1), ratios=(4, 4, 4))
    config.data.update(source="generated", crop_points=4096)
    config.train.steps = config.optimizer.decay_steps = 750
    config.train.workers = 2
    return config
