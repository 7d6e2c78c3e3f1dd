"""The paper's network on 1,000-point pairs, beside the authors' form in PyTorch.

python -m benchmarks.paper_network [--pairs 12] [--only 4gh600] [--compile] [--memory]
"""

import argparse
from typing import Any

import numpy as np
from tabulate import tabulate

from benchmarks.timing import in_fresh_process, jax_step, processor, seconds, train_step

MODULE = "benchmarks.paper_network"
FORWARD_GFLOP, STEP_GFLOP = 100, 300  # Of 4gh600, for one pair.
# Shares of the float32 matmul rate, at the best precision.
FORWARD_TARGET, STEP_TARGET = 0.95, 0.80
TARGETS = "2× in float32; 1.4× in bfloat16, on a processor with such instructions"
CASES = (
    ("4gh600", "float32"),
    ("4gh600", "bfloat16"),
    ("0gh600", "float32"),
    ("4gh600.lis", "float32"),
)


def matmul_rate() -> float:
    """GFLOP/s: the best of several shapes."""
    import jax

    multiply, rates = jax.jit(jax.numpy.matmul, static_argnames="precision"), []
    large = [(8192, 8192, 8192)] if jax.default_backend() != "cpu" else []
    for rows, inner, columns in [(2001, 512, 2048), (2001, 2048, 512), (2000, 2000, 2000), *large]:
        a, b = (jax.random.normal(jax.random.key(0), s) for s in ((rows, inner), (inner, columns)))
        time = seconds(lambda a=a, b=b: multiply(a, b, precision="highest").block_until_ready(), 3)
        rates.append(2e-9 * rows * inner * columns / time)
    return max(rates)


def time_forward(name: str, precision: str, pairs: int) -> list[float]:
    """Seconds, and the matmul rate: in turns, since a machine's speed drifts."""
    import jax

    from gauss_jax import load_config, runtime
    from gauss_jax.matching.paper.model import build_model

    runtime.keep_freed_memory()
    runtime.compile_quickly_on_gpus()
    model = build_model(load_config(name), dtype=precision)
    x, y = jax.device_put(tuple(random_pairs(pairs)))
    variables = jax.jit(model.init)(jax.random.key(0, impl="rbg"), x[0, :2], y[0, :2])
    network = jax.jit(jax.vmap(model.apply, (None, 0, 0)) if pairs > 1 else model.apply)
    x, y = (x, y) if pairs > 1 else (x[0], y[0])  # As `remap` runs one pair.

    def forward() -> None:
        with jax.default_matmul_precision("highest" if precision == "float32" else "default"):
            network(variables, x, y).block_until_ready()

    rounds = [[seconds(forward, 1, 0), matmul_rate()] for _ in range(4)]
    return np.median(rounds[1:], axis=0).tolist()


def random_pairs(pairs: int) -> np.ndarray:
    return np.random.default_rng(0).normal(0, 0.25, (2, pairs, 1000, 3)).astype(np.float32)


def time_step(name: str, precision: str, pairs: int) -> tuple[float, float]:
    settings = f"train.precision={precision}", f"train.batch_size={2 * pairs}"
    return train_step(name, 2, *settings, "data.validation_pairs=1")


def step_ratios(pairs: int) -> list[float]:
    """The steps of `0gh600` and of learnt σ over that of `4gh600`, timed in turns."""
    names = "4gh600", "0gh600", "4gh600.lis"
    steps = [jax_step(name, f"train.batch_size={2 * pairs}")[0] for name in names]
    base, *others = np.median([[seconds(step, 1, 0) for step in steps] for _ in range(7)][1:], 0)
    return [other / base for other in others]


def time_torch(name: str, precision: str, pairs: int, compiled: bool = False) -> list[float]:
    import torch

    from benchmarks import torch_matcher
    from gauss_jax import runtime

    runtime.keep_freed_memory()  # Both sides get the same allocator settings.
    torch_matcher.check_against_reference()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    state = torch_matcher.full_size_state(int(name[0]), device)
    state["gauss_attn.sigmas"].requires_grad_(name.endswith("lis"))
    optimizer = torch.optim.Adam([p for p in state.values() if p.requires_grad], 1e-4)
    x, y = torch.tensor(random_pairs(pairs), device=device)
    network = torch.compile(torch_matcher.forward) if compiled else torch_matcher.forward

    def loss() -> Any:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16"):
            return torch_matcher.loss(network(state, x, y), x, y)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        state["linear_in.0.bias"].sum().item()

    with torch.no_grad():
        forward_time = seconds(lambda: loss().item(), 3)
    return [forward_time, seconds(step, 3)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=1)
    parser.add_argument("--only", help="one config")
    parser.add_argument(
        "--compile", action="store_true", help="add the baseline under torch.compile"
    )
    parser.add_argument("--memory", action="store_true", help="add host memory per added pair")
    args = parser.parse_args()
    print(f"{processor()}; {args.pairs} pair(s), on a GPU if there is one")
    rows = []
    for name, precision in (case for case in CASES if args.only in (None, case[0])):
        (forward, rate), _ = in_fresh_process(MODULE, "time_forward", name, precision, args.pairs)
        ours = forward, time_step(name, precision, args.pairs)[0]
        for compiled in (False, True) if args.compile and name == "4gh600" else (False,):
            theirs, _ = in_fresh_process(
                MODULE, "time_torch", name, precision, args.pairs, compiled
            )
            baseline = "compiled" if compiled else "eager"
            rows.append([name, precision, *ours, baseline, *theirs, *np.divide(theirs, ours)])
        if name == "4gh600":
            shares = np.array([FORWARD_GFLOP, STEP_GFLOP]) * args.pairs / ours / rate
            print(
                f"{precision}, of {rate:.0f} GFLOP/s: forward {shares[0]:.0%} "
                f"(target {FORWARD_TARGET:.0%}), step {shares[1]:.0%} (target {STEP_TARGET:.0%})"
            )
    print(f"The targets for the step of 4gh600, against torch.compile: {TARGETS}")
    headers = ["config", "precision", "forward s", "step s", "PyTorch", "forward s", "step s"]
    print(tabulate(rows, [*headers, "forward ×", "step ×"], "github", floatfmt=".3g"))
    if not args.only:
        (plain, learnt), _ = in_fresh_process(MODULE, "step_ratios", args.pairs)
        print(f"Steps beside 4gh600's: 0gh600 {plain:.2f}×, learnt σ {learnt:.2f}× (target 1.4×)")
    if args.memory:
        peaks = {
            "jax": [time_step(*CASES[0], n)[1] for n in (1, 3)],
            "torch": [in_fresh_process(MODULE, "time_torch", *CASES[0], n)[1] for n in (1, 3)],
        }
        for side, (one, three) in peaks.items():
            print(f"{side}: {one:.2f} GB for a pair, {(three - one) / 2:.2f} GB per added one")


if __name__ == "__main__":
    main()
