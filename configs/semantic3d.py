"""STPC on Semantic3D. Published mIoU on reduced-8: 76.2.

python train.py --config=configs/semantic3d.py --config.data.path=FOLDER
"""

from ml_collections import ConfigDict

from gauss_jax.segmentation.config import stpc_config


def get_config() -> ConfigDict:
    config = stpc_config()
    config.data.update(source="semantic3d", grid=0.06, crop_points=65_536, centring="xy")
    config.data.update(augment_coordinates=True, class_visits=True)
    config.model.coordinate_units = (20.0, 20.0, 2.0)  # In metres, they drown the features.
    config.train.batch_size = 4
    config.train.device_per_core = True
    return config
