from gauss_jax.matching.config import template_config


def get_config():
    config = template_config()
    config.model.update(anchors=64, width=16, coarse_width=32, layers=0, coarse_layers=1)
    config.data.points = 128
    config.train.update(steps=2, batch_size=2, log_every=1)
    config.optimizer.name = "adam"
    return config
