"""Training the segmentation network."""

import functools
import logging
from collections import Counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.layers.stpc import atom_correlation
from gauss_jax.segmentation.data import asprs
from gauss_jax.segmentation.data.cache import Piece, cached_pieces
from gauss_jax.segmentation.data.catalogue import open_data
from gauss_jax.segmentation.data.crops import Crops, visit_spots
from gauss_jax.segmentation.data.grid import feature_count
from gauss_jax.segmentation.data.pyramid import build_pyramid
from gauss_jax.segmentation.data.remix import remixed_clouds
from gauss_jax.segmentation.model import SegmentationNetwork, end_to_end
from gauss_jax.segmentation.scoring import confusion_matrix, scores
from gauss_jax.training.task import Examples, Task, Variables, compute_dtype, random_stream

log = logging.getLogger(__name__)

VALIDATION_CROPS = 16
VALIDATION_CLOUDS = 32
CPU_POINTS_PER_PASS = 140_000


def _classes(pieces: list[Piece], fixed: list[int], name: str) -> tuple[np.ndarray, np.ndarray]:
    """The class codes, and each one's share of the labelled points."""
    counts: Counter[int] = Counter()
    for piece in pieces:
        counts.update(dict(zip(piece.codes.tolist(), piece.counts.tolist(), strict=True)))
    codes = fixed or sorted(code for code in counts if code >= 0)
    found = np.array([counts[code] for code in codes])
    if np.count_nonzero(found) < 2:
        raise GaussJaxError(f"the training data ({name}) has fewer than two labelled classes")
    return np.array(codes, np.int32), found / found.sum()


def build_task(config: ConfigDict) -> Task:
    choose("loss.decorrelation", config.loss.decorrelation, ("signed", "squared"))
    data, batch_size = config.data, config.train.batch_size
    for key in ("remixes", "vegetation_by_height"):
        if data[key] and not {asprs.GROUND, *asprs.VEGETATION} <= {*data.classes}:
            raise GaussJaxError(f"data.{key} is for ASPRS codes; data.classes must hold 2 to 5")
    source = open_data(data, data.path)
    pieces = cached_pieces(source.training + remixed_clouds(source.training, data), data)
    codes, shares = _classes(pieces, source.codes, data.path or source.name)
    weights = (shares + 0.02) ** -config.loss.class_weight_power
    weights = jnp.asarray(weights / (weights @ shares), jnp.float32)
    crops = Crops(config, pieces, codes)
    settings = config.model.to_dict()
    model = SegmentationNetwork(len(codes), data.grid, **settings, dtype=compute_dtype(config))

    def init(key: Array) -> Variables:
        levels = build_pyramid(np.eye(3, dtype=np.float32), 3, config.model)
        variables = model.init(key, jnp.zeros((3, feature_count(data))), levels, jnp.zeros((3, 6)))
        return {**variables, "constants": {"codes": jnp.asarray(codes)}}

    def loss(variables: Variables, examples: Examples) -> tuple[Array, Variables]:
        batch, shared = examples.batch, model.clone(axis_name=examples.axis_name)
        levels = end_to_end(batch["levels"], examples.mask)
        features = jnp.concatenate(batch["features"])
        embedding, changed = shared.apply(
            variables, features, levels, True, method="embed", mutable="batch_stats"
        )
        embedding = embedding.reshape(*batch["classes"].shape, -1)
        if model.dropout:
            draw = functools.partial(
                jax.random.bernoulli, p=1 - model.dropout, shape=embedding.shape[1:]
            )
            embedding *= jax.vmap(draw)(examples.keys) / (1 - model.dropout)
        logits: Any = model.apply(variables, embedding, batch["details"], method="classify")
        targets = jax.nn.one_hot(batch["classes"], len(codes)) * weights  # Zero where unlabelled.
        per_crop = optax.softmax_cross_entropy(logits, targets).mean(1)
        if model.aggregation == "stpc" and model.atoms > 1:
            atoms: Any = model.apply(variables, method="layer_atoms")
            correlation = atom_correlation(atoms, config.loss.decorrelation == "squared")
            pairs = len(atoms) * model.atoms * (model.atoms - 1)
            per_crop += config.loss.decorrelation_weight * correlation / pairs
        return per_crop.sum(where=examples.mask) / batch_size, dict(changed)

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
            logits = np.asarray(
                predict(variables, crop["features"], crop["levels"], crop["details"])
            )
            confusion += confusion_matrix(crop["classes"], logits.argmax(1), len(codes))
        return 1 - scores(confusion)["mIoU"]

    return Task(
        init=init,
        batch=crops.batch,
        loss=loss,
        validate=validate if held_out else None,
        examples=batch_size,
        steps_per_epoch=crops.steps_per_epoch,
        data_name=f"{source.name}, classes {' '.join(map(str, codes))}",
        cpu_micro_batch=max(1, CPU_POINTS_PER_PASS // data.crop_points),
        rate_factors={"dictionary": config.optimizer.dictionary_rate},
        shares_outputs=lambda pretrained: np.array_equal(pretrained["constants"]["codes"], codes),
    )
