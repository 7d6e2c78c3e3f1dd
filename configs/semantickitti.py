"""STPC on SemanticKITTI. Published test mIoU: 54.6.

python train.py --config=configs/semantickitti.py --config.data.path=FOLDER
"""

from ml_collections import ConfigDict

from gauss_jax.segmentation.config import stpc_config


def get_config() -> ConfigDict:
    config = stpc_config()
    config.data.update(source="semantickitti", grid=0.06, crop_points=45_056, attributes="none")
    config.data.update(centring="none", region_cells=8192, steps_per_epoch=0)  # One crop per scan.
    config.model.coordinate_units = (20.0, 20.0, 2.0)  # In metres, they drown the features.
    config.train.device_per_core = True
    return config
