"""The same as `gauss-jax train`; run with --help."""

import sys

from gauss_jax.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
