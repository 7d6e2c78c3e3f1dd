"""Training the segmentation network."""

import functools
import logging
from collections import defaultdict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.randomness import random_stream
from gauss_jax.segmentation import asprs
from gauss_jax.segmentation.airborne.model import cell_context
from gauss_jax.segmentation.batches.cache import Piece, cached_pieces
from gauss_jax.segmentation.batches.crops import Crops, network_inputs, visit_spots
from gauss_jax.segmentation.classes import Targets, class_sets, given_names
from gauss_jax.segmentation.data.catalogue import open_data
from gauss_jax.segmentation.data.sources import DataSet
from gauss_jax.segmentation.evaluation.scoring import confusion_matrix, scores
from gauss_jax.segmentation.loss import Prediction, SegmentationLoss
from gauss_jax.segmentation.model import build_network
from gauss_jax.segmentation.paper.model import end_to_end
from gauss_jax.segmentation.scenes.remix import remixed_clouds
from gauss_jax.segmentation.tiling.grid import feature_count
from gauss_jax.segmentation.tiling.pillars import FEATURES
from gauss_jax.segmentation.tiling.pyramid import build_pyramid
from gauss_jax.training.config import check_numbers
from gauss_jax.training.loss import Loss, Objective
from gauss_jax.training.names import build_module
from gauss_jax.training.source import Batch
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
    if config.model.dropout >= 1:
        raise GaussJaxError(f"model.dropout is {config.model.dropout}; it must be below 1")
    choose("loss.decorrelation", config.loss.decorrelation, ("signed", "squared"))
    for key in ("remixes", "vegetation_by_height", "terrain_points"):
        if data[key] and not {asprs.GROUND, *asprs.VEGETATION} <= {*data.classes}:
            raise GaussJaxError(f"data.{key} is for ASPRS codes; data.classes must hold 2 to 5")
    if data.mix and data.terrain_points:
        raise GaussJaxError("data.mix needs data.terrain_points to be 0")
    is_asprs = asprs.are_asprs(data.classes) and {*asprs.NOISE} <= {*data.classes}
    needs = data.columns and data.rotate and data.heights and is_asprs
    if data.terrain_points and not (needs and data.terrain_points >= data.crop_points):
        raise GaussJaxError(
            "data.terrain_points must be 0, or at least data.crop_points; it needs data.columns, "
            "data.rotate, data.heights, and ASPRS codes with 7 and 18 as data.classes"
        )


def _classes(
    pieces: list[Piece], fixed: list[int], data: ConfigDict, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """The class codes, and each one's share of the labelled points."""
    counts: dict[int, float] = defaultdict(float)
    sets = class_sets(data)
    for piece in pieces:
        for label, count in zip(piece.codes.tolist(), piece.counts.tolist(), strict=True):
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


def _predict(
    config: ConfigDict, classes: int, variables: Variables, examples: Examples
) -> tuple[Prediction, Batch, Variables]:
    """The network runs once, on the crops laid end to end, so that batch norm sees them all."""
    options = {"dtype": compute_dtype(config), "axis_name": examples.axis_name}
    model, batch = build_network(config, classes, **options), examples.batch
    count, context, coarse_logits, atoms = len(examples.mask), None, None, None
    changed: Variables = {}

    def run(method: str, part: Batch, *more: Any) -> Any:
        inputs = jnp.concatenate(part["features"]), end_to_end(part["levels"], examples.mask)
        return model.apply(
            variables | changed, *inputs, True, *more, method=method, mutable="batch_stats"
        )

    if pillars := batch.get("pillars"):
        survey, changed = run("survey", pillars)
        coarse_logits = survey.logits.reshape(*pillars["classes"].shape, -1)
        starts = config.data.terrain_points * jnp.arange(count)[:, None]
        of_cells = (pillars["of_cells"] + starts).ravel()
        context = cell_context(survey, of_cells, jnp.concatenate(pillars["from_foot"]))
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
    pieces = cached_pieces(source.training + remixed_clouds(source.training, data), data)
    codes, shares = _classes(pieces, source.codes, data, data.path or source.name)
    labels, allowed = Targets.of(codes, data)
    crops = Crops(config, pieces, labels)
    known = {"codes": codes, "shares": shares, "allowed": allowed}
    loss = build_module("loss", config.loss.to_dict(), SegmentationLoss, Loss, **known)
    model = build_network(config, len(codes), dtype=compute_dtype(config))
    objective = Objective(functools.partial(_predict, config, len(codes)), loss, 1 / batch_size)

    def init(key: Array) -> Variables:
        few = np.eye(3, dtype=np.float32)
        levels = build_pyramid(few, 3, config.model)
        coarse = jnp.zeros((3, FEATURES)), levels, jnp.arange(3), few
        inputs = jnp.zeros((3, feature_count(data))), levels, jnp.zeros((3, 6))
        variables = model.init(key, *inputs, *(coarse if data.terrain_points else ()))
        variables = {**variables, "constants": {"codes": jnp.asarray(codes)}}
        return variables | (objective.init(key, variables, crops) if config.loss.module else {})

    stride = -(-len(source.validation) // VALIDATION_CLOUDS)
    held_out = cached_pieces(source.validation[:: stride or 1], data)
    if data.source == "folder" and source.validation:
        log.info(
            "Held out by data.validation: %s.",
            ", ".join(c.name for c in source.validation[:8]) + ", …" * (len(source.validation) > 8),
        )
    predict = jax.jit(model.apply)

    def validate(variables: Variables) -> float:
        """1 − mIoU on fixed crops of the held-out clouds."""
        rng, confusion = random_stream(0, "validation"), np.zeros((len(codes), len(codes)), int)
        for spot in visit_spots(held_out, VALIDATION_CROPS, data, rng):
            crop = Crops(config, held_out, codes).crop(spot, rng, augment=False)
            logits = np.asarray(predict(variables, *network_inputs(crop)))
            confusion += confusion_matrix(crop["classes"], logits.argmax(1), len(codes))
        return 1 - scores(confusion)["mIoU"]

    return Task(
        init=init,
        batch=crops,
        loss=objective,
        validate=validate if held_out else None,
        examples=batch_size,
        steps_per_epoch=crops.steps_per_epoch,
        data_name=f"{source.name}, classes {' '.join(map(str, codes))}{source.shortfall()}",
        notes=_notes(source),
        cpu_micro_batch=max(1, CPU_POINTS_PER_PASS // (data.crop_points + data.terrain_points)),
        split=source.split(),
        rate_factors={"dictionary": config.optimizer.dictionary_rate},
        shares_outputs=lambda pretrained: np.array_equal(pretrained["constants"]["codes"], codes),
    )
