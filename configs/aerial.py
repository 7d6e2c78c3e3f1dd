"""The shipped model for airborne LiDAR; see docs/model-aerial.md.

python train.py --config=configs/aerial.py --config.data.path=FOLDER
"""

from ml_collections import ConfigDict

from gauss_jax.segmentation.config import airborne_config


def get_config() -> ConfigDict:
    config = airborne_config()
    config.data.update(classes=(1, 2, 3, 4, 5, 6), groups=((3, 4, 5),), thinning=(12.0, 4.0, 1.0))
    config.data.update(remixes=48, slope=0.3, vegetation_by_height=True)
    config.data.ignore = ("st_barth:1",)  # In that tile, class 1 covers much of the ground.
    return config
