"""Fine-tune the shipped airborne model on one or a few corrected tiles.

    gauss-jax train --config=aerial.finetune --config.data.path=FOLDER

It takes under 5 minutes on 2 cores. It says what the labels cover, holds out a fifth of each tile,
and ends with the scores there before and after.
"""

from ml_collections import ConfigDict

from gauss_jax.segmentation.config import aerial_config


def get_config() -> ConfigDict:
    config = aerial_config()
    config.train.update(init_from="aerial", steps=250, checkpoint_every=100)
    config.data.update(teacher="aerial", infer_meanings=True, validation="", held_out_area=0.2)
    # Scenes with generated houses, bridges and wires keep the model from forgetting those.
    config.data.update(remixes=60, real_share=0.5, thinning=(), focus=0.2)
    # Batch norm's statistics of one forest would not suit a town.
    config.train.frozen_statistics = True
    config.optimizer.update(name="adam", learning_rate=2e-4, weight_decay=0.0)
    return config
