"""The shipped matcher's reading of partial scans: a fine-tune of its reading of whole bodies.

python train.py --config=configs/human.partial.py

It takes about 85 minutes on one core with bfloat16 instructions. docs/model-human.md says how the
shipped weights were trained.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import template_config


def get_config() -> ConfigDict:
    config = template_config()
    config.data.update(partial=1.0, clothed=0.55, standing=0.3, steps_per_epoch=500)
    config.train.update(steps=2800, batch_size=12, precision="bfloat16", init_from="human")
    config.train.update(log_every=50, checkpoint_every=250)
    config.optimizer.update(learning_rate=1e-3, weight_decay=0.0)
    return config
