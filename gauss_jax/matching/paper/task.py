"""Training the paper's network."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from gauss_jax.geometry.points import rms_radius
from gauss_jax.matching.evaluation.scoring import Ruler, paper_pairs
from gauss_jax.matching.paper.batches import SURREAL_SCALE, pair_batches
from gauss_jax.matching.paper.model import PairTransformer, pair_loss
from gauss_jax.matching.paper.network import PairNetwork
from gauss_jax.training.config import check_numbers
from gauss_jax.training.source import Batch
from gauss_jax.training.task import Examples, Task, Variables, compute_dtype

CPU_POINTS_PER_PASS = 1000  # One full-size pair, which needs about 1 GB.


def build_task(config: ConfigDict) -> Task:
    sizes = "width layers heads head_width feed_forward_width lift_widths"
    check_numbers(config, model=sizes, data="points shapes_per_epoch validation_pairs")
    model = PairTransformer(**config.model.to_dict(), dtype=compute_dtype(config))
    source, pairs = pair_batches(config), config.train.batch_size // 2
    rulers = [Ruler(member.shape) for member in source.held_out]

    def init(key: Array) -> Variables:
        # `match` brings shapes to the size that the network was trained on.
        radius = SURREAL_SCALE * np.mean([rms_radius(m.shape.vertices) for m in source.held_out])
        few = jnp.zeros((2, 3))
        return {**model.init(key, few, few), "constants": {"radius": jnp.float32(radius)}}

    def loss(variables: Variables, examples: Examples) -> tuple[Array, Variables]:
        def one(pair: Batch) -> Array:
            output = jnp.asarray(model.apply(variables, pair["x"], pair["y"]))
            return pair_loss(output, pair["x_target"], pair["y_target"], pairs)

        if len(examples.mask) == 1:  # A batch axis of one would cost a CPU a tenth of the step.
            losses = one({name: array[0] for name, array in examples.batch.items()})[None]
        else:
            losses = jax.vmap(one)(examples.batch)
        return losses.sum(where=examples.mask), {}

    def validate(variables: Variables) -> float:
        network, errors = PairNetwork(config, variables), []
        for first, second in paper_pairs(len(rulers), config.data.validation_pairs):
            a, b = (source.held_out[index].shape.vertices for index in (first, second))
            errors.append(rulers[second].errors(network.protocol_map(a, b), np.arange(len(a))))
        return float(np.mean(errors))

    return Task(
        init=init,
        batch=source,
        loss=loss,
        validate=validate,
        examples=pairs,
        steps_per_epoch=source.shapes_per_epoch // config.train.batch_size,
        data_name=source.name,
        cpu_micro_batch=max(1, CPU_POINTS_PER_PASS // config.data.points),
        split=source.split,
        watch=lambda params: {"sigma": params["sigmas"]} if model.sigmas else {},
    )
