"""A segmentation training step, neighbour search included, beside PyTorch on the CPU.

    python -m benchmarks.stpc_training [CONFIG ...] [--compile]

Both sides prepare the next batch on a thread while they compute. The tile is generated.
"""

import argparse
import itertools
import tempfile
from types import SimpleNamespace
from typing import Any

import numpy as np
from tabulate import tabulate

from benchmarks.timing import in_fresh_process, processor, seconds, train_step

MODULE = "benchmarks.stpc_training"
TARGET = 2  # Times the speed of the faster baseline.
CONFIGS = "aerial", "s3dis", "semantic3d", "semantickitti"
# One generated tile serves every config, on a grid that fills its crops.
ON_A_TILE = ("data.source=folder", "data.grid=0.4", "data.attributes=returns", "data.remixes=0")
ON_A_TILE += ("data.steps_per_epoch=100", "data.centring=xyz", "data.thinning=()", "data.focus=0")


def time_torch(name: str, overrides: list[str], repeats: int, compiled: bool) -> float:
    import jax
    import torch

    from benchmarks import torch_stpc
    from gauss_jax import runtime, tasks
    from gauss_jax.io.asprs import Kind
    from gauss_jax.prefetch import prefetched
    from gauss_jax.segmentation.airborne.model import cell_context
    from gauss_jax.segmentation.architecture import architecture
    from gauss_jax.segmentation.model import build_network
    from gauss_jax.segmentation.paper.model import end_to_end

    runtime.keep_freed_memory()  # Both sides get the same allocator settings.
    runtime.cache_compilations()
    config = tasks.load_config(name, *(f"--config.{override}" for override in overrides))
    task = tasks.build_task(config)
    variables = jax.jit(task.init)(jax.random.key(0, impl="rbg"))
    params = jax.tree.map(
        lambda a: torch.tensor(np.array(a), requires_grad=True), variables["params"]
    )
    optimizer = torch.optim.Adam(jax.tree.leaves(params))

    def inputs(step: int, crops: int | None = None) -> Any:
        batch = jax.tree.map(lambda array: array[:crops], task.batch(step))
        levels = end_to_end(batch["levels"], np.ones(len(batch["classes"]), bool))
        features, details, classes = (
            np.concatenate(batch[k]) for k in ("features", "details", "classes")
        )
        if not (pillars := batch.get("pillars")):
            return (features, levels, details), [classes]
        is_real = np.ones(len(batch["classes"]), bool)
        starts = config.data.terrain_points * np.arange(len(is_real))[:, None]
        coarse = np.concatenate(pillars["features"]), end_to_end(pillars["levels"], is_real)
        links = (pillars["of_cells"] + starts).ravel(), np.concatenate(pillars["from_lowest"])
        kinds = np.minimum(pillars["classes"].ravel(), len(Kind) - 1)  # Any will do for timing.
        return (features, levels, details, *coarse, *links), [classes, kinds]

    # The compiler cannot trace a ConfigDict.
    plain = SimpleNamespace(**{k: SimpleNamespace(**config[k]) for k in ("model", "data")})
    forward = torch.compile(torch_stpc.forward, dynamic=False) if compiled else torch_stpc.forward

    def run(arrays: Any) -> list[Any]:
        return forward(params, plain, *jax.tree.map(torch.as_tensor, arrays))

    model = build_network(
        config, architecture(config).segmenter.network_type, len(variables["constants"]["codes"])
    )

    @jax.jit
    def ours(features: Any, levels: Any, details: Any, *coarse: Any) -> Any:
        def training(method: str, *arguments: Any) -> Any:
            return model.apply(variables, *arguments, method=method, mutable=True)[0]

        context = cell_context(training("predict_coarse", *coarse[:2], True), *coarse[2:])
        embedding = training("embed", features, levels, True, context)
        return model.apply(variables, embedding, details, method="classify")

    if (
        name == "aerial" and not compiled
    ):  # A coefficient at the threshold may round to either side of it.
        first, _ = inputs(0, 1)
        np.testing.assert_allclose(run(first)[0].detach(), ours(*first), atol=0.05)
    batches = prefetched(inputs, itertools.count())

    def step() -> None:
        optimizer.zero_grad()
        arrays, labels = next(batches)
        losses = (
            torch.nn.functional.cross_entropy(logits, torch.as_tensor(own).long(), ignore_index=-1)
            for logits, own in zip(run(arrays), labels, strict=True)
        )
        sum(losses).backward()
        optimizer.step()

    return seconds(step, repeats, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=CONFIGS)
    parser.add_argument(
        "--compile", action="store_true", help="add torch.compile, which is slow to start"
    )
    args, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as cache:
        (tile,), _ = in_fresh_process("benchmarks.user_paths", "made", "write_tile", cache, 400_000)
        settings = [*ON_A_TILE, f"data.path={tile}", f"data.cache={cache}"]
        for name in args.configs:
            period = 10 if name == "aerial" else 2
            step, peak = train_step(name, period, *settings)
            for compiled in sorted({False, args.compile}):
                theirs, their_peak = in_fresh_process(
                    MODULE, "time_torch", name, settings, 3 * period, compiled
                )
                baseline = "compiled" if compiled else "eager"
                rows.append([name, step, peak, baseline, theirs, their_peak, theirs / step])
    print(f"{processor()}; the target is {TARGET}×")
    headers = ["config", "step s", "GB", "PyTorch", "step s", "GB", "×"]
    print(tabulate(rows, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
