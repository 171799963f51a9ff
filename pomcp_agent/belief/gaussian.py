"""Linear-Gaussian models and their exact filter."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pomcp_agent.belief.base import Belief
from pomcp_agent.belief.evidence import Step
from pomcp_agent.belief.pace import Allowance
from pomcp_agent.belief.summaries import moments
from pomcp_agent.belief.weighted_states import publish
from pomcp_agent.errors import ModelError, PomcpError
from pomcp_agent.model.contract import Model
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.rng import Rng
from pomcp_agent.native.struct import Floats, Words

_SAMPLES = 512


def _matrix(name: str, given: ArrayLike, rows: int | None, columns: int) -> Floats:
    try:
        matrix = np.array(given, np.float64, ndmin=2, order="C")
    except (TypeError, ValueError) as error:
        raise ModelError(f"{name} is not a matrix of numbers: {error}") from None
    if matrix.shape != (rows or len(matrix), columns) or not np.isfinite(matrix).all():
        raise ModelError(
            f"{name} must be finite and {rows or 'n'} by {columns}, not {matrix.shape}"
        )
    return matrix


def _covariance(name: str, given: ArrayLike, size: int) -> Floats:
    matrix = _matrix(name, given, size, size)
    if not np.allclose(matrix, matrix.T) or np.linalg.eigvalsh(matrix)[0] < -1e-9 * matrix.max():
        raise ModelError(f"{name} is not a covariance: symmetric, with no negative eigenvalue")
    return matrix


def _root(covariance: Floats) -> Floats:
    """Unlike Cholesky's, this exists for a singular covariance too."""
    spreads, axes = np.linalg.eigh(covariance)
    return np.ascontiguousarray(axes * np.sqrt(np.maximum(spreads, 0)))


def _add_product(total: Floats, matrix: Floats, vector: Floats) -> Floats:
    for row in range(len(total)):
        for column in range(len(vector)):
            total[row] += matrix[row, column] * vector[column]
    return total


class LinearGaussian(Model):
    """next = transition @ state + pushes[action] + noise, and observation = sensor @ next + noise.

    A subclass declares `actions` and `discount`, and defines `reward(state, action)`. It may define
    `ends(state, action)` too.
    """

    def __init__(
        self,
        *,
        transition: ArrayLike,
        pushes: ArrayLike,
        motion_covariance: ArrayLike,
        sensor: ArrayLike,
        sensor_covariance: ArrayLike,
        start_mean: ArrayLike,
        start_covariance: ArrayLike,
    ) -> None:
        size = np.size(start_mean)
        self.start_mean = _matrix("start_mean", start_mean, 1, size)[0]
        self.start_covariance = _covariance("start_covariance", start_covariance, size)
        self.transition = _matrix("transition", transition, size, size)
        self.pushes = _matrix("pushes", pushes, None, size)
        self.motion_covariance = _covariance("motion_covariance", motion_covariance, size)
        self.sensor = _matrix("sensor", sensor, None, size)
        self.sensor_covariance = _covariance(
            "sensor_covariance", sensor_covariance, len(self.sensor)
        )
        sign, log_determinant = np.linalg.slogdet(math.tau * self.sensor_covariance)
        if sign <= 0:
            raise ModelError("sensor_covariance must leave some noise in every direction")
        self.start_root, self.motion_root = (
            _root(self.start_covariance),
            _root(self.motion_covariance),
        )
        self.sensor_root = _root(self.sensor_covariance)
        self.whitener, self.log_peak = np.linalg.inv(self.sensor_root), -0.5 * log_determinant
        self.whitened_sensor = self.whitener @ self.sensor

    def reward(self, state: Floats, action: int) -> float:
        raise NotImplementedError("a LinearGaussian model must define reward(state, action)")

    def ends(self, state: Floats, action: int) -> bool:
        return False

    def initial(self, rng: Rng) -> Floats:
        noise = rng.standard_normal(len(self.start_mean))
        return _add_product(self.start_mean.copy(), self.start_root, noise)

    def step(self, state: Floats, action: int, rng: Rng) -> tuple[Floats, Floats, float, bool]:
        after = _add_product(self.pushes[action].copy(), self.transition, state)
        _add_product(after, self.motion_root, rng.standard_normal(len(after)))
        seen = _add_product(np.zeros(len(self.sensor)), self.sensor, after)
        _add_product(seen, self.sensor_root, rng.standard_normal(len(seen)))
        return after, seen, self.reward(state, action), self.ends(state, action)

    def log_likelihood(self, action: int, next_state: Floats, observation: Floats) -> float:
        total = self.log_peak
        for row in range(len(observation)):
            error = 0.0
            for column in range(len(observation)):
                error += self.whitener[row, column] * observation[column]
            for column in range(len(next_state)):
                error -= self.whitened_sensor[row, column] * next_state[column]
            total -= 0.5 * error * error
        return total


class GaussianBelief(Belief):
    """A Kalman filter. The search draws from samples that have exactly its mean and covariance."""

    kind = "gaussian"

    def __init__(self, runtime: Runtime, model: LinearGaussian, samples: int | None) -> None:
        size = len(model.start_mean)
        half = np.random.default_rng(0).standard_normal(
            (max((samples or _SAMPLES) // 2, size), size)
        )
        half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
        self._model, self._normals = model, np.vstack((half, -half))
        super().__init__(runtime, len(self._normals), None)

    def sample(self, n: int = 1) -> list[Any]:
        return list(self._sampler.multivariate_normal(self.mean, self.covariance, n, method="eigh"))

    def entropy(self) -> float:
        """The differential entropy, in bits."""
        spreads = np.maximum(np.linalg.eigvalsh(self.covariance), 1e-300)
        return float(np.log2(math.tau * math.e * spreads).sum() / 2)

    def _moments(self) -> tuple[Floats, Floats]:
        return self._mean, self._covariance

    def _check_control(self, control: Any) -> Floats:
        return self._read_control(control, len(self.mean), "a push")

    def _start(self, step: Step) -> None:
        self._settle(self._model.start_mean, self._model.start_covariance, step.observation)

    def _begin(self, step: Step, allowance: Allowance, strained: bool) -> None:
        self._step = step

    def _work(self, allowance: Allowance) -> bool:
        """A step is short, so it is never put off."""
        model, (action, observation, control) = self._model, self._step
        push = model.pushes[action] if control is None else control
        spread = model.transition @ self.covariance @ model.transition.T + model.motion_covariance
        self._settle(model.transition @ self.mean + push, spread, observation)
        return True

    def _settle(self, mean: Floats, covariance: Floats, observation: Words | None) -> None:
        reading = np.zeros(0) if observation is None else observation[:-1].view(np.float64)
        if (known := np.isfinite(reading)).any():
            sensor, noise = (
                self._model.sensor[known],
                self._model.sensor_covariance[known][:, known],
            )
            gain = np.linalg.solve(sensor @ covariance @ sensor.T + noise, sensor @ covariance).T
            kept = np.eye(len(mean)) - gain @ sensor
            mean = mean + gain @ (reading[known] - sensor @ mean)
            covariance = kept @ covariance @ kept.T + gain @ noise @ gain.T  # Joseph's stable form
        if not (np.isfinite(mean).all() and np.isfinite(covariance).all()):
            raise PomcpError("the Gaussian belief is no longer finite")
        self._mean, self._covariance, support = mean.copy(), covariance.copy(), self._posterior
        support.states.view(np.float64)[:] = (mean + self._normals @ _root(covariance).T).ravel()
        support.count, support.weights[:] = len(self._normals), 1.0
        self._connection.run(publish, support, self._connection.call, True)

    def _replace(self, states: Words, weights: Floats) -> None:
        self._settle(*moments(states.view(np.float64), weights), None)
