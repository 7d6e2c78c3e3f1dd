"""Random joint rotations within anatomical limits. Angles are in degrees.

Limbs are drawn for the body's left side. Each function returns, by joint name, (n, 3, 3)
rotations. `effort`, from 0 to 1, goes from standing at ease to the limits of each joint.
"""

import numpy as np

from gauss_jax.bodies.body import Body
from gauss_jax.geometry.points import rotation_about, unit

Rotations = dict[str, np.ndarray]
X, Y, Z = np.eye(3)


def turn(axis: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    return rotation_about(axis, np.radians(degrees))


def _within(
    rng: np.random.Generator, effort: np.ndarray, low: float, rest: float, high: float
) -> np.ndarray:
    return rest + effort * (rng.uniform(low, high, len(effort)) - rest)


def _segment(body: Body, start: str, end: str) -> np.ndarray:
    return unit(body.joints[body.joint(end)] - body.joints[body.joint(start)])


def _angle_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.degrees(np.arccos(np.clip(second @ first, -1, 1)))


def draw_trunk(rng: np.random.Generator, effort: np.ndarray) -> Rotations:
    def chain(names: list[str], bend: np.ndarray, lean: np.ndarray, twist: np.ndarray) -> Rotations:
        shares = rng.dirichlet(np.full(len(names), 4.0), len(effort)).T
        return {
            name: turn(X, share * bend) @ turn(Z, share * lean) @ turn(Y, share * twist)
            for name, share in zip(names, shares, strict=True)
        }

    def centred(limit: float) -> np.ndarray:
        return (0.1 + 0.9 * effort) * rng.triangular(-limit, 0, limit, len(effort))

    bend = (0.15 + 0.85 * effort) * rng.triangular(-45, 0, 100, len(effort))
    nod = (0.4 + 0.6 * effort) * rng.triangular(-60, 0, 60, len(effort))
    return (
        chain(["root"], centred(30), centred(15), centred(20))
        | chain([f"spine0{level}" for level in range(1, 6)], bend, centred(55), centred(75))
        | chain(["neck01", "neck02", "head"], nod, centred(45), centred(100))
    )


def draw_leg(body: Body, rng: np.random.Generator, effort: np.ndarray) -> Rotations:
    count = len(effort)
    hip = _within(rng, effort, -45, 0, 130) + rng.normal(0, 4, count)
    knee = np.where(rng.random(count) < 0.3, 0, _within(rng, effort, 0, 0, 150))
    crouches = rng.random(count) < 0.3
    knee = np.where(crouches, np.clip(hip * rng.uniform(0.9, 1.5, count), 0, 150), knee)
    spread = effort * rng.triangular(-30, 0, 80, count) + rng.normal(-1, 3, count)
    twist = _within(rng, effort, -40, 5, 65) + rng.normal(0, 8, count)
    thigh = -_segment(body, "upperleg01.L", "lowerleg01.L")
    ankle = _within(rng, np.sqrt(effort), -30, 0, 55)
    return {
        "upperleg01": turn(X, -hip) @ turn(Z, spread) @ turn(thigh, twist / 2),
        "upperleg02": turn(thigh, twist / 2),
        "lowerleg01": turn(X, knee + rng.normal(0, 4, count)),
        "foot": turn(Y, rng.normal(0, 10, count))
        @ turn(X, ankle)
        @ turn(Z, rng.normal(0, 7, count)),
    }


def draw_arm(body: Body, rng: np.random.Generator, effort: np.ndarray) -> Rotations:
    count = len(effort)
    upper = _segment(body, "upperarm01.L", "lowerarm01.L")
    fore = _segment(body, "lowerarm01.L", "wrist.L")
    hinge = unit(np.cross(upper, fore))

    # Elevation is from hanging down; heading is from sideways (0) through forwards (90).
    elevation = _within(rng, effort, 5, 10, 178) + np.abs(rng.normal(0, 8, count))
    heading = np.radians(rng.triangular(-75, 25, 150, count))
    radius, height = np.sin(np.radians(elevation)), -np.cos(np.radians(elevation))
    direction = np.stack([radius * np.cos(heading), height, radius * np.sin(heading)], axis=1)
    axis, swing = unit(np.cross(upper, direction)), _angle_between(upper, direction)
    # The shoulder girdle takes a share of the swing, and a raised arm turns outwards.
    girdle = swing * rng.uniform(0.03, 0.16, count)
    twist = _within(rng, np.sqrt(effort), -70, 15, 95) - 0.4 * np.maximum(elevation - 45, 0)
    is_straight = rng.random(count) < 0.3
    elbow = np.where(is_straight, rng.uniform(0, 25, count), _within(rng, effort, 0, 15, 150))
    roll = rng.triangular(-100, 0, 100, count)
    shrug = turn(Z, rng.normal(0, 4, count)) @ turn(Y, rng.normal(0, 5, count))
    wrist = turn(unit(np.cross(fore, rng.normal(size=(count, 3)))), rng.normal(0, 25, count))
    return {
        "clavicle": shrug @ turn(axis, girdle),
        "shoulder01": turn(axis, girdle),
        "upperarm01": turn(axis, swing - 2 * girdle) @ turn(upper, twist / 2),
        "upperarm02": turn(upper, twist / 2),
        "lowerarm01": turn(hinge, elbow - _angle_between(upper, fore)) @ turn(fore, roll / 5),
        "lowerarm02": turn(fore, roll * 2 / 5),
        "wrist": turn(fore, roll * 2 / 5) @ wrist,
    }


def draw_fingers(body: Body, rng: np.random.Generator, count: int) -> Rotations:
    """From flat hands to fists, and from spread fingers to closed ones."""
    knuckles = _segment(body, "finger2-1.L", "finger5-1.L")
    base, middle = (_segment(body, f"finger3-{i}.L", f"finger3-{i + 1}.L") for i in (1, 2))
    knuckles = knuckles * np.sign(np.cross(base, middle) @ knuckles)
    thumb = unit(
        np.cross(
            _segment(body, "finger1-2.L", "finger1-3.L"),
            _segment(body, "finger1-2.L", "finger5-1.L"),
        )
    )
    curl = np.where(rng.random(count) < 0.3, rng.uniform(20, 75, count), rng.normal(0, 10, count))
    palm, closing = unit(np.cross(knuckles, base)), rng.uniform(-0.2, 1.1, count)
    rotations: Rotations = {}
    for finger in range(1, 6):
        own = curl + rng.normal(0, 5, count)
        bend = turn(thumb, own / 2) if finger == 1 else turn(knuckles, own)
        rotations |= {f"finger{finger}-{bone}": bend for bone in (1, 2, 3)}
        pointing = _segment(body, f"finger{finger}-1.L", f"finger{finger}-2.L")
        splay = np.degrees(np.arcsin(np.cross(pointing, base) @ palm))
        rotations[f"finger{finger}-1"] = bend @ turn(
            palm, closing * splay + rng.normal(0, 4, count)
        )
    return rotations
