"""Default settings of the two matchers. `docs/configs.md` describes each key."""

from dataclasses import asdict

from ml_collections import ConfigDict, config_dict

from gauss_jax.matching.stages import Stages
from gauss_jax.training.config import task_config

PAPER_NOISE = 0.02  # The deviation with which `4gh600.lis.noise` trains.


def pair_config() -> ConfigDict:
    """The paper's `4gh600`, as its authors ran it."""
    return task_config(
        "pair_matching",
        model={
            "width": 512,
            "layers": 6,
            "heads": 8,
            "head_width": 64,
            "feed_forward_width": 2048,
            "lift_widths": (16, 32, 64, 128, 256),
            "sigmas": (0.05, 0.1, 0.5, 1.0),
            "gaussian_layers": (0, 1, 2, 3, 4, 5),
            "learn_sigmas": False,
            "activation": "gelu",
            "rope": "all",
            "distance": "l1",
            "blockwise_above": 5000,
            "kernel": config_dict.placeholder(str),
        },
        data={
            "layout": "auto",
            "shapes_per_epoch": 10_000,
            "points": 1000,
            "resample": False,
            "vary_sampling": False,
            "subsample": (),
            "rotate": True,
            "headings": (),
            "noise": 0.0,
            "noise_on": "side",
            "validation_pairs": 8,
        },
        train={"epochs": 600, "batch_size": 24, "checkpoint_every": 104, "planes": 0},
        stages=asdict(Stages()),
    )


def fast_config() -> ConfigDict:
    """A narrower network with the same forward pass, and our own way of training it."""
    config = pair_config()
    config.model.update(width=128, feed_forward_width=256, lift_widths=(128,))
    config.model.sigmas = (0.1, 0.2, 0.4, 1.0)
    config.loss.module = "gauss_jax.matching.paper.guided_loss:GuidedLoss"
    config.data.update(vary_sampling=True, subsample=(64, 64, 96, 96, 96, 128, 160, 256))
    config.data.update(
        rotate=False,
        headings=(0.0, 0.0, 0.0, 0.6, 0.6, 0.6, 0.5, 0.5),
        shapes_per_epoch=25_600,
        validation_pairs=20,
    )
    config.train.update(steps=7200, batch_size=32, planes=8, device_per_core=True)
    config.train.update(log_every=50, checkpoint_every=250)
    config.optimizer.update(name="quick_muon", learning_rate=6e-3, weight_decay=0.02)
    config.optimizer.update(schedule="linear", warmup_steps=50)
    return config


def template_config() -> ConfigDict:
    """The ready-to-use matcher."""
    return task_config(
        "template_matching",
        model={
            "anchors": 512,
            "width": 128,
            "coarse_width": 256,
            "layers": 2,
            "coarse_layers": 7,
            "dot_heads": 4,
            "sigmas": (0.025, 0.045, 0.08, 0.14),
            "coarse_sigmas": (0.05, 0.09, 0.16, 0.3),
        },
        data={
            "source": "bodies",
            "points": 1024,
            "partial": 0.0,
            "clothed": 0.0,
            "standing": 0.0,
            "steps_per_epoch": 500,
            "template": config_dict.placeholder(str),
            "bends": config_dict.placeholder(bool),
            "symmetric": config_dict.placeholder(bool),
        },
        train={"batch_size": 8, "checkpoint_every": 250},
        optimizer={
            "name": "muon",
            "learning_rate": 3e-3,
            "schedule": "linear",
            "warmup_steps": 50,
            "weight_decay": 0.03,
        },
        stages=asdict(Stages()),
    )
