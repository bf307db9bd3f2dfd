"""The training step, which is the same for every method."""

from collections.abc import Mapping

import torch
from torch import Tensor

from triplegan.game import BatchProvider, Losses, Method, Phase, Step
from triplegan.nets.base import Classifier, Discriminator, Generator, InputSpec, NetworkModule
from triplegan.recipes.config import ComputeConfig
from triplegan.schedules import evaluate_schedule
from triplegan.training.distributed import DistributedContext
from triplegan.training.player_state import PlayerState
from triplegan.training.sampler import BatchSource
from triplegan.utils.devices import fork_rng, seed_torch
from triplegan.utils.errors import UserError
from triplegan.utils.tensor_files import select_prefix

ROLES = {"classifier": Classifier, "generator": Generator, "discriminator": Discriminator}


class Trainer:
    def __init__(
        self,
        method: Method,
        shape: InputSpec,
        data: BatchSource,
        seed: int = 0,
        compute: ComputeConfig = ComputeConfig(),  # noqa: B008 (frozen)
        ranks: DistributedContext = DistributedContext(),  # noqa: B008
    ) -> None:
        self.method, self.data, self.seed, self.compute, self.ranks = method, data, seed, compute, ranks
        self.device = data.device
        seed_torch(self.device, seed)  # the same on every rank
        self.players = {
            name: PlayerState(player, shape, self.device) for name, player in method.get_players().items()
        }
        for name, state in self.players.items():
            if not isinstance(state.net, ROLES.get(name, NetworkModule)):
                raise UserError(f"The network '{state.player.network.name}' cannot be used as the {name}.")
        self.phases = method.phases()
        self.memory: dict[str, Tensor] = {}
        self.step_count = 0

    def initialize(self, initial_nets: Mapping[str, NetworkModule] | None = None) -> None:
        for name, state in self.players.items():
            state.initialize(self.data, (initial_nets or {}).get(name))
            if self.compute.compile:
                state.compile()

    def step(self, progress: float) -> Losses:
        """Run every active phase. Returns the losses, still on the device."""
        return self.run_step(self.data, progress)

    def run_step(self, data: BatchProvider, progress: float) -> Losses:
        self.reseed()
        step = self.create_step_context(data)
        losses: Losses = {}
        for phase in self.get_active_phases(progress):
            losses |= self.compute_gradients(phase, step, get_active_weights(phase, progress))
            self.apply_gradients(phase, progress)
        self.step_count += 1
        return losses

    def reseed(self) -> None:
        """Derive the random state from the step count, so that checkpoints need not store it."""
        seed_torch(self.device, self.seed, self.ranks.rank, self.step_count, 1)

    def create_step_context(self, data: BatchProvider) -> Step:
        nets = {name: state.net for name, state in self.players.items()}
        ema_nets = {name: state.ema for name, state in self.players.items() if state.ema is not None}
        return Step(data, nets, ema_nets, self.method.weak, self.method.strong, self.memory)

    def get_active_phases(self, progress: float) -> list[Phase]:
        active = [p for p in self.phases if p.start <= progress < p.stop and get_active_weights(p, progress)]
        return [phase for phase in active for _ in range(phase.repeats)]

    def compute_gradients(self, phase: Phase, step: Step, weights: Mapping[str, float | Tensor]) -> Losses:
        """Store the gradient of the phase's weighted losses in its player's parameters."""
        parameters = self.players[phase.player].parameters
        for parameter in parameters:
            parameter.grad = None
        bf16 = self.compute.precision == "bf16"
        losses: Losses = {}
        with step.enable_gradients(phase.player):
            with torch.autocast(
                self.device.type if bf16 else "cpu", torch.bfloat16, bf16, cache_enabled=False
            ):
                for term in phase.terms:
                    if term.weights.keys() & weights.keys():
                        losses |= term.losses(step)
            total = torch.stack([weights[name] * losses[name].float() for name in weights]).sum()
            total.backward(inputs=parameters)
        return {f"{phase.player}/{name}": loss.detach() for name, loss in losses.items()}

    def apply_gradients(self, phase: Phase, progress: float) -> None:
        state = self.players[phase.player]
        self.ranks.all_reduce_mean([p.grad for p in state.parameters if p.grad is not None])
        state.update(progress)

    def create_snapshot(self, player: str) -> NetworkModule:
        with fork_rng(self.device, self.seed):
            return self.players[player].create_snapshot(self.data)

    def state_dict(self) -> dict[str, Tensor]:
        """Everything that the next step depends on. Every rank must call this."""
        state = {"steps": torch.tensor(self.step_count)}
        for player, player_state in self.players.items():
            state |= {f"{player}/{name}": tensor for name, tensor in player_state.state_dict().items()}
        state |= {f"memory/{name}": tensor for name, tensor in self.memory.items()}
        for name, sampler in self.data.samplers.items():
            state[f"position/{name}"] = torch.tensor(sampler.position)
        return self.ranks.gather_state(state)

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        state = {**state, **select_prefix(state, f"rank{self.ranks.rank}")}
        self.step_count = int(state["steps"])
        for player, player_state in self.players.items():
            player_state.load_state_dict(select_prefix(state, player))
        self.memory = {
            name: t.to(self.device, copy=True) for name, t in select_prefix(state, "memory").items()
        }
        for name, sampler in self.data.samplers.items():
            sampler.position = int(state[f"position/{name}"])


def get_active_weights(phase: Phase, progress: float) -> dict[str, float]:
    """The phase's nonzero loss weights."""
    weights = {
        name: evaluate_schedule(s, progress) for term in phase.terms for name, s in term.weights.items()
    }
    return {name: weight for name, weight in weights.items() if weight}
