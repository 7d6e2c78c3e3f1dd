"""Training the template network."""

import dataclasses
import functools
import logging
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from gauss_jax.bodies.body import load_body, skin
from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.matching.data.collection import (
    MIRRORS_MARK,
    Supervision,
    Unmatched,
    find_correspondence,
)
from gauss_jax.matching.pipeline.network import NamedShape
from gauss_jax.matching.template.clothing import dressed
from gauss_jax.matching.template.families import BodyFamily, Family, FolderFamily
from gauss_jax.matching.template.model import TemplateLoss, build_model, read_out
from gauss_jax.matching.template.network import TemplateNetwork
from gauss_jax.matching.template.scanning import SimulatedScan, Surfels, mesh_surfels, simulate_scan
from gauss_jax.matching.template.trial import trial
from gauss_jax.randomness import random_stream
from gauss_jax.training.config import check_numbers
from gauss_jax.training.loss import Loss, Objective
from gauss_jax.training.names import build_module
from gauss_jax.training.source import Batch
from gauss_jax.training.task import TRAINING_ONLY, Examples, Task, Variables, compute_dtype
lazy from gauss_jax.matching.template.rigging.family import PosedFamily
lazy from gauss_jax.matching.template.specimens import SpecimenFamily, warped
lazy from gauss_jax.matching.template.unlabelled import Unlabelled

log = logging.getLogger(__name__)

VALIDATION_SHAPES = 32


def build_task(config: ConfigDict) -> Task:
    sizes = "anchors width coarse_width coarse_layers sigmas coarse_sigmas"
    check_numbers(config, model=sizes, data="points steps_per_epoch")
    per_face = 2 if config.data.partial else 1  # A part has fewer faces to give its points.
    choose("data.source", config.data.source, ("bodies", "folder"))
    if config.data.source == "folder" and not config.data.path:
        raise GaussJaxError("this config needs your shapes: add --config.data.path=PATH")
    members = config.data.path and find_correspondence(config.data.path)
    if isinstance(members, Unmatched):
        log.info("No true correspondence is used. %s.", members.reason)
        return _unlabelled_task(config, per_face)
    family = FolderFamily(config, members) if members else BodyFamily(config)

    def surface(variables: Variables, key: Array, example: Batch) -> Surfels:
        """Bodies are skinned here, on the device."""
        if "transforms" not in example:
            return Surfels(**example)
        body, embedding = load_body(), jnp.asarray(family.template.embedding)
        with jax.default_matmul_precision("highest"):
            vertices = skin(body, example["shapes"], example["transforms"])
        if config.data.clothed:
            vertices = dressed(jax.random.fold_in(key, 1), vertices, config.data.clothed)
        return mesh_surfels(key, vertices, jnp.repeat(body.faces, per_face, axis=0), embedding)

    task = _task(config, family, surface)
    return (
        _with_trial(config, task, lambda: family.tried)
        if isinstance(family, FolderFamily)
        else task
    )


def _unlabelled_task(config: ConfigDict, per_face: int) -> Task:
    shapes = Unlabelled.of(config)
    family: Family
    if bends := shapes.bend() if config.data.bends is None else config.data.bends:
        task = _self_training_task(config, family := PosedFamily(config, shapes), per_face)
    else:
        task = _specimen_task(config, family := SpecimenFamily(config, shapes))
    # Its batches are not worth a process, to which they could not be sent.
    notes = _findings(family, bends, shapes.template.name)
    task = dataclasses.replace(task, batch=lambda step: family(step), notes=notes)
    return _with_trial(config, task, shapes.tried)


def _findings(family: Family, bends: bool, template: str) -> tuple[str, ...]:
    kind = "bend" if bends else "be nearly rigid"
    notes = [f"These shapes are taken to {kind} (--config.data.bends={bends})."]
    if family.is_symmetry_hidden:
        notes.append(
            f"{template} has no mirror symmetry that can be found. If it should have one, its pose "
            "or fused parts hide it, and left and right may be swapped: choose another "
            "data.template. If not, add --config.data.symmetric=False to find mirror images."
        )
    else:
        kind = (
            "no mirror symmetry, so mirror images are looked for"
            if family.mirrors
            else "a mirror symmetry"
        )
        notes.append(
            f"They are taken to have {kind} (--config.data.symmetric={not family.mirrors})."
        )
    if family.mirrored:
        notes.append(f"Mirror images of {template}: {', '.join(family.mirrored)}.")
    return *notes, "To overrule that, change those options and choose another --workdir."


def _with_trial(config: ConfigDict, task: Task, shapes: Callable[[], list[NamedShape]]) -> Task:
    """The first of the shapes is the template."""

    def summary(variables: Variables) -> str:
        template, *others = shapes()
        return trial(TemplateNetwork(config, variables), template, others)

    return dataclasses.replace(task, summary=summary)


def _specimen_task(config: ConfigDict, family: SpecimenFamily) -> Task:
    task = _task(config, family, lambda variables, key, example: warped(key, Surfels(**example)))
    return dataclasses.replace(task, pictures={"template.png": family.picture})


def _self_training_task(config: ConfigDict, family: PosedFamily, per_face: int) -> Task:
    def surface(variables: Variables, key: Array, example: Batch) -> Surfels:
        return family.surface(key, variables[TRAINING_ONLY], per_face)

    def update(kept_share: float, variables: Variables) -> Variables:
        network = TemplateNetwork(config, variables)
        return variables | {TRAINING_ONLY: family.self_training_round(network, kept_share)}

    return dataclasses.replace(
        _task(config, family, surface, lambda: {TRAINING_ONLY: family.rest_poses([])}),
        host_updates={
            when: functools.partial(update, kept) for when, kept in family.host_updates.items()
        },
        pictures={"template.png": family.picture},
    )


def _task(
    config: ConfigDict,
    family: Family,
    surface: Callable[[Variables, Array, Batch], Surfels],
    state: Callable[[], Variables] = dict,
) -> Task:
    """`state` gives the first values of the collections that `surface` reads."""
    model = build_model(config, dtype=compute_dtype(config))
    anchors, batch_size = jnp.asarray(family.template.anchors), config.train.batch_size
    loss = build_module("loss", config.loss.to_dict(), TemplateLoss, Loss, anchors=anchors)

    def init(key: Array) -> Variables:
        few = jnp.zeros((8, 3))
        constants = {"anchors": anchors, "supervision": jnp.int32(family.supervision)}
        constants |= {MIRRORS_MARK: jnp.bool(True)} if family.mirrors else {}
        variables = {**model.init(key, few, few), "constants": constants, **state()}
        return variables | (objective.init(key, variables, family) if config.loss.module else {})

    def scan_and_predict(
        variables: Variables, key: Array, example: Batch
    ) -> tuple[SimulatedScan, Array]:
        surface_key, scan_key = jax.random.split(key)
        whole = surface(variables, surface_key, example)
        if family.mirrors:
            signs = jnp.ones(3).at[0].set(jax.random.rademacher(jax.random.fold_in(key, 2), ()))
            whole = whole._replace(points=whole.points * signs, normals=whole.normals * signs)
        scan = simulate_scan(scan_key, whole, config.data.points, config.data.partial)
        # Without the barrier XLA recomputes the scan inside each kernel that reads it.
        scan = jax.lax.optimization_barrier(scan)
        return scan, jnp.asarray(model.apply(variables, scan.points, scan.normals))

    def predict(variables: Variables, examples: Examples) -> tuple[Array, SimulatedScan, Variables]:
        one = functools.partial(scan_and_predict, variables)
        scans, logits = jax.vmap(one)(examples.keys, examples.batch)
        return logits, scans, {}

    objective = Objective(predict, loss, weight=1 / batch_size)

    @jax.jit
    def embedding_error(variables: Variables, batch: Batch) -> Array:
        def one(inputs: tuple[Array, Batch]) -> tuple[Array, Array]:
            scan, logits = scan_and_predict(variables, *inputs)
            modes = read_out(jax.nn.softmax(logits[:, :-1]), anchors)
            errors = modes.embedding[0] - scan.embedding
            return jnp.linalg.norm(errors, axis=-1), scan.is_stray

        keys = jax.random.split(jax.random.key(0), VALIDATION_SHAPES)
        errors, is_stray = jax.lax.map(one, (keys, batch))
        return errors.mean(where=~is_stray)

    rows = np.arange(VALIDATION_SHAPES)
    held_out = family.draw(random_stream(0, "validation"), VALIDATION_SHAPES, rows, True)

    def shares_outputs(pretrained: Variables) -> bool:
        theirs, is_rigid = pretrained["constants"], family.supervision == Supervision.SPECIMENS
        is_alike = (MIRRORS_MARK in theirs) == family.mirrors
        is_alike &= (theirs["supervision"] == Supervision.SPECIMENS) == is_rigid
        is_alike &= theirs["anchors"].shape == anchors.shape
        return is_alike and np.allclose(theirs["anchors"], anchors, atol=1e-3)

    return Task(
        init=init,
        batch=family,
        loss=objective,
        validate=lambda variables: float(embedding_error(variables, held_out)),
        examples=batch_size,
        steps_per_epoch=config.data.steps_per_epoch,
        data_name=family.name,
        cpu_micro_batch=2 if config.data.points > 512 else 3,
        split=family.split,
        shares_outputs=shares_outputs,
    )
