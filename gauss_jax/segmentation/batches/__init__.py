"""From labelled clouds to the arrays of a training step. Nothing here imports JAX."""
