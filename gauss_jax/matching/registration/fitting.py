"""Coarse-to-fine registration: the match poses the template, and ICP draws it onto the scan.

Lengths are at standard size, which is about metres for an adult.
"""

import numpy as np

from gauss_jax.geometry.coarsening import MeshGraph, coarsened
from gauss_jax.geometry.rigid import fit_similarity
from gauss_jax.geometry.surface import nearest_along, vertex_normals
from gauss_jax.matching.registration.arap import Arap, DataTerm
from gauss_jax.matching.registration.icp import Iteration, point_to_plane
from gauss_jax.matching.registration.prior import MatchPrior
from gauss_jax.matching.registration.target import Target, oriented
from gauss_jax.matching.stages import PointToPlaneIcp, Posing, Stages, TemporalSmoothing

COARSE_NODES, FINE_NODES = 2400, 9000
NODE_AREA_POWER = 0.3  # The coarse mesh must keep the fingers.
COARSE_STRIDE, FINE_STRIDE, LAST_STRIDE = 0.06, 0.014, 0.005
PRIOR_DETAIL = 0.1  # As `Iteration.detail`, for the match once the scan pulls too.
ROTATION_FITS, STEPS = 3, 3  # In each iteration of ICP; and ADMM's steps after each.
REORIENTED = 3  # The scan's normals are oriented anew after this many iterations.


def fit(
    mesh: MeshGraph,
    prior: MatchPrior,
    target: Target,
    stages: Stages,
    previous: np.ndarray | None = None,
) -> tuple[np.ndarray, Target]:
    """The vertices on the scan, and the scan with its normals facing as theirs do."""
    fine, fine_rows, fine_cells = coarsened(mesh, FINE_NODES, NODE_AREA_POWER)
    coarse, rows, cells = coarsened(fine, COARSE_NODES, NODE_AREA_POWER)
    arap = Arap(coarse, COARSE_STRIDE)
    own = prior.restricted(fine_rows[rows], cells[fine_cells])
    positions = _posed(arap, own, stages.posing) if stages.posing.enabled else own.targets
    positions, _ = _icp(arap, positions, own, target, stages.coarse_icp, rings=1)
    arap, positions = _refined(arap, positions, fine, cells)
    own = prior.restricted(fine_rows, fine_cells)
    positions, target = _icp(arap, positions, own, target, stages.fine_icp, rings=2)
    whole = positions if fine is mesh else _refined(arap, positions, mesh, fine_cells)[1]
    if previous is not None and stages.temporal_smoothing.enabled:
        weights = arap.areas * own.confidence
        previous = fit_similarity(previous[fine_rows], positions, weights)(previous)
        shares = _renewed(arap, positions - previous[fine_rows], stages.temporal_smoothing)
        whole = previous + shares[fine_cells, None] * (whole - previous)
    return _settled(mesh, whole, prior, target, stages.final_icp), target


def _renewed(arap: Arap, changes: np.ndarray, stage: TemporalSmoothing) -> np.ndarray:
    """The share of its change since the last frame that each vertex takes."""
    lengths = np.linalg.norm(arap.smoothed(changes, 4), axis=1)
    return arap.smoothed(np.interp(lengths, (stage.still, stage.moved), (stage.renewal, 1)), 4)


def _posed(arap: Arap, prior: MatchPrior, stage: Posing) -> np.ndarray:
    """By the match alone. What the scan lacks follows the nearest sure part."""
    rest, sureness = arap.mesh.vertices, arap.smoothed(prior.confidence, 2)
    sure = np.flatnonzero(sureness >= min(stage.sure, np.quantile(sureness, 0.9)))
    leaders = sure[nearest_along(arap.mesh.graph, sure)]
    frames = arap.frames(prior.targets, rings=2, freedom=0)[leaders]
    carried = prior.targets[leaders] + np.einsum("na,nab->nb", rest - rest[leaders], frames)
    positions = np.where(prior.is_shared[:, None], prior.targets, carried)
    for _ in range(stage.rounds):
        data_term = prior.data_term(positions, arap.areas / stage.detail**2)
        positions = arap.relax(positions, frames, data_term, STEPS)
        frames = arap.frames(positions, rings=1, freedom=sureness)
    return positions


def _icp(
    arap: Arap,
    positions: np.ndarray,
    prior: MatchPrior,
    target: Target,
    stage: PointToPlaneIcp,
    rings: int,
) -> tuple[np.ndarray, Target]:
    shared, unoriented = arap.smoothed(prior.is_shared.astype(np.float32), 2), target
    for number, iteration in enumerate(stage.iterations):
        if number % REORIENTED == 0:
            target = oriented(unoriented, positions, vertex_normals(positions, arap.mesh.faces))
        if not stage.enabled:
            break
        data_term = point_to_plane(arap, positions, target, Iteration(*iteration), shared)
        data_term = data_term.plus(prior.data_term(positions, arap.areas / PRIOR_DETAIL**2))
        for _ in range(ROTATION_FITS):  # Parts that the scan lacks keep their scale.
            frames = arap.frames(positions, rings, freedom=shared)
            positions = arap.relax(positions, frames, data_term, STEPS)
    return positions, target


def _refined(
    coarse: Arap, positions: np.ndarray, mesh: MeshGraph, cells: np.ndarray
) -> tuple[Arap, np.ndarray]:
    """A finer mesh, each cell of it carried by its coarse vertex, and the seams smoothed."""
    arap, frames = Arap(mesh, FINE_STRIDE), coarse.frames(positions, rings=1)[cells]
    offsets = mesh.vertices - coarse.mesh.vertices[cells]
    carried = positions[cells] + np.einsum("na,nab->nb", offsets, frames)
    frames = arap.smoothed(frames.reshape(-1, 9), 2).reshape(-1, 3, 3)
    data_term = DataTerm.towards(carried, arap.areas / FINE_STRIDE**2)
    return arap, arap.relax(carried, frames, data_term, 1)


def _settled(
    mesh: MeshGraph,
    positions: np.ndarray,
    prior: MatchPrior,
    target: Target,
    stage: PointToPlaneIcp,
) -> np.ndarray:
    """The last millimetres. The mesh rests as it now lies, so nothing draws it off the surface."""
    arap = Arap(mesh._replace(vertices=positions), LAST_STRIDE)
    frames = np.broadcast_to(np.eye(3, dtype=np.float32), (len(positions), 3, 3))
    anchors = DataTerm.towards(positions, arap.areas / PRIOR_DETAIL**2).plus(prior.pinning())
    shared = arap.smoothed(prior.is_shared.astype(np.float32), 2)
    for iteration in stage.iterations if stage.enabled else ():
        data_term = point_to_plane(arap, positions, target, Iteration(*iteration), shared)
        positions = arap.relax(positions, frames, data_term.plus(anchors), 2 * STEPS)
    return positions
