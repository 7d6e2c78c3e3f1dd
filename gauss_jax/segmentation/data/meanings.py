"""Working out what the labels of corrected tiles cover, for `data.infer_meanings`.

Class 1 holds whatever a producer did not label, which differs from one to the next.
"""

import logging
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.io import asprs
from gauss_jax.io.points import preview_points, read_points
from gauss_jax.segmentation.classes import rules
from gauss_jax.segmentation.data.sources import labelled_files, training_folder
from gauss_jax.segmentation.tiling.dtm import Dtm, cell_keys

log = logging.getLogger(__name__)

STRAY = 0.001  # A class with a smaller share of the points is not labelled throughout.
RARE = 0.01  # An unknown code with a smaller share of the points is left out.
SQUARE, LEAST_COVER = 20.0, 0.5  # Ground is labelled in this share of the squares, in metres.
TALL, MOST_TALL = 2.5, 0.25  # Beside labelled trees, class 1 may hold this share of what is tall.
TOPICS: dict[str, tuple[int, ...]] = {
    "ground": (asprs.GROUND,),
    "vegetation": asprs.VEGETATION,
    "buildings": (asprs.BUILDING,),
    "water": (asprs.WATER,),
    "wires": (asprs.WIRE,),
    "bridges": (asprs.BRIDGE,),
    "noise": asprs.NOISE,
}


def inferred_meanings(data: ConfigDict) -> tuple[str, ...]:
    """`data.meanings`, with rules for the codes that it does not explain."""
    clouds = labelled_files(training_folder(Path(data.path)), data, data.classes)
    found = {cloud.files[0].name: _meanings(cloud.files[0], data) for cloud in clouds}
    shared = set.intersection(*map(set, found.values()))
    own = [f"{name}:{rule}" for name, each in found.items() for rule in each if rule not in shared]
    return (*sorted(shared), *own, *data.meanings)


def _meanings(file: Path, data: ConfigDict) -> list[str]:
    chunks = read_points(file, codes=(asprs.NEVER_CLASSIFIED,))
    if not (parts := [chunk.labels for chunk in chunks if chunk.labels is not None]):
        raise GaussJaxError(f"{file}: has no 'label', 'class' or 'classification' property")
    labels = np.concatenate(parts)
    shares = dict(zip(*(part.tolist() for part in np.unique_counts(labels)), strict=True))
    given = {rule.code: rule.meaning for rule in rules(data) if rule.applies_to(file)}
    meanings = {code: TOPICS["ground"] for code in asprs.ANY_GROUND if code not in data.classes}
    meanings |= dict.fromkeys(asprs.VEGETATION, asprs.VEGETATION)  # Producers' heights differ.
    unknown = shares.keys() - {*data.classes, *meanings, *given, asprs.NEVER_CLASSIFIED}
    if common := sorted(code for code in unknown if shares[code] > RARE * len(labels)):
        raise _ambiguous(file, f"has the code {common[0]}, which the model lacks", common[0])

    labelled = [
        code for code in shares if shares[code] > STRAY * len(labels) or code == asprs.GROUND
    ]
    classes = {own for code in labelled for own in (meanings | given).get(code, (code,))}
    covered = [topic for topic, codes in TOPICS.items() if classes & {*codes}]
    is_ground = np.isin(
        labels, [c for c in shares if (meanings | given).get(c, (c,)) == TOPICS["ground"]]
    )
    if not is_ground.any():
        raise GaussJaxError(f"{file}: has no ground, class 2; name its code in data.meanings")
    rest = max((asprs.OTHER, asprs.NEVER_CLASSIFIED), key=lambda code: shares.get(code, 0))
    if rest in shares and rest not in given:
        _check_rest(file, labels, is_ground, rest)
        spoken = {code for topic in covered for code in TOPICS[topic]} - {asprs.LOW, *asprs.NOISE}
        meanings[rest] = tuple(code for code in data.classes if code not in spoken)
    log.info(
        "%s: its labels cover %s.%s",
        file.name,
        ", ".join(covered),
        f" Class {rest} is taken for anything else." * (rest in meanings),
    )
    taken = {code: own for code, own in meanings.items() if code in shares and code not in given}
    return [f"{code}={'+'.join(map(str, own))}" for code, own in taken.items()]


def _check_rest(file: Path, labels: np.ndarray, is_ground: np.ndarray, rest: int) -> None:
    """Refuses a tile whose catch-all class may hold what seems to be labelled."""
    rows, xyz = preview_points(read_points(file), len(labels))
    squares, labels, is_ground = cell_keys(xyz, SQUARE), labels[rows], is_ground[rows]
    cover = len(np.unique(squares[labels != rest])) / len(np.unique(squares))
    if cover < LEAST_COVER or not is_ground.any():
        raise _ambiguous(file, f"has nothing but class {rest} in {1 - cover:.0%} of its area", rest)
    tall = labels[Dtm([xyz[is_ground]]).heights_above(xyz) > TALL]
    if asprs.is_vegetation(tall).any() and (share := np.mean(tall == rest)) > MOST_TALL:
        cause = f"labels vegetation, yet {share:.0%} of what is tall has class {rest}"
        raise _ambiguous(file, cause, rest)


def _ambiguous(file: Path, cause: str, code: int) -> GaussJaxError:
    return GaussJaxError(
        f"{file}: {cause}. Say which classes that code may hold, as "
        f"--config.data.meanings=\"('{code}=1+3+4+5+6',)\", or leave it out, as "
        f'--config.data.ignore="({code},)"'
    )
