"""The geodesic error of matching runs as noise grows, on 30 pairs.

python tools/score_noise.py DATA RUN ...
"""

import sys

from gauss_jax import runtime
from gauss_jax.matching.api import load_model
from gauss_jax.matching.evaluation.protocol import Benchmark, Condition, scored_shapes
from gauss_jax.matching.evaluation.report import MODEL, score
from gauss_jax.training.runs import open_run
from gauss_jax.viz.report import table

CONDITIONS = [Condition(f"noise {noise}", noise=noise) for noise in (0, 0.01, 0.03, 0.06)]

runtime.cache_compilations()
rows = []
for run in map(open_run, sys.argv[2:]):
    network, benchmark = load_model(run), Benchmark(scored_shapes(run, sys.argv[1]), 30)
    errors = {c.name: score(network, benchmark, c)[MODEL]["error"] for c in CONDITIONS}
    rows.append({"run": run.name, **errors})
print(table(rows))
