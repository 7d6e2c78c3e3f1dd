"""STPC on S3DIS, tested on Area 5. Published mIoU: 66.56.

    python train.py --config=configs/s3dis.py --config.data.path=Stanford3dDataset_v1.2

For six-fold cross-validation, see the 'folds' sweep in docs/studies.md.
"""

from ml_collections import ConfigDict

from gauss_jax.segmentation.config import stpc_config


def get_config() -> ConfigDict:
    config = stpc_config()
    config.data.validation = ""  # The paper trains on every room of the other five areas.
    config.train.device_per_core = True
    return config
