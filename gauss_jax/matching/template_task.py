"""Training the template network."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.matching.data.families import Family, body_family, folder_family
from gauss_jax.matching.data.scanning import Scan, simulate_scan
from gauss_jax.matching.template_model import TemplateTransformer, read_out, template_loss
from gauss_jax.training.task import Batch, Examples, Task, Variables, compute_dtype, random_stream

VALIDATION_SHAPES = 32


def _family(config: ConfigDict) -> Family:
    choose("data.source", config.data.source, ("bodies", "folder"))
    if config.data.path:
        return folder_family(config.data.path, config.model.anchors)
    if config.data.source == "folder":
        raise GaussJaxError("this config needs your shapes: add --config.data.path=FOLDER")
    return body_family(config.model.anchors)


def build_task(config: ConfigDict) -> Task:
    model = TemplateTransformer(**config.model.to_dict(), dtype=compute_dtype(config))
    family, batch_size = _family(config), config.train.batch_size

    anchors = jnp.asarray(family.anchors)

    def init(key: Array) -> Variables:
        few = jnp.zeros((8, 3))
        return {**model.init(key, few, few), "constants": {"anchors": anchors}}

    def scan_and_predict(variables: Variables, key: Array, example: Batch) -> tuple[Scan, Array]:
        surface_key, scan_key = jax.random.split(key)
        scan = simulate_scan(scan_key, family.surface(surface_key, example), config.data.points)
        # Without the barrier XLA recomputes the scan inside each kernel that reads it.
        scan = jax.lax.optimization_barrier(scan)
        return scan, jnp.asarray(model.apply(variables, scan.points, scan.normals))

    def loss(variables: Variables, examples: Examples) -> tuple[Array, Variables]:
        def one(key: Array, example: Batch) -> Array:
            scan, logits = scan_and_predict(variables, key, example)
            return template_loss(logits, anchors, scan.places, scan.is_stray)

        return jax.vmap(one)(examples.keys, examples.batch).sum(
            where=examples.mask
        ) / batch_size, {}

    @jax.jit
    def place_error(variables: Variables, batch: Batch) -> Array:
        def one(inputs: tuple[Array, Batch]) -> tuple[Array, Array]:
            scan, logits = scan_and_predict(variables, *inputs)
            placed = read_out(jax.nn.softmax(logits[:, :-1]), anchors)
            errors = placed.places[0] - scan.places
            return jnp.linalg.norm(errors, axis=-1), scan.is_stray

        keys = jax.random.split(jax.random.key(0), VALIDATION_SHAPES)
        errors, is_stray = jax.lax.map(one, (keys, batch))
        return errors.mean(where=~is_stray)

    held_out = family.draw(random_stream(0, "validation"), VALIDATION_SHAPES, True)

    def shares_outputs(pretrained: Variables) -> bool:
        theirs = pretrained["constants"]["anchors"]
        return theirs.shape == anchors.shape and np.allclose(theirs, anchors, atol=1e-3)

    return Task(
        init=init,
        batch=lambda step: family.draw(
            random_stream(config.seed, "train", step), batch_size, False
        ),
        loss=loss,
        validate=lambda variables: float(place_error(variables, held_out)),
        examples=batch_size,
        steps_per_epoch=config.data.steps_per_epoch,
        data_name=family.name,
        cpu_micro_batch=2,
        shares_outputs=shares_outputs,
    )
