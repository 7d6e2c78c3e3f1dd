"""A warm `gauss_jax.match` beside pyfmaps (WKS descriptors, then ZoomOut).

    python -m benchmarks.match_baseline [A B]

Without files it matches generated bodies of 1,000 and 4,500 vertices.
"""

import sys

import numpy as np
from tabulate import tabulate

from benchmarks.timing import in_fresh_process, processor, seconds
from gauss_jax.geometry.shape import Shape

MODULE = "benchmarks.match_baseline"
TARGETS = "2× at 1,000 vertices and 4× at 5,000"


def _pairs(files: list[str]) -> list[list[Shape]]:
    from gauss_jax.io.shapes import read_shape
    from gauss_jax.matching.data.collection import generated_members

    sizes = [
        [generated_members(name, 2, coarse)[0].shape for name in "ab"] for coarse in (True, False)
    ]
    return [*sizes, list(map(read_shape, files))] if files else sizes


def time_ours(files: list[str]) -> list[list[float]]:
    import gauss_jax

    return [
        [
            len(a.vertices),
            seconds(lambda a=a, b=b: gauss_jax.match(a.vertices, b.vertices), 7),
            seconds(lambda a=a, b=b: gauss_jax.match(a, b), 7),
        ]
        for a, b in _pairs(files)
    ]


def functional_map(first: Shape, second: Shape, landmarks: np.ndarray | None = None) -> np.ndarray:
    """For each vertex of the second, a vertex of the first."""
    from pyFM.functional import FunctionalMapping
    from pyFM.mesh import TriMesh

    meshes = (TriMesh(*shape, area_normalize=True, center=True) for shape in (first, second))
    model = FunctionalMapping(*meshes)
    model.preprocess(descr_type="WKS", subsample_step=5, landmarks=landmarks)
    model.fit(K=(35, 35), w_descr=1, w_lap=1e-2, w_dcomm=1e-1, w_orient=0)
    return model.get_p2p(model.zoomout_refine(nit=13, step=5))


def time_pyfmaps(files: list[str]) -> list[float]:
    return [seconds(lambda pair=pair: functional_map(*pair), 3) for pair in _pairs(files)]


def main() -> None:
    ours, theirs = (
        in_fresh_process(MODULE, f, sys.argv[1:])[0] for f in ("time_ours", "time_pyfmaps")
    )
    rows = [
        [*row, time, time / row[1], time / row[2]] for row, time in zip(ours, theirs, strict=True)
    ]
    print(f"{processor()}; the targets are {TARGETS}")
    headers = ["vertices", "points s", "mesh s", "pyfmaps s", "points ×", "mesh ×"]
    print(tabulate(rows, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
