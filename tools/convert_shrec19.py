"""Turn the `mat/N.mat` files of SHREC'19 into the `.npz` files that `evaluate --data` reads.

python tools/convert_shrec19.py OUT mat/1.mat mat/2.mat ...

Each holds a mesh, `Shape_df`, and `smpl_matches`: its 1-based vertex for each of SMPL's.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.io import loadmat


def convert(source: Path, out: Path) -> None:
    stored = loadmat(source, variable_names=("Shape_df", "smpl_matches"), simplify_cells=True)
    out.mkdir(parents=True, exist_ok=True)
    with (out / f"{source.stem}.npz").open("xb") as file:
        np.savez(
            file,
            vertices=stored["Shape_df"]["VERT"].astype(np.float32),
            faces=stored["Shape_df"]["TRIV"].astype(np.int32) - 1,
            smpl_matches=stored["smpl_matches"].astype(np.int32) - 1,
        )


if __name__ == "__main__":
    for name in sys.argv[2:]:
        convert(Path(name), Path(sys.argv[1]))
