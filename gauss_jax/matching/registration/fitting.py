"""The fit: a coarse net takes the pose and slides into place; finer ones take the surface.

Lengths are at standard size, which is about metres for an adult.
"""

import numpy as np

from gauss_jax.geometry.coarsening import Net, coarsened
from gauss_jax.geometry.rigid import fit_similarity
from gauss_jax.geometry.surface import nearest_along, vertex_normals
from gauss_jax.matching.registration.attraction import Stage, attraction
from gauss_jax.matching.registration.elastic import Elastic, Pulls
from gauss_jax.matching.registration.guide import Guide
from gauss_jax.matching.registration.scan import Scan, oriented

COARSE_NODES, FINE_NODES = 2400, 9000
EVENNESS = 0.3  # The coarse net must keep the fingers.
COARSE_STRIDE, FINE_STRIDE, LAST_STRIDE = 0.06, 0.014, 0.005
POSING_DETAIL, GUIDE_DETAIL = (
    0.04,
    0.1,
)  # As `Stage.detail`, for the match: alone, then with the scan.
POSING_TURNS, TURNS, STEPS = 9, 3, 3  # Fits of the rotations, and steps after each.
SURE, DOUBTFUL = 0.75, 0.3
COARSE_STAGES = [
    Stage(6000, reach=0.05, detail=0.03, normal_length=0.018),
    Stage(6000, reach=0.04, detail=0.02, normal_length=0.018),
    Stage(6000, reach=0.03, detail=0.015, normal_length=0.018),
    Stage(6000, reach=0.03, detail=0.012, normal_length=0.018),
    Stage(6000, reach=0.02, detail=0.01, normal_length=0.018),
]
FINE_STAGES = [
    Stage(25_000, reach=0.02, detail=0.008, normal_length=0.008),
    Stage(25_000, reach=0.015, detail=0.005, normal_length=0.008),
    Stage(50_000, reach=0.01, detail=0.004, normal_length=0.005),
]
LAST_STAGES = [
    Stage(50_000, reach=0.008, detail=0.003, normal_length=0.004),
    Stage(50_000, reach=0.005, detail=0.002, normal_length=0.003),
]
# A frame keeps the last one's vertices where the new fit differs by less than the first length,
# and takes the new fit's where it differs by more than the second.
STILL, MOVED = 0.006, 0.025
RENEWAL = 0.12  # Even so, this share is new, so that errors cannot pile up.


def fit(net: Net, guide: Guide, scan: Scan, previous: np.ndarray | None) -> tuple[np.ndarray, Scan]:
    """The vertices on the scan, and the scan with its normals facing as theirs do."""
    fine, fine_rows, fine_cells = coarsened(net, FINE_NODES, EVENNESS)
    coarse, rows, cells = coarsened(fine, COARSE_NODES, EVENNESS)
    elastic = Elastic(coarse, COARSE_STRIDE)
    own = guide.restricted(fine_rows[rows], cells[fine_cells])
    positions = _posed(elastic, own)
    for stages in (COARSE_STAGES[:3], COARSE_STAGES[3:]):
        positions, _ = _attracted(elastic, positions, own, scan, stages, rings=1)
    elastic, positions = _refined(elastic, positions, fine, cells)
    own = guide.restricted(fine_rows, fine_cells)
    positions, scan = _attracted(elastic, positions, own, scan, FINE_STAGES, rings=2)
    if previous is not None:
        weights = elastic.areas * own.confidence
        previous = fit_similarity(previous[fine_rows], positions, weights)(previous)
        changes = np.linalg.norm(elastic.smoothed(positions - previous[fine_rows], 4), axis=1)
        renewed = elastic.smoothed(np.interp(changes, (STILL, MOVED), (RENEWAL, 1)), 4)
    if fine is not net:
        positions = _refined(elastic, positions, net, fine_cells)[1]
    if previous is not None:
        positions = previous + renewed[fine_cells, None] * (positions - previous)
    return _settled(net, positions, guide, scan), scan


def _posed(elastic: Elastic, guide: Guide) -> np.ndarray:
    """The net on the match alone. What is in doubt or absent follows the nearest sure part."""
    rest, sureness = elastic.net.vertices, elastic.smoothed(guide.confidence, 2)
    sure = np.flatnonzero(sureness >= min(SURE, np.quantile(sureness, 0.9)))
    leaders = sure[nearest_along(elastic.net.graph, sure)]
    frames = elastic.frames(guide.targets, rings=2, freedom=0)[leaders]
    carried = guide.targets[leaders] + np.einsum("na,nab->nb", rest - rest[leaders], frames)
    positions = np.where(guide.confidence[:, None] > DOUBTFUL, guide.targets, carried)
    for _ in range(POSING_TURNS):
        pulls = guide.pulls(positions, elastic.areas / POSING_DETAIL**2)
        positions = elastic.relax(positions, frames, pulls, STEPS)
        frames = elastic.frames(positions, rings=1, freedom=sureness)
    return positions


def _attracted(
    elastic: Elastic,
    positions: np.ndarray,
    guide: Guide,
    scan: Scan,
    stages: list[Stage],
    rings: int,
) -> tuple[np.ndarray, Scan]:
    scan = oriented(scan, positions, vertex_normals(positions, elastic.net.faces))
    shared = elastic.smoothed(guide.is_shared.astype(np.float32), 2)
    for stage in stages:
        pulls = attraction(elastic, positions, scan, stage, shared)
        pulls = pulls.plus(guide.pulls(positions, elastic.areas / GUIDE_DETAIL**2))
        for _ in range(TURNS):  # With no scan to hold it, a part that was free to shrink would.
            frames = elastic.frames(positions, rings, freedom=shared)
            positions = elastic.relax(positions, frames, pulls, STEPS)
    return positions, scan


def _refined(
    coarse: Elastic, positions: np.ndarray, net: Net, cells: np.ndarray
) -> tuple[Elastic, np.ndarray]:
    """A finer net, each cell of it carried by its coarse vertex, and the seams smoothed."""
    elastic, frames = Elastic(net, FINE_STRIDE), coarse.frames(positions, rings=1)[cells]
    offsets = net.vertices - coarse.net.vertices[cells]
    carried = positions[cells] + np.einsum("na,nab->nb", offsets, frames)
    frames = elastic.smoothed(frames.reshape(-1, 9), 2).reshape(-1, 3, 3)
    pulls = Pulls.towards(carried, elastic.areas / FINE_STRIDE**2)
    return elastic, elastic.relax(carried, frames, pulls, 1)


def _settled(net: Net, positions: np.ndarray, guide: Guide, scan: Scan) -> np.ndarray:
    """The last millimetres. The net rests as it now lies, so nothing draws it off the surface."""
    elastic = Elastic(net._replace(vertices=positions), LAST_STRIDE)
    frames = np.broadcast_to(np.eye(3, dtype=np.float32), (len(positions), 3, 3))
    anchors = Pulls.towards(positions, elastic.areas / GUIDE_DETAIL**2).plus(guide.pinning())
    shared = elastic.smoothed(guide.is_shared.astype(np.float32), 2)
    for stage in LAST_STAGES:
        pulls = attraction(elastic, positions, scan, stage, shared)
        positions = elastic.relax(positions, frames, pulls.plus(anchors), 2 * STEPS)
    return positions
