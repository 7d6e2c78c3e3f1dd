from gauss_jax.matching.config import pair_config


def get_config():
    config = pair_config()
    config.model.update(width=8, layers=1, heads=2, head_width=4, feed_forward_width=8)
    config.model.update(lift_widths=(), sigmas=(0.3,), learn_sigmas=True)
    config.data.update(points=250, shapes_per_epoch=24, validation_pairs=1)
    config.train.update(steps=6, batch_size=6, log_every=1, checkpoint_every=2)
    config.optimizer.learning_rate = 1e-2
    return config
