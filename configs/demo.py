"""The paper's architecture in miniature, on upright bodies: about five minutes on 2 cores.

python train.py --config=configs/demo.py

Expect a FAUST1k error near 0.096, against 0.17 for nearest neighbours.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import pair_config


def get_config() -> ConfigDict:
    config = pair_config()
    config.model.update(width=64, layers=4, feed_forward_width=128, lift_widths=(64,))
    config.model.update(heads=4, head_width=16, sigmas=(0.1, 0.4))
    config.data.update(points=100, rotate=False)
    config.train.update(steps=5000, batch_size=16, checkpoint_every=250, workers=2)
    config.optimizer.update(
        name="muon", learning_rate=4e-3, schedule="linear", warmup_steps=30, decay_steps=5000
    )
    return config
