"""A light STPC network for SemanticKITTI, by a recipe of our own.

python train.py --config=configs/semantickitti.fast.py --config.data.path=FOLDER
"""

from ml_collections import ConfigDict

from gauss_jax.segmentation.config import stpc_config


def get_config() -> ConfigDict:
    config = stpc_config()
    config.model.update(widths=(24, 32, 48, 64, 64), head_widths=(32,), dropout=0.0)
    config.model.update(atoms=8, atom_width=8, neighbours=12, sharpness=6.0)
    config.model.coordinate_units = (50.0, 50.0, 2.0)
    config.data.update(source="semantickitti", centring="none", region_cells=8192)
    config.data.update(grid=0.15, crop_points=4608, window_crops=4, steps_per_epoch=1000)
    config.data.update(attributes="remission", covariance_scales=(5, 16))
    config.data.update(rotate=True, stretch=0.2, slope=0.05, focus=0.3, mix=0.6)
    config.train.update(steps=4000, batch_size=4)
    config.train.update(log_every=50, checkpoint_every=500)
    config.optimizer.update(name="quick_muon", learning_rate=0.012, weight_decay=0.2)
    config.optimizer.update(schedule="linear", warmup_steps=20, epoch_decay=1.0)
    return config
