"""How a step moves a pose, and how far odometry can be trusted, which is learned on the way."""

import math
from typing import Any

from pomcp_agent.native.jit import inline, shared
from pomcp_agent.native.struct import Struct
from pomcp_agent.navigation.body import Body, Pose
from pomcp_agent.navigation.matching import Gaussian

# Variances for each metre, in m^2 and rad^2. They start as for a poor robot.
FIRST_SHIFT, FIRST_SWERVE = 0.1**2, 0.12**2
_LEAST_SHIFT, _LEAST_SWERVE, _MOST = 0.04**2, 0.03**2, 0.5**2
_METRES_PER_RADIAN = 0.3
_RATE, _OUTLYING = 0.1, 9.0
_JITTER_METRES, _JITTER_RADIANS = 0.01, 0.004


class Motion(Struct):
    body: Body
    # In the robot's earlier frame.
    ahead: float
    left: float
    turn: float
    measured: bool  # by odometry, and not just commanded
    shift_variance: float
    swerve_variance: float


@shared
def moved(x: float, y: float, heading: float, ahead: float, left: float, turn: float) -> Pose:
    cos, sin = math.cos(heading), math.sin(heading)
    turned = (heading + turn + math.pi) % math.tau - math.pi
    return x + cos * ahead - sin * left, y + sin * ahead + cos * left, turned


@inline
def travel(motion: Motion) -> float:
    """Metres, with turning counted too."""
    return math.hypot(motion.ahead, motion.left) + _METRES_PER_RADIAN * abs(motion.turn)


@inline
def deviations(motion: Motion) -> tuple[float, float, float]:
    """Along the way, across it, and of the heading."""
    length, way = math.hypot(motion.ahead, motion.left), travel(motion)
    jitter = min(0.3 + 30 * way, 1.0)
    metres, radians = jitter * _JITTER_METRES, jitter * _JITTER_RADIANS
    if motion.measured:
        shift = math.sqrt(motion.shift_variance * way + metres**2)
        return shift, shift, math.sqrt(motion.swerve_variance * way + radians**2)
    swerve = motion.body.turn_noise * (way > 0) + radians
    return motion.body.distance_noise * length + metres, 0.02 * length + metres, swerve


@inline
def predicted(motion: Motion, place: Any, share: float) -> Gaussian:
    """A place after the step, as in an extended Kalman filter. A blocked move has a share of 0."""
    cos, sin = math.cos(place.heading), math.sin(place.heading)
    east = share * (cos * motion.ahead - sin * motion.left)
    north = share * (sin * motion.ahead + cos * motion.left)
    along, across, swerve = deviations(motion)
    along, across, swerve = along**2 * share + across**2 * (1 - share), across**2, swerve**2
    # The old heading swings the whole step, and the step's own swerve half of it.
    swing, twist = place.tt + swerve / 4, place.tt + swerve / 2
    xx = place.xx - 2 * north * place.xt + north * north * swing
    xy = place.xy + east * place.xt - north * place.yt - east * north * swing
    yy = place.yy + 2 * east * place.yt + east * east * swing
    return (place.x + east, place.y + north, place.heading + motion.turn), (
        xx + cos * cos * along + sin * sin * across,
        xy + cos * sin * (along - across),
        place.xt - north * twist,
        yy + sin * sin * along + cos * cos * across,
        place.yt + east * twist,
        place.tt + swerve,
    )


@inline
def _learned(variance: float, error: float, way: float, least: float) -> float:
    seen = min(error / way, _OUTLYING * variance)
    return min(max(variance + _RATE * min(way, 1.0) * (seen - variance), least), _MOST)


@inline
def learn(motion: Motion, expected: Pose, found: Pose) -> None:
    """From the correction that a well-fitting scan made to odometry."""
    way = travel(motion)
    if motion.measured and way > 0.01:
        shift = ((found[0] - expected[0]) ** 2 + (found[1] - expected[1]) ** 2) / 2
        swerve = (found[2] - expected[2]) ** 2
        motion.shift_variance = _learned(motion.shift_variance, shift, way, _LEAST_SHIFT)
        motion.swerve_variance = _learned(motion.swerve_variance, swerve, way, _LEAST_SWERVE)
