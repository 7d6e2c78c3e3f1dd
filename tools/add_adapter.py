"""Join the shipped matcher's weights with their fine-tune for partial scans.

python tools/add_adapter.py WHOLE PARTIAL OUT.npz
"""

import sys
from pathlib import Path

from gauss_jax.matching.template.adapter import with_adapter
from gauss_jax.training.export import export_run
from gauss_jax.training.runs import open_run

if __name__ == "__main__":
    whole, partial = map(open_run, sys.argv[1:3])
    variables = with_adapter(whole.variables, partial.variables["params"])
    export_run(whole._replace(variables=variables), Path(sys.argv[3]))
