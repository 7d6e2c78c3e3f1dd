from gauss_jax.segmentation.config import aerial_config


def get_config():
    config = aerial_config()
    config.model.update(widths=(8,), blocks=(1,), ratios=(4,), head_widths=(8,))
    config.model.update(atoms=4, atom_width=4, neighbours=6)
    config.data.update(source="generated", remixes=0, thinning=(), steps_per_epoch=4)
    config.data.update(crop_points=256, terrain_points=256)
    config.train.update(steps=6, batch_size=3, log_every=1, checkpoint_every=2)
    config.optimizer.update(name="adam", learning_rate=2e-2, schedule="constant", warmup_steps=0)
    return config
