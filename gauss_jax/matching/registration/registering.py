"""From two encodings to a fit, with a measure of how well it lies on the scan."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.closest import closest_on_mesh
from gauss_jax.geometry.coarsening import MeshGraph
from gauss_jax.geometry.points import dot
from gauss_jax.geometry.shape import Shape, finite_part
from gauss_jax.geometry.surface import is_mesh, neighbour_means, vertex_normals
from gauss_jax.matching.pipeline.encoding import Encoding, is_life_size
from gauss_jax.matching.pipeline.maps import match_encodings
from gauss_jax.matching.pipeline.network import NamedShape, Network
from gauss_jax.matching.pipeline.overlap import shared_samples
from gauss_jax.matching.pipeline.rigid.drift import smooth_warp
from gauss_jax.matching.pipeline.samples import LEAST_POINTS, Samples
from gauss_jax.matching.registration.fitting import fit
from gauss_jax.matching.registration.icp import closest_alike
from gauss_jax.matching.registration.landmarks import Pairs, contradicting
from gauss_jax.matching.registration.parts import lost_parts
from gauss_jax.matching.registration.pieces import with_pieces_carried
from gauss_jax.matching.registration.prior import MatchPrior
from gauss_jax.matching.registration.result import Fit
from gauss_jax.matching.registration.target import Target, draw_target
from gauss_jax.matching.result import LOW_CONFIDENCE, Match, spread

log = logging.getLogger(__name__)

MOST_VERTICES = 2_000_000
NEAR = 0.012  # At standard size, a vertex is seen within this distance of the scan's surface.
STRAYED = 0.08  # A vertex that ends this far from its match has half its confidence.
MEASURED_POINTS = 3000
EXPLAINED = 0.5, 0.9  # Confidence runs from 0 to 1 over these shares of the scan near the mesh.


def check_template(template: Shape, name: str) -> None:
    if not is_mesh(finite_part(template)[0]):
        raise GaussJaxError(f"{name}: has no surface; a template must be a mesh, not a cloud")
    if len(template.vertices) > MOST_VERTICES:
        raise GaussJaxError(f"{name}: has over {MOST_VERTICES:,} vertices; simplify it first")


def register_shapes(
    network: Network,
    template: NamedShape,
    scan: NamedShape,
    pairs: Pairs | None = None,
    previous: np.ndarray | None = None,
) -> Fit:
    """`previous` are the fitted vertices of the frame before."""
    check_template(*template)
    (mesh, rows), names = finite_part(template[0]), (template[1], scan[1])
    a, b = network.encode_pair((mesh, names[0]), (finite_part(scan[0])[0], names[1]))
    if pairs is not None:
        pairs = pairs.only(np.isin(pairs.vertices, rows))
        pairs = pairs._replace(vertices=np.searchsorted(rows, pairs.vertices))
    found = register_encodings(a, b, names, pairs, None if previous is None else previous[rows])
    if network.metres_per_unit and a.quality.body_scale:
        ratios = a.mesh[0].length_ratios(found.vertices[a.mesh_rows], found.seen[a.mesh_rows])
        stature = (
            np.median(ratios if len(ratios) else 0) / a.quality.body_scale * network.metres_per_unit
        )
        if not is_life_size(stature):
            raise GaussJaxError(
                f"{names[1]}: the only fit that was found is {stature:.2g} times life size; check "
                "the units, and that the scan shows one person"
            )
    if left_out := ", ".join(found.landmarks_left_out):
        log.warning("%s: far from where the match puts them, and left out: %s.", names[1], left_out)
    fields = "vertices", "seen", "distances", "vertex_confidence"
    whole: dict[str, Any] = {
        key: spread(getattr(found, key), rows, len(template[0].vertices)) for key in fields
    }
    whole["vertex_confidence"] = np.nan_to_num(whole["vertex_confidence"])
    whole["faces"] = (template[0].mirrored() if found.mirrored else template[0]).faces
    return replace(found, scan=scan[0], **whole)


def register_encodings(
    a: Encoding,
    b: Encoding,
    names: tuple[str, str] = ("the template", "the scan"),
    pairs: Pairs | None = None,
    previous: np.ndarray | None = None,
    match: Match | None = None,
) -> Fit:
    """`match` is theirs, if it is at hand."""
    enough = b if b.quality.uses_flow else b.of_samples()
    match = match or match_encodings(a, enough, True, names)
    (mesh, numbers), rows, samples = a.mesh, a.mesh_rows, b.samples
    # A doubted map is still the best prior there is.
    confidence = match.confidence_a / max(match.confidence_a.max(), 1e-9)
    targets = samples.standard(match.a_on_b[rows])
    prior = MatchPrior(targets, confidence[rows], match.has_match_a[rows])
    start = None if previous is None else samples.standard(previous[rows])
    if start is not None and match.low_confidence:  # The last frame is then the better prior.
        prior = MatchPrior(start, np.ones(len(rows)), np.ones(len(rows), bool))
    is_sure = prior.confidence >= prior.confidence.max() / 2
    size = np.median(mesh.length_ratios(prior.targets, is_sure)) or a.samples.scale
    mesh = mesh.scaled(size, mesh.vertices.mean(0))
    if match.mirrored:
        mesh = mesh._replace(**mesh.shape.mirrored()._asdict())
    if a.quality.is_rigid and a.stages.proportions.enabled:
        weights = prior.is_shared * prior.confidence
        rest = smooth_warp(mesh.vertices, targets, weights, a.stages.proportions.width)
        mesh = mesh._replace(vertices=rest)  # `stretch` still compares with its graph's lengths.
    left_out: tuple[str, ...] = ()
    if pairs is not None and len(pairs.vertices):
        pinned, pins = numbers[pairs.vertices], samples.standard(pairs.positions)
        gaps = np.linalg.norm(pins - targets[pinned], axis=1)
        is_odd = contradicting(gaps, match.confidence_a[pairs.vertices])
        is_odd &= not a.quality.is_rigid  # A specimen's landmarks are given to correct just that.
        prior = prior.with_landmarks(mesh, pinned[~is_odd], pins[~is_odd])
        left_out = tuple(pairs.names[is_odd])
    wanted = shared_samples(b, a) > 0.5
    wanted |= wanted.sum() < LEAST_POINTS
    positions, target = fit(mesh, prior, draw_target(samples, wanted), a.stages, start)
    positions = with_pieces_carried(mesh, positions)
    found = _result(a, b.samples, match, mesh, prior, positions, target, names[1])
    return replace(found, landmarks_left_out=left_out)


def _result(
    template: Encoding,
    samples: Samples,
    match: Match,
    mesh: MeshGraph,
    prior: MatchPrior,
    positions: np.ndarray,
    surface: Target,
    name: str,
) -> Fit:
    """In the scan's frame, with how well each vertex and the whole lie on it."""
    numbers, rows, faces = template.mesh[1], template.mesh_rows, template.samples.shape.faces
    seen, distances = _sightings(mesh, positions, surface)
    gaps = closest_on_mesh(surface.points[:MEASURED_POINTS], Shape(positions, mesh.faces), 4)[2]
    explained = np.mean(gaps < 2 * NEAR + 3 * surface.noise)
    overall = min(match.confidence, float(np.interp(explained, EXPLAINED, (0, 1))))
    warnings = match.warnings or (f"only {explained:.0%} of {name} lies on the fit",)
    strayed = np.square(positions - prior.targets).sum(1) / STRAYED**2
    sureness = np.where(
        np.isin(rows, rows[prior.pinned]), 1, match.confidence_a[rows] / (1 + strayed)
    )
    assert faces is not None
    return Fit(
        vertices=samples.original(positions)[numbers],
        faces=faces[:, ::-1] if match.mirrored else faces,
        seen=seen[numbers],
        vertex_confidence=np.minimum(sureness * seen, overall if overall < LOW_CONFIDENCE else 1)[
            numbers
        ],
        distances=np.where(seen, distances / samples.scale, np.nan)[numbers],
        distance=float(gaps.mean() / samples.scale),
        stretch=mesh.stretch(positions, seen | ~seen.any()),
        scan=samples.shape,
        upright=match.upright_b,
        confidence=overall,
        warnings=warnings if overall < LOW_CONFIDENCE else (),
        mirrored=match.mirrored,
        lost_parts=lost_parts(template, seen & (prior.is_shared | match.low_confidence)),
    )


def _sightings(
    mesh: MeshGraph, positions: np.ndarray, scan: Target
) -> tuple[np.ndarray, np.ndarray]:
    """Whether the scan has surface at each vertex, and how far off it is."""
    normals = vertex_normals(positions, mesh.faces)
    rows = closest_alike(positions, normals, scan, NEAR)
    gaps = scan.points[rows] - positions
    distances = np.abs(dot(gaps, scan.normals[rows]))
    is_beside = dot(gaps, gaps) - distances**2 > np.square(scan.reach[rows])
    is_near = distances < NEAR + 3 * scan.noise + 0.1 * scan.reach[rows]
    votes = is_near & ~is_beside & (dot(normals, scan.normals[rows]) > -0.2)
    return is_near & (neighbour_means(mesh.graph) @ votes > 0.5), distances
