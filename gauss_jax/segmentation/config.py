"""Default settings for segmentation. `docs/configs.md` describes each key."""

from dataclasses import asdict

from ml_collections import ConfigDict, config_dict

from gauss_jax.io import asprs
from gauss_jax.segmentation.stages import Stages
from gauss_jax.training.config import task_config


def stpc_config() -> ConfigDict:
    """The paper's network, with its protocol for S3DIS Area 5.

    Stored runs take these values for the keys that they lack.
    """
    return task_config(
        "segmentation",
        model={
            "widths": (16, 64, 128, 256, 512),
            "blocks": (1, 1, 1, 1, 1),
            "ratios": (4, 4, 4, 4, 2),
            "neighbours": 16,
            "atoms": 25,
            "atom_width": 16,
            "sharpness": 1.0,
            "threshold": 0.01,
            "aggregation": "stpc",
            "coordinates": True,
            "coordinate_units": (1.0, 1.0, 1.0),
            "head_widths": (64, 32),
            "dropout": 0.5,
            "point_head": False,
        },
        loss={"decorrelation": "signed", "decorrelation_weight": 0.1, "class_weight_power": 1.0},
        data={
            "source": "s3dis",
            "cache": config_dict.placeholder(str),
            "test_area": 5,
            "validation": "auto",
            "held_out_area": 0.0,
            "classes": (),
            "names": (),
            "ignore": (),
            "meanings": (),
            "infer_meanings": False,
            "teacher": config_dict.placeholder(str),
            "groups": (),
            "vegetation_by_height": False,
            "grid": 0.04,
            "region_cells": 1024,
            "attributes": "rgb",
            "heights": False,
            "covariance_scales": (),
            "crop_points": 40_960,
            "terrain_points": 0,
            "window_crops": 1,
            "columns": False,
            "centring": "xyz",
            "steps_per_epoch": 500,
            "balance": 0.0,
            "focus": 0.0,
            "class_visits": False,
            "thinning": (),
            "remixes": 0,
            "real_share": 0.0,
            "feet": 0.0,
            "mix": 0.0,
            "rotate": False,
            "stretch": 0.0,
            "slope": 0.0,
            "augment_coordinates": False,
            "drop_attributes": 0.0,
            "votes": 3,
        },
        train={"epochs": 100, "batch_size": 6, "checkpoint_every": 250, "frozen_statistics": False},
        optimizer={"learning_rate": 0.01, "epoch_decay": 0.95, "dictionary_rate": 0.01},
        stages=asdict(Stages()),
    )


def airborne_config() -> ConfigDict:
    """A lighter network for airborne LiDAR, on a folder of labelled files."""
    config = stpc_config()
    config.model.update(
        widths=(24, 48, 64, 96),
        blocks=(1, 2, 2, 2),
        ratios=(4, 4, 4, 4),
        atoms=16,
        atom_width=8,
        sharpness=6.0,
        coordinates=False,
        head_widths=(32,),
        dropout=0.0,
        point_head=True,
    )
    config.loss.update(decorrelation="squared", class_weight_power=0.4)
    config.data.update(
        source="folder",
        grid=0.4,
        attributes="returns",
        heights=True,
        crop_points=8192,
        window_crops=4,
        columns=True,
        steps_per_epoch=250,
        balance=0.75,
        rotate=True,
        stretch=0.2,
        slope=0.6,
        drop_attributes=0.3,
        votes=0,
    )
    config.train.update(steps=2000, batch_size=4)
    config.optimizer.update(
        name="muon",
        learning_rate=6e-3,
        schedule="linear",
        warmup_steps=20,
        epoch_decay=1.0,
        weight_decay=0.05,
    )
    return config


def aerial_config() -> ConfigDict:
    """That network at two scales, for ASPRS codes."""
    config = airborne_config()
    config.data.update(classes=(1, 2, 3, 4, 5, 6, 7, 9, 14, 17, 18))
    config.data.update(groups=(asprs.VEGETATION, asprs.TERRAIN, asprs.NOISE))
    config.data.vegetation_by_height = True
    config.data.update(crop_points=2560, terrain_points=3072, window_crops=12)
    config.data.update(remixes=150, thinning=(12.0, 4.0, 1.0), steps_per_epoch=500)
    config.data.update(balance=0.9, focus=0.4, stretch=0.15, slope=0.0)
    config.model.neighbours = 12
    config.train.batch_size = 6
    return config
