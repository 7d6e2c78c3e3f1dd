"""Training the segmentation network."""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.io import asprs
from gauss_jax.randomness import random_stream
from gauss_jax.segmentation.airborne.model import cell_context
from gauss_jax.segmentation.architecture import architecture
from gauss_jax.segmentation.batches.cache import CachedRegion, cached_regions
from gauss_jax.segmentation.batches.crops import least_visited_centres
from gauss_jax.segmentation.classes import class_sets, given_names
from gauss_jax.segmentation.completion import completed_clouds
from gauss_jax.segmentation.data.catalogue import open_data
from gauss_jax.segmentation.data.scheme import ClassScheme
from gauss_jax.segmentation.data.sources import Cloud, DataSet
from gauss_jax.segmentation.evaluation.fine_tuning import before_and_after
from gauss_jax.segmentation.evaluation.scoring import confusion_matrix, scores
from gauss_jax.segmentation.loss import Prediction, SegmentationLoss
from gauss_jax.segmentation.model import build_network
from gauss_jax.segmentation.paper.model import end_to_end
from gauss_jax.segmentation.scenes.remix import remixed_clouds
from gauss_jax.segmentation.segmenter import load_model
from gauss_jax.training.config import check_numbers
from gauss_jax.training.loss import Loss, Objective
from gauss_jax.training.names import build_module
from gauss_jax.training.runs import open_run
from gauss_jax.training.source import Batch
from gauss_jax.training.split import Split
from gauss_jax.training.task import Examples, Task, Variables, compute_dtype

log = logging.getLogger(__name__)

VALIDATION_CROPS = 16
VALIDATION_CLOUDS = 32
CPU_POINTS_PER_PASS = 140_000


def _check(config: ConfigDict) -> None:
    data = config.data
    sizes = "widths blocks ratios neighbours atoms atom_width head_widths coordinate_units"
    check_numbers(
        config,
        model=sizes,
        data="grid region_cells crop_points window_crops thinning covariance_scales",
    )
    given_names(data.names, "data.names")
    for key in ("model.dropout", "data.held_out_area", "data.real_share"):
        if config[key] >= 1:
            raise GaussJaxError(f"{key} is {config[key]}; it must be below 1")
    choose("loss.decorrelation", config.loss.decorrelation, ("signed", "squared"))
    for key in ("remixes", "vegetation_by_height"):
        if data[key] and not {asprs.GROUND, *asprs.VEGETATION} <= {*data.classes}:
            raise GaussJaxError(f"data.{key} is for ASPRS codes; data.classes must hold 2 to 5")
    architecture(config).crops.check(data)


def _classes(
    regions: list[CachedRegion], fixed: list[int], data: ConfigDict, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """The class codes, and each one's share of the labelled points."""
    counts: dict[int, float] = defaultdict(float)
    sets = class_sets(data)
    for region in regions:
        for label, count in zip(region.codes.tolist(), region.counts.tolist(), strict=True):
            for code in (members := sets.get(label, (label,))):
                counts[code] += count / len(members)
    codes = fixed or sorted(code for code in counts if code >= 0)
    found = np.array([counts[code] for code in codes])
    if np.count_nonzero(found) < 2:
        raise GaussJaxError(f"the training data ({name}) has fewer than two labelled classes")
    return np.array(codes, np.int32), found / found.sum()


def _notes(source: DataSet) -> tuple[str, ...]:
    if not source.shortfall():
        return ()
    return (
        "This is only a part of the paper's data, so its published score does not apply. For "
        "that, give the whole download as --config.data.path=FOLDER.",
    )


def _split(source: DataSet, training: list[Cloud]) -> Split | None:
    """A teacher may move, like the data, but not change."""
    split, pairs = source.split(), zip(source.training, training, strict=True)
    teachers = {own.recipe.removeprefix(bare.recipe) for bare, own in pairs} - {""}
    return split and split._replace(
        training=[*split.training, *(("data.teacher", t) for t in teachers)]
    )


def _predict(
    config: ConfigDict, network: Callable[..., Any], variables: Variables, examples: Examples
) -> tuple[Prediction, Batch, Variables]:
    """The network runs once, on the crops laid end to end, so that batch norm sees them all."""
    model, batch = network(axis_name=examples.axis_name), examples.batch
    count, context, coarse_logits, atoms = len(examples.mask), None, None, None
    changed: Variables = {}

    def run(method: str, part: Batch, *more: Any) -> Any:
        inputs = jnp.concatenate(part["features"]), end_to_end(part["levels"], examples.mask)
        return model.apply(
            variables | changed,
            *inputs,
            not config.train.frozen_statistics,
            *more,
            method=method,
            mutable="batch_stats",
        )

    if pillars := batch.get("pillars"):
        prediction, changed = run("predict_coarse", pillars)
        coarse_logits = prediction.logits.reshape(*pillars["classes"].shape, -1)
        starts = pillars["classes"].shape[1] * jnp.arange(count)[:, None]
        of_cells = (pillars["of_cells"] + starts).ravel()
        context = cell_context(prediction, of_cells, jnp.concatenate(pillars["from_lowest"]))
    embedding, changed = run("embed", batch, *([] if context is None else [context]))
    embedding = dropped = embedding.reshape(*batch["classes"].shape, -1)
    if dropout := config.model.dropout:
        draw = functools.partial(jax.random.bernoulli, p=1 - dropout, shape=embedding.shape[1:])
        dropped = embedding * (jax.vmap(draw)(examples.keys) / (1 - dropout))
    logits: Any = model.apply(variables, dropped, batch["details"], method="classify")
    if (
        hasattr(model, "layer_atoms")
        and config.model.aggregation == "stpc"
        and config.model.atoms > 1
    ):
        shared: Any = model.apply(variables, method="layer_atoms")
        atoms = jnp.broadcast_to(shared, (count, *shared.shape))
    return Prediction(logits, embedding, atoms, coarse_logits), batch, dict(changed)


def build_task(config: ConfigDict) -> Task:
    _check(config)
    data, batch_size = config.data, config.train.batch_size
    source = open_data(data, data.path)
    training = completed_clouds(source.training, data)
    real, remixed = (cached_regions(c, data) for c in (training, remixed_clouds(training, data)))
    copies = data.real_share / (1 - data.real_share) * len(remixed) / max(len(real), 1)
    regions = real * max(1, round(copies)) + remixed
    codes, shares = _classes(regions, source.codes, data, data.path or source.name)
    scheme, (segmenter, crops_type) = ClassScheme.of(data, codes), architecture(config)
    crops = crops_type(config, regions, scheme.labels)
    known = {"codes": codes, "shares": shares, "allowed": scheme.allowed}
    loss = build_module("loss", config.loss.to_dict(), SegmentationLoss, Loss, **known)
    network = functools.partial(
        build_network, config, segmenter.network_type, len(codes), dtype=compute_dtype(config)
    )
    model = network()
    objective = Objective(functools.partial(_predict, config, network), loss, 1 / batch_size)

    def init(key: Array) -> Variables:
        variables = model.init(key, *crops.blank_inputs())
        variables = {**variables, "constants": {"codes": jnp.asarray(codes)}}
        return variables | (objective.init(key, variables, crops) if config.loss.module else {})

    # Held-out areas are scored once, at the end.
    whole = [] if data.held_out_area else source.validation
    held_out = cached_regions(whole[:: -(-len(whole) // VALIDATION_CLOUDS) or 1], data)
    if data.source == "folder" and whole:
        log.info(
            "Held out by data.validation: %s.",
            ", ".join(c.name for c in whole[:8]) + ", …" * (len(whole) > 8),
        )
    predict = jax.jit(model.apply)

    def validate(variables: Variables) -> float:
        """1 − mIoU on fixed crops of the held-out clouds."""
        rng, confusion = random_stream(0, "validation"), np.zeros((len(codes), len(codes)), int)
        for where in least_visited_centres(held_out, VALIDATION_CROPS, data, rng):
            crop = crops_type(config, held_out, codes).crop(where, rng, augment=False)
            logits = np.asarray(predict(variables, *crops.network_inputs(crop)))
            confusion += confusion_matrix(crop["classes"], logits.argmax(1), len(codes))
        return 1 - scores(confusion)["mIoU"]

    def summary(variables: Variables) -> str:
        after = segmenter(config, variables)
        return before_and_after(load_model(open_run(data.teacher)), after, source.validation)

    return Task(
        init=init,
        batch=crops,
        loss=objective,
        validate=validate if held_out else None,
        examples=batch_size,
        steps_per_epoch=crops.steps_per_epoch,
        data_name=f"{source.name}, classes {' '.join(map(str, codes))}{source.shortfall()}",
        notes=_notes(source),
        cpu_micro_batch=max(1, CPU_POINTS_PER_PASS // crops.points),
        split=_split(source, training),
        summary=summary if data.teacher and data.held_out_area else None,
        rate_factors={"dictionary": config.optimizer.dictionary_rate},
        shares_outputs=lambda pretrained: np.array_equal(pretrained["constants"]["codes"], codes),
    )
