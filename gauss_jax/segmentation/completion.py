"""Pseudo-labels (Lee 2013): where a label allows several classes, a trained model picks one.

Left as "anything but ground", a point is satisfied by any class, and training lets it drift.
"""

import functools
import threading
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.io import asprs
from gauss_jax.io.cloud import Points
from gauss_jax.segmentation.classes import class_sets, rules
from gauss_jax.segmentation.data.sources import Cloud
from gauss_jax.segmentation.segmenter import Segmenter, load_model
from gauss_jax.segmentation.stages import KnownGround
from gauss_jax.training.runs import open_run, weights_checksum

SURE = 0.9  # Below this confidence, a point keeps its set of classes.
# Many producers label only a thin layer of their ground, so what lies this close may be ground too.
ON_THE_GROUND = KnownGround(thickness=0.15, steepest=0, is_complete=False)


def completed_clouds(clouds: list[Cloud], data: ConfigDict) -> list[Cloud]:
    """The model is `data.teacher`."""
    if not (data.teacher and (sets := class_sets(data))):
        return clouds
    run, lock = open_run(data.teacher), threading.Lock()
    teacher = load_model(run)
    if not (teacher.scheme.is_asprs and asprs.are_asprs(data.classes)):
        raise GaussJaxError("data.teacher needs ASPRS codes, in that model and in data.classes")
    teacher.stages = replace(teacher.stages, known_ground=ON_THE_GROUND)
    labels_of = functools.cache(lambda cloud: completed_labels(cloud, teacher, sets))

    def read(cloud: Cloud) -> Iterator[Points]:
        with lock:
            labels, start = labels_of(cloud), 0
        for points in cloud.read():
            yield points._replace(labels=labels[start : (start := start + len(points.xyz))])

    def has_sets(cloud: Cloud) -> bool:
        return any(len(r.meaning) > 1 and r.applies_to(f) for r in rules(data) for f in cloud.files)

    recipe = f" completed by {weights_checksum(run)}"
    return [
        c._replace(read=functools.partial(read, c), recipe=c.recipe + recipe) if has_sets(c) else c
        for c in clouds
    ]


def completed_labels(
    cloud: Cloud, teacher: Segmenter, sets: dict[int, tuple[int, ...]]
) -> np.ndarray:
    labels = np.concatenate([np.asarray(points.labels) for points in cloud.read()])
    if np.isin(labels, [*sets]).mean() > 0.01:  # Else it is not worth the time.
        found, confidence = teacher.label(cloud.read(), cloud.source, 1, True, quiet=True)
        for label, members in sets.items():
            is_taken = np.isin(found, members) & (confidence > SURE)
            is_taken |= (found == asprs.GROUND) & bool({asprs.OTHER, asprs.LOW} & {*members})
            labels = np.where(is_taken & (labels == label), found, labels)
    return labels
