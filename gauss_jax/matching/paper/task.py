"""Training the paper's network."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.points import rms_radius
from gauss_jax.layers.gaussian import Kernel
from gauss_jax.matching.data.collection import OWN_SHAPES_MARK
from gauss_jax.matching.data.turns import random_headings
from gauss_jax.matching.evaluation.scoring import GeodesicError, paper_pairs
from gauss_jax.matching.paper.batches import (
    SURREAL_FILE,
    SURREAL_POINTS,
    SURREAL_RADIUS,
    SURREAL_SCALE,
    OwnPairs,
    PairBatches,
    SurrealPairs,
    pair_batches,
)
from gauss_jax.matching.paper.loss import PairLoss, Prediction
from gauss_jax.matching.paper.model import PairTransformer, build_model
from gauss_jax.matching.paper.network import PairNetwork
from gauss_jax.matching.paper.planes import slow_planes
from gauss_jax.randomness import random_stream
from gauss_jax.training.config import check_numbers
from gauss_jax.training.loss import Loss, Objective, per_example
from gauss_jax.training.names import build_module, named_class
from gauss_jax.training.source import Batch
from gauss_jax.training.task import Examples, Subset, Task, Variables, compute_dtype

CPU_POINTS_PER_PASS = 1000  # One full-size pair, which needs about 1 GB.
WITHOUT_SURREAL = (
    "This is not the paper's data, so its published errors do not apply. For those, add "
    f"--config.data.path=FOLDER, where the folder holds SURREAL's {SURREAL_FILE}."
)


def build_task(config: ConfigDict) -> Task:
    sizes = "width layers heads head_width feed_forward_width lift_widths"
    check_numbers(config, model=sizes, data="points subsample shapes_per_epoch validation_pairs")
    if name := config.model.get("kernel"):
        own = named_class("model.kernel", name, Kernel)
        if own is not Kernel and (own.profile, own.__call__) == (Kernel.profile, Kernel.__call__):
            raise GaussJaxError(
                f"model.kernel names {name}, which overrides neither `profile` nor `__call__`, "
                "and so is the Gaussian; check the spelling of its method"
            )
    model, trained = _training_model(config)
    pairs = config.train.batch_size // 2
    loss = build_module("loss", config.loss.to_dict(), PairLoss, Loss, pairs=pairs)
    source = pair_batches(config)
    metrics = [GeodesicError(member.shape) for member in source.held_out]

    def predict(variables: Variables, examples: Examples) -> tuple[Prediction, Batch, Variables]:
        # Sowing costs a second or two of tracing, and the paper's loss reads none of it.
        mutable = ["intermediates"] if config.loss.module else []

        def one(key: Array, pair: Batch) -> Prediction:
            inputs = pair["x"], pair["y"]
            output, sown = model.apply(variables, *inputs, rngs={"dropout": key}, mutable=mutable)
            return Prediction.of(output, len(pair["x"]), sown.get("intermediates", {}))

        return per_example(one, examples.keys, examples.batch), examples.batch, {}

    objective = Objective(predict, loss, weight=1.0)

    def init(key: Array) -> Variables:
        few = jnp.zeros((2, 3))
        variables = {**model.init(key, few, few), "constants": _constants(source)}
        variables |= objective.init(key, variables, source) if config.loss.module else {}
        return variables | {"params": trained.put(variables["params"])}

    def validate(variables: Variables) -> float:
        network, errors = PairNetwork(config, variables), []
        points = random_stream(0, "validation").permutation(len(source.held_out[0].ground_truth))
        points = np.sort(points[:SURREAL_POINTS])
        share = max(config.data.headings, default=0)
        turns = random_headings(random_stream(0, "headings"), len(metrics), share)
        shapes = [m.shape.vertices[m.ground_truth[points]] for m in source.held_out] @ turns
        for first, second in paper_pairs(len(metrics), config.data.validation_pairs):
            b, found = source.held_out[second], network.protocol_map(shapes[first], shapes[second])
            errors.append(
                metrics[second].errors(b.ground_truth[points][found], b.ground_truth[points])
            )
        return float(np.mean(errors))

    is_papers_data = isinstance(source, SurrealPairs) and source.name.startswith("SURREAL")
    return Task(
        init=init,
        batch=source,
        loss=objective,
        validate=validate,
        examples=pairs,
        steps_per_epoch=source.steps_per_epoch,
        data_name=source.name,
        cpu_micro_batch=max(1, CPU_POINTS_PER_PASS // config.data.points),
        trained=trained,
        rate_factors={"sigmas": float(config.model.learn_sigmas)},  # Or weight decay moves them.
        notes=() if is_papers_data else (WITHOUT_SURREAL,),
        split=source.split,
        watch=lambda params: {"sigma": params["sigmas"]} if "sigmas" in params else {},
    )


def _training_model(config: ConfigDict) -> tuple[Any, Subset]:
    """The network with the short cuts that the config asks for, and the weights that it trains."""
    model, planes = build_model(config, dtype=compute_dtype(config)), config.train.planes
    if not (planes or config.data.subsample):
        return model, Subset()
    if not isinstance(model, PairTransformer):
        raise GaussJaxError("train.planes and data.subsample need a subclass of PairTransformer")
    if planes > model.head_width // 2:
        raise GaussJaxError(f"train.planes is {planes}, but a head has {model.head_width // 2}")
    full_points = config.data.points if config.data.subsample else 0
    trained = slow_planes(planes, model.head_width) if planes else Subset()
    return model.clone(planes=planes, full_points=full_points), trained


def _constants(source: PairBatches) -> Variables:
    """`match` brings shapes to the size that the network was trained on."""
    if isinstance(source, OwnPairs):
        return {"radius": jnp.float32(SURREAL_RADIUS), OWN_SHAPES_MARK: jnp.bool_(True)}
    radius = SURREAL_SCALE * np.mean([rms_radius(m.shape.vertices) for m in source.held_out])
    return {"radius": jnp.float32(radius)}
