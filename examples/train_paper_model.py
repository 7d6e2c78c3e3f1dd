"""Train the matching paper's network, score it, and use it. Run it again to resume.

python examples/train_paper_model.py OUT [--config.KEY=VALUE ...]

At full length it needs a GPU; --config.train.steps=2 shows the way through on a CPU.
"""

import sys

import numpy as np

import gauss_jax

run = sys.argv[1]
gauss_jax.train(gauss_jax.load_config("4gh600", *sys.argv[2:]), run)
report = gauss_jax.evaluate(run, limit=2)
print(f"The error is {report.data['headline']['clean']:.1%} of a body's diameter\n{report.text}")

x, y = np.random.default_rng(0).normal(0, 0.2, (2, 1000, 3))
x_hat, y_hat = gauss_jax.load(run).remap(x, y)
print(f"Each shape's points, moved onto the other: {x_hat.shape} and {y_hat.shape}")
