"""The `fast` recipe on a still smaller network: about four minutes on 2 cores.

python train.py --config=configs/demo.py
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import fast_config


def get_config() -> ConfigDict:
    config = fast_config()
    config.model.update(width=96, layers=5, feed_forward_width=192, lift_widths=(96,))
    config.model.update(heads=6, sigmas=(0.1, 0.25, 0.6))
    config.data.update(
        headings=(), subsample=(48, 64, 96), shapes_per_epoch=12_800, validation_pairs=8
    )
    config.train.update(steps=1600, batch_size=16, checkpoint_every=400)
    config.optimizer.learning_rate = 8e-3
    return config
