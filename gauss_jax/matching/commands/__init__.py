"""`gauss-jax match` and `gauss-jax register`: files in, files out."""
