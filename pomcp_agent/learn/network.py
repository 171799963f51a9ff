"""The recurrent network in torch. priors/network.py is its twin inside the search."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pomcp_agent.errors import PomcpError
from pomcp_agent.guides.network import MAX_DEVIATIONS
from pomcp_agent.guides.prior import Prior, identity_of
from pomcp_agent.learn.inputs import Encoder
from pomcp_agent.native.rng import Stream, stream_seed

_EMBEDDING = 32


def device_named(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise PomcpError(f"cannot use the device {name!r}: {str(error).splitlines()[0]}") from None


class Core(nn.Module):
    """Maps inputs (batch, steps, features) and a state (batch, size) to outputs and a state."""

    size: int

    def parts(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Input weights (gates, features), input bias, recurrent weights, recurrent bias."""
        raise NotImplementedError


class Gated(Core):
    def __init__(self, core: str, inputs: int, width: int) -> None:
        super().__init__()
        self.cell: Any = (nn.GRU if core == "gru" else nn.LSTM)(inputs, width, batch_first=True)
        self.size = width if core == "gru" else 2 * width
        with torch.no_grad():  # both keep their memory by the second gate
            self.cell.get_parameter("bias_hh_l0")[width : 2 * width] += torch.linspace(0, 4, width)

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(self.cell, nn.GRU):
            outputs, last = self.cell(inputs, state[None].contiguous())
            return outputs, last[0]
        outputs, last = self.cell(
            inputs, tuple(part[None].contiguous() for part in state.chunk(2, 1))
        )
        return outputs, torch.cat(last, 2)[0]

    def parts(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        cell = self.cell
        return cell.weight_ih_l0, cell.bias_ih_l0, cell.weight_hh_l0.T, cell.bias_hh_l0


class Diagonal(Core):
    """A linear recurrence whose complex eigenvalues stay inside the unit circle."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.size, self.feed = width, nn.Linear(inputs, width)
        self.log_decay = nn.Parameter(torch.linspace(math.log(0.01), math.log(1.5), width // 2))
        self.phase = nn.Parameter(torch.rand(width // 2) ** 3)

    def _eigenvalues(self) -> tuple[Tensor, Tensor]:
        """Also the gain on the inputs that keeps the state's size steady."""
        length = torch.exp(-self.log_decay.exp())
        return torch.polar(length, self.phase), (1 - length**2).sqrt().repeat(2)

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        eigenvalues, gain = self._eigenvalues()
        current, states = torch.complex(*state.chunk(2, 1)), []
        for push in torch.complex(*(self.feed(inputs) * gain).chunk(2, 2)).unbind(1):
            states.append(current := eigenvalues * current + push)
        stacked = torch.stack(states, 1)
        outputs = torch.cat((stacked.real, stacked.imag), 2)
        return outputs, outputs[:, -1]

    def parts(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        eigenvalues, gain = self._eigenvalues()
        recurrent = torch.stack((eigenvalues.real, eigenvalues.imag))
        return self.feed.weight * gain[:, None], self.feed.bias * gain, recurrent, 0 * gain


class Output(NamedTuple):
    policy: Tensor  # (batch, steps, actions)
    value: Tensor  # (batch, steps)
    hidden: Tensor  # (batch, steps, width)
    state: Tensor  # (batch, size), after the last step


class Network(nn.Module):
    """Each step takes the last action and what was then observed. Index -1 is "none"."""

    def __init__(self, encoder: Encoder, core: str, width: int) -> None:
        super().__init__()
        self.encoder, self.kind, self.width = encoder, core, width
        actions = len(encoder.runtime.declaration.actions)
        self.by_action = nn.Parameter(torch.randn(actions + 1, _EMBEDDING))
        self.by_observation = nn.Parameter(0.5 * torch.randn(encoder.rows, _EMBEDDING))
        numbers = len(encoder.mean)
        self.by_number = nn.Parameter(torch.randn(numbers, _EMBEDDING) / math.sqrt(numbers + 1))
        inputs = 2 * _EMBEDDING
        self.core = Diagonal(inputs, width) if core == "ssm" else Gated(core, inputs, width)
        self.readout = nn.Linear(width, width)
        self.policy, self.value = nn.Linear(width, actions), nn.Linear(width, 1)

    def tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, device=self.by_action.device)

    def forward(self, actions: Any, rows: Any, numbers: Any, state: Any = None) -> Output:
        def looked_up(table: Tensor, indices: Any) -> Tensor:
            return nn.functional.embedding(self.tensor(indices).long() % len(table), table)

        seen = looked_up(self.by_observation, rows)
        if len(self.by_number):
            scaled = self.tensor((numbers - self.encoder.mean) * self.encoder.scale)
            seen = (
                seen + scaled.nan_to_num().clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS) @ self.by_number
            )
        inputs = torch.cat((looked_up(self.by_action, actions), seen), 2)
        start = (
            inputs.new_zeros(len(inputs), self.core.size) if state is None else self.tensor(state)
        )
        hidden, last = self.core(inputs, start)
        features = self.readout(hidden).relu()
        return Output(self.policy(features), self.value(features)[..., 0], hidden, last)

    @torch.no_grad()
    def export(
        self, value_scale: float = 1.0, value_mean: float = 0.0, sharpness: float = 1.0
    ) -> Prior:
        """Embeddings are multiplied through, so that a step in the search only adds rows."""
        weights, bias, recurrent, recurrent_bias = self.core.parts()
        from_action, from_observation = weights.T.chunk(2)
        tensors = {
            "by_action": self.by_action @ from_action + bias,
            "by_observation": self.by_observation @ from_observation,
            "by_number": self.by_number @ from_observation,
            "recurrent": recurrent,
            "recurrent_bias": recurrent_bias,
            "readout": self.readout.weight.T,
            "readout_bias": self.readout.bias,
            "policy": sharpness * self.policy.weight,
            "policy_bias": sharpness * self.policy.bias,
            "value": torch.cat(
                (value_scale * self.value.weight[0], value_scale * self.value.bias + value_mean)
            ),
        }
        arrays = {
            name: np.array(tensor.cpu().numpy(), order="C") for name, tensor in tensors.items()
        }
        arrays |= {"number_mean": self.encoder.mean, "number_scale": self.encoder.scale}
        return Prior(self.kind, self.width, arrays, identity_of(self.encoder.runtime))


def new_network(encoder: Encoder, core: str, width: int, seed: int, device: str) -> Network:
    Prior(core, width, {}, {})  # checks the two settings
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(stream_seed(seed, Stream.SAMPLES))
        return Network(encoder, core, width).to(device_named(device))
