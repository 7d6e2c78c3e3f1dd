"""The paper's network at full size, with rotations, by the `fast` recipe. It is meant for a GPU.

python train.py --config=configs/fast.full.py

Its length and rate are untested: no whole run has been made.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import fast_config, pair_config


def get_config() -> ConfigDict:
    config = fast_config()
    config.model.update(pair_config().model.to_dict())
    config.data.update(rotate=True, headings=(), subsample=(128, 128, 256, 256, 512, 1000))
    config.data.shapes_per_epoch = 128_000
    config.train.update(steps=24_000, batch_size=64, precision="bfloat16", device_per_core=False)
    config.train.checkpoint_every = 2000
    config.optimizer.update(learning_rate=2e-3, warmup_steps=200)
    return config
