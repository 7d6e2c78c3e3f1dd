"""The settings of each stage around the airborne network, in the order in which they run.

A run stores them as `config.stages`. Lengths are in metres. `docs/model-aerial.md` gives what each
stage gains.
"""

from dataclasses import dataclass

from gauss_jax.stages import Stage


@dataclass(frozen=True)
class Denoising(Stage):
    """What the coarse network calls noise is taken out, and it reads the surroundings again."""

    rounds: int = 3  # A pillar shows only its lowest voxel, so one stray can hide another.
    reach: float = 40.0  # From a stray, the pillars that are read again.


@dataclass(frozen=True)
class KnownGround(Stage):
    """With `--keep 2`, what lies far from the kept ground is not ground, and what lies on it is
    no building or tree."""

    thickness: float = 0.25
    steepest: float = 0.5  # Rise over run, by which the ground may depart from the known nearby.
    is_complete: bool = True  # If so, other points that lie on it are "other", not ground.


@dataclass(frozen=True)
class FlushRoofs(Stage):
    """A roof is a plateau if this share of its outline meets the ground."""

    share: float = 0.7
    step: float = 0.8  # Within this height,
    run: float = 3.0  # and this distance.


@dataclass(frozen=True)
class Mounds(Stage):
    """Unsure ground that drops steeply on most sides takes the class of what is around it."""

    step: float = 0.3  # A drop is steep if it exceeds this plus a slope of `steepest`.
    steepest: float = 0.4
    largest_area: float = 60.0
    dropping_share: float = 0.8  # Of its outline.
    sure: float = 0.8  # A mean confidence that leaves it alone.


@dataclass(frozen=True)
class FarStrays(Stage):
    """A few points with a region to themselves, such as one at the origin, are noise."""

    most_points: int = 10
    least_cloud: int = 1000  # Points that another region must have.


@dataclass(frozen=True)
class Stages:
    denoising: Denoising = Denoising()
    known_ground: KnownGround = KnownGround()
    flush_roofs: FlushRoofs = FlushRoofs()
    mounds: Mounds = Mounds()
    far_strays: FarStrays = FarStrays()
