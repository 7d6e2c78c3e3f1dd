"""Default settings of the two matchers. `docs/configs.md` describes each key."""

from ml_collections import ConfigDict, config_dict

from gauss_jax.training.config import task_config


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
        },
        data={
            "shapes_per_epoch": 10_000,
            "points": 1000,
            "resample": False,
            "rotate": True,
            "noise": 0.0,
            "noise_on": "side",
            "validation_pairs": 8,
        },
        train={"epochs": 600, "batch_size": 24, "checkpoint_every": 104},
    )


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
            "steps_per_epoch": 500,
            "template": config_dict.placeholder(str),
        },
        train={"batch_size": 8, "checkpoint_every": 250},
        optimizer={
            "name": "muon",
            "learning_rate": 3e-3,
            "schedule": "linear",
            "warmup_steps": 50,
            "weight_decay": 0.03,
        },
    )
