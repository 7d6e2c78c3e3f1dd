"""The errors of pyfmaps on a folder of meshes with .vts files, with and without five landmarks.

    python -m benchmarks.animal_baseline FOLDER

The pairs are those of `evaluate`. The landmarks are true matches, spread along the surface.
"""

import sys

import numpy as np
from tabulate import tabulate

from benchmarks.match_baseline import functional_map
from gauss_jax.geometry.surface import edge_graph, geodesics
from gauss_jax.matching.data.collection import Member, read_collection
from gauss_jax.matching.evaluation.scoring import GeodesicError, cyclic_pairs

LANDMARKS, SCORED = 5, 200


def spread_marks(member: Member) -> list[int]:
    graph, chosen = edge_graph(member.shape), [0]
    for _ in range(LANDMARKS):
        along = geodesics(graph, member.ground_truth[chosen[1:] or chosen]).min(0)
        chosen.append(int(along[member.ground_truth].argmax()))
    return chosen[1:]


def main() -> None:
    members, errors = read_collection(sys.argv[1]), []
    for first, second in cyclic_pairs(len(members)):
        a, b, rng = members[first], members[second], np.random.default_rng(first)
        marks, scored, metric = (
            spread_marks(a),
            rng.choice(len(a.ground_truth), SCORED, False),
            GeodesicError(b.shape),
        )
        for landmarks in (
            None,
            np.column_stack([b.ground_truth[marks], a.ground_truth[marks]]),
        ):
            a_to_b = functional_map(b.shape, a.shape, landmarks)
            error = metric.errors(a_to_b[a.ground_truth[scored]], b.ground_truth[scored]).mean()
            errors.append([error, error * metric.diameter_per_root_area])
    means = np.reshape(errors, (-1, 2, 2)).mean(0)
    rows = [[name, *row] for name, row in zip(("none", "five"), means, strict=True)]
    print(tabulate(rows, ["landmarks", "÷ diameter", "÷ √area"], "github", floatfmt=".4f"))


if __name__ == "__main__":
    main()
