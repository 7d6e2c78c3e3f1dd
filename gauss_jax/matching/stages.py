"""The settings of each stage around the network, in the order in which they run.

A run stores them as `config.stages`. Lengths are at standard size, which is about metres for an
adult. `docs/model-human.md` gives what each stage gains.
"""

from dataclasses import dataclass

from gauss_jax.stages import Stage


@dataclass(frozen=True)
class Cleaning(Stage):
    """Leaves out a floor, which RANSAC finds (Fischler and Bolles 1981), and far debris."""

    debris_gap: float = 0.8  # In RMS radii. A small part that is closer may be a hand, or a shoe.


@dataclass(frozen=True)
class PartialScans(Stage):
    """A second set of weights reads a shape that covers too little of the template."""

    whole_coverage: float = 0.97


@dataclass(frozen=True)
class FarLimbs(Stage):
    """A view may hide a limb but for its hand or foot, which then lies as far off as debris."""

    debris_gap: float = 1.6
    trust_slack: float = 0.03  # They are kept unless the mean trust falls by more.


@dataclass(frozen=True)
class Augmentation(Stage):
    """Test-time augmentation: the network reads the shape again, flipped and resampled."""

    # After two, four and six passes: the share of doubtful samples that calls for two more.
    doubtful_shares: tuple[float, ...] = (0.015, 0.1, 0.1)


@dataclass(frozen=True)
class Contact(Stage):
    """Where two parts touch, expectation-maximisation gives each sample to one of them."""

    least_odds: float = 0.02  # Of a sample's second mode against its first, for it to be weighed.
    patch_sigma: float = 0.07
    misfit: float = 0.018
    rounds: int = 8


@dataclass(frozen=True)
class GeodesicVoronoi(Stage):
    """On a mesh, a vertex whose nearest sample is on another limb takes the nearest by edges."""

    least_trust: float = 0.8
    longest_path: float = 0.25
    other_limb: float = 0.3  # A distance in the embedding.


@dataclass(frozen=True)
class Overlap(Stage):
    """A sample has a match only if the other shape has one near it in the embedding."""

    # That distance is a length plus a share of the other's spacing; more if it seems whole.
    partial_reach: tuple[float, ...] = (0.012, 0.4)
    whole_reach: tuple[float, ...] = (0.03, 1.0)


@dataclass(frozen=True)
class NonRigidIcp(Stage):
    """Alternates between nearest neighbours and local affine fits (Amberg et al. 2007)."""

    sigmas: tuple[float, ...] = (0.06, 0.05, 0.04, 0.03, 0.03)  # Of the fits, round by round.
    embedding_weight: float = 0.9  # Against positions, in the search for nearest neighbours.
    outlier_distance: float = 0.12


@dataclass(frozen=True)
class RigidIcp(Stage):
    """Matches a moved, turned or rescaled copy exactly (Besl and McKay 1992)."""

    largest_misfit: float = 0.05  # The median, in RMS radii, below which a copy is looked for.
    rounding: float = 0.02  # Of the points' spacing: a copy may have been saved with few digits.
    least_copied: float = 0.9


@dataclass(frozen=True)
class SurfaceFlow(Stage):
    """For models trained without correspondence: optical flow between meshes' curvatures."""

    # Each keeps the features between two widths.
    bands: tuple[tuple[float, ...], ...] = ((0.04, 0.1), (0.016, 0.04), (0.008, 0.04))
    mismatch: float = 0.7  # A difference of this many deviations has half its weight.
    length: float = 0.5  # A flow this long costs as much as a difference of one deviation,
    reach: float = 0.3  # and is smoothed over this distance.
    least_correlation: float = 0.3  # Unrelated curvatures can be brought to about this.


@dataclass(frozen=True)
class UncertaintyPenalty(Stage):
    """A vertex that may be of another limb is passed over for a sure one beside it."""

    safe_spread: float = 0.08
    weight: float = 0.8  # Spread beyond that counts as so much distance.


@dataclass(frozen=True)
class Assignment(Stage):
    """Two shapes that seem to have the same vertices use each once (linear assignment)."""

    most_vertices: int = 2500
    least_mutual: float = 0.7  # Independent samples have about half their matches in common.
    outlier_distance: float = 0.1
    longest_detour: float = 0.04  # Leftovers would be paired from afar.


@dataclass(frozen=True)
class AlignmentCheck(Stage):
    """For nearly rigid shapes: a match is doubted if rigid ICP fits them better another way."""

    # Confidence runs from 0 to 1 over these ratios of that way's cost to the network's.
    cost_ratios: tuple[float, ...] = (0.8, 1.1)


@dataclass(frozen=True)
class Proportions(Stage):
    """A nearly rigid template first takes the scan's proportions, or ARAP would restore its own."""

    width: float = 0.3  # Of the smooth warp's Gaussian kernel.


@dataclass(frozen=True)
class Posing(Stage):
    """ARAP (Sorkine and Alexa 2007) poses the template by the match; absent parts follow."""

    sure: float = 0.4  # A confidence, averaged over two rings of neighbours.
    detail: float = 0.04
    rounds: int = 9


@dataclass(frozen=True)
class PointToPlaneIcp(Stage):
    """ICP along the scan's normals (Chen and Medioni 1992), held in shape by ARAP."""

    # For each iteration: points, reach, detail and normal length, as in `icp.Iteration`.
    iterations: tuple[tuple[float, ...], ...] = ()


@dataclass(frozen=True)
class TemporalSmoothing(Stage):
    """A frame keeps the last one's vertices where the new fit hardly differs."""

    still: float = 0.006  # Below this change it keeps them,
    moved: float = 0.025  # and above this it takes the new fit's.
    renewal: float = 0.12  # Even so, this share is new, so that errors cannot pile up.


@dataclass(frozen=True)
class Stages:
    cleaning: Cleaning = Cleaning()
    partial_scans: PartialScans = PartialScans()
    far_limbs: FarLimbs = FarLimbs()
    augmentation: Augmentation = Augmentation()
    contact: Contact = Contact()
    geodesic_voronoi: GeodesicVoronoi = GeodesicVoronoi()
    overlap: Overlap = Overlap()
    non_rigid_icp: NonRigidIcp = NonRigidIcp()
    rigid_icp: RigidIcp = RigidIcp()
    surface_flow: SurfaceFlow = SurfaceFlow()
    uncertainty_penalty: UncertaintyPenalty = UncertaintyPenalty()
    assignment: Assignment = Assignment()
    alignment_check: AlignmentCheck = AlignmentCheck()
    # Registration goes on from there.
    proportions: Proportions = Proportions()
    posing: Posing = Posing()
    coarse_icp: PointToPlaneIcp = PointToPlaneIcp(
        iterations=(
            (6000, 0.05, 0.03, 0.018),
            (6000, 0.04, 0.02, 0.018),
            (6000, 0.03, 0.015, 0.018),
            (6000, 0.03, 0.012, 0.018),
            (6000, 0.02, 0.01, 0.018),
        )
    )
    fine_icp: PointToPlaneIcp = PointToPlaneIcp(
        iterations=(
            (25_000, 0.02, 0.008, 0.008),
            (25_000, 0.015, 0.005, 0.008),
            (50_000, 0.01, 0.004, 0.005),
        )
    )
    temporal_smoothing: TemporalSmoothing = TemporalSmoothing()
    final_icp: PointToPlaneIcp = PointToPlaneIcp(
        iterations=((50_000, 0.008, 0.003, 0.004), (50_000, 0.005, 0.002, 0.003))
    )
