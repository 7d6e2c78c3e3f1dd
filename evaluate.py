"""The same as `gauss-jax evaluate`; run with --help."""

import sys

from gauss_jax.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
