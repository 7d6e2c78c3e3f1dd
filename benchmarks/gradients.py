"""What each hand-written gradient saves: a training step with that one left to autodiff.

python -m benchmarks.gradients
"""

import statistics
from typing import Any
from unittest import mock

from tabulate import tabulate

from benchmarks.timing import jax_step, processor, seconds
from gauss_jax.layers.kernels.manual_axes import custom_vjp

ROUNDS = 9
MATCHING = "times", "times_transposed", "softmax_times"
STPC = "times", "in_blocks"
CASES = {
    "4gh600": (MATCHING, "train.batch_size=2"),
    "s3dis": (
        STPC,
        "train.batch_size=1",
        "data.source=generated",
        "data.attributes=none",
        "data.grid=0.2",
    ),
}


def step_without(name: str, config: str, *overrides: str) -> Any:
    by_hand = custom_vjp.__call__

    def call(self: custom_vjp, *arguments: Any) -> Any:
        return self.fun(*arguments) if self.fun.__name__ == name else by_hand(self, *arguments)

    with mock.patch.object(custom_vjp, "__call__", call):
        step = jax_step(config, *overrides)[0]
        step()
    return step


def main() -> None:
    rows = []
    for config, (names, *overrides) in CASES.items():
        steps = {name: step_without(name, config, *overrides) for name in ("nothing", *names)}
        # In turns, since the machine's speed drifts.
        times = [{name: seconds(step, 1, 0) for name, step in steps.items()} for _ in range(ROUNDS)]
        for name in steps:
            ratio = statistics.median(own[name] / own["nothing"] for own in times)
            rows.append([config, name, statistics.median(own[name] for own in times), ratio])
    print(processor())
    print(tabulate(rows, ["config", "without", "step s", "ratio"], "github", floatfmt=".3g"))


if __name__ == "__main__":
    main()
