"""The shipped model for airborne LiDAR. docs/model-aerial.md has its command, tiles and scores.

It continues from earlier weights, for about 90 minutes on one core.
"""

from ml_collections import ConfigDict

from gauss_jax.segmentation.config import aerial_config

NOT_GROUND = "1+3+4+5+6+7+9+14+17+18"
# What the producers of the training tiles mean by their codes.
MEANINGS = (
    "64=1+14",
    "65=7+18",
    "67=1+6",
    "st_barth:1=1+2+3+4",
    "fr_chateau:1=1+6",
    "fr_village_[abc]:1=1+2+3+4+5",
    *(f"nl_{site}:1=1+3+4+5" for site in ("delft_[abc]", "farm", "dam", "wetland")),
    "nl_delft_[abc]:26=17",
    *(f"de_farm:{code}=1+3+4+5+6+14+17" for code in (1, 20)),
    "fi_campus_sparse:1=1+3+4+5+6",
    "fi_campus_sparse:3=3+4+5",
    "fi_campus_sparse:10=17",
    "nz_island_fort:1=1+3+4+5+6+14+17",
    *(f"us_ky_{site}_*:1={NOT_GROUND}" for site in ("black", "frankfort", "versailles")),
)
HELD_OUT = "0299_6802,fr_forest_d,fr_village_c,nl_delft_c,us_ky_black_ravine,us_ky_frankfort_sheds"


def get_config() -> ConfigDict:
    config = aerial_config()
    config.data.update(meanings=MEANINGS, ignore=("nl_dam:26", "nz_island_fort:12"))
    config.data.update(validation=HELD_OUT, remixes=1400, real_share=0.22, feet=0.07, focus=0.5)
    config.loss.class_weight_power = 0.25
    config.train.steps = 8000
    config.optimizer.learning_rate = 3e-3
    return config
