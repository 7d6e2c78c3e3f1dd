"""A matcher for your own family of shapes, in vertex correspondence or with .vts files.

python train.py --config=configs/custom.py --config.data.path=FOLDER

About 7 minutes on 2 cores.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import template_config


def get_config() -> ConfigDict:
    config = template_config()
    config.data.update(source="folder", points=512, steps_per_epoch=100)
    # Every weight carries over but those of the output layer, which is new, as the template is.
    config.train.update(steps=400, batch_size=4, init_from="human")
    return config
