"""A matcher for your own family of shapes, in vertex correspondence or with .vts files.

python train.py --config=configs/custom.py --config.data.path=FOLDER

About 7 minutes on 2 cores.
"""

from ml_collections import ConfigDict

from gauss_jax.matching.config import template_config


def get_config() -> ConfigDict:
    config = template_config()
    config.data.update(source="folder", points=512, steps_per_epoch=100)
    # Only the learnt local geometry carries over; the template and the output layer are new.
    config.train.update(steps=400, batch_size=4, init_from="human")
    return config
