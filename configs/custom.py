"""A matcher for your own kind of shape: from one mesh, or a folder, in correspondence or not.

python train.py --config=configs/custom.py --config.data.path=PATH

About 15 minutes on 2 cores; see docs/other-shapes.md.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import template_config


def get_config() -> ConfigDict:
    config = template_config()
    config.data.update(source="folder", points=512, steps_per_epoch=420)
    # Every weight carries over but those of the output layer, which is new, as the template is.
    config.train.update(steps=840, batch_size=6, init_from="human", checkpoint_every=210)
    config.optimizer.update(name="quick_muon", learning_rate=2.7e-3, warmup_steps=30)
    return config
