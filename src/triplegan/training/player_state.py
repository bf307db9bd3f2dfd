"""A player during training: its network, optimizers and exponential moving average (EMA)."""

import copy
from collections.abc import Iterator, Mapping
from itertools import chain, islice

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from triplegan.game import Player
from triplegan.nets.base import Discriminator, Generator, InputSpec, NetworkModule, move_to_device
from triplegan.schedules import evaluate_schedule
from triplegan.training.sampler import BatchSource
from triplegan.utils.tensor_files import select_prefix

RECALIBRATION_BATCH_SIZE = 100


class PlayerState:
    def __init__(self, player: Player, shape: InputSpec, device: torch.device) -> None:
        self.player, self.shape, self.device = player, shape, device
        self.net = move_to_device(player.network.build(shape), device).train()
        self.ema = copy.deepcopy(self.net) if player.average else None
        self.optimizers = player.optimizer.build(self.net)
        self.parameters = list(self.net.parameters())
        self.update_count = 0

    @torch.no_grad()
    def initialize(self, data: BatchSource, initial_net: NetworkModule | None = None) -> None:
        """Apply data-dependent initialization, or copy the weights of `initial_net`."""
        if initial_net is None:
            self.net.initialize(data.iterate_epoch(500))
        else:
            _load_partial_weights(self.net, initial_net.state_dict())
        if self.ema is not None:
            self.ema.load_state_dict(self.net.state_dict())

    def compile(self) -> None:
        """Compile each network in place. Whole losses cannot be traced, because VAT calls autograd."""
        for net in filter(None, [self.net, self.ema]):
            net.compile(dynamic=False)
            if isinstance(net, Discriminator):
                net.score_all_classes = torch.compile(net.score_all_classes, dynamic=False)  # type: ignore[method-assign]

    def update(self, progress: float) -> None:
        """Apply the gradients, and update the EMA."""
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                self.player.optimizer.update_group(group, progress)
            optimizer.step()
        self.update_count += 1
        if self.ema is None or (config := self.player.average) is None:
            return
        decay = evaluate_schedule(config.decay, progress)
        if config.warm_up:
            decay = min(decay, self.update_count / (self.update_count + 10))
        ema_tensors, source_tensors = list(self.ema.parameters()), list(self.parameters)
        if config.statistics == "averaged":
            ema_tensors += _get_running_statistics(self.ema)
            source_tensors += _get_running_statistics(self.net)
        get_ema_multi_avg_fn(decay)(ema_tensors, source_tensors, None)

    @torch.no_grad()
    def create_snapshot(self, data: BatchSource) -> NetworkModule:
        """A copy for inference, with batch norm recalibrated without dropout, noise or augmentation."""
        net = copy.deepcopy(self.net if self.ema is None else self.ema).eval()
        norms = [module for module in net.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
        for count, inputs in enumerate(
            islice(self._iterate_inputs(data), self.player.refresh if norms else 0), 1
        ):
            for norm in norms:
                norm.train().momentum = 1 / count  # a cumulative mean over the batches
            net(*inputs)
        return net.eval()

    def _iterate_inputs(self, data: BatchSource) -> Iterator[tuple[Tensor, ...]]:
        while isinstance(self.net, Generator):
            labels = torch.randint(self.shape.classes, (RECALIBRATION_BATCH_SIZE,), device=self.device)
            yield self.net.sample_noise(len(labels), self.device), labels
        yield from zip(data.iterate_epoch(RECALIBRATION_BATCH_SIZE))

    def state_dict(self) -> dict[str, Tensor]:
        state = {f"net/{name}": tensor for name, tensor in self.net.state_dict().items()}
        if self.ema is not None:
            state |= {f"average/{name}": tensor for name, tensor in self.ema.state_dict().items()}
        for name, parameter, slots in self._iterate_optimizer_states():
            state |= {f"optimizer/{name}/{key}": tensor for key, tensor in slots.get(parameter, {}).items()}
        return state | {"updates": torch.tensor(self.update_count)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.net.load_state_dict(select_prefix(state, "net"))
        if self.ema is not None:
            self.ema.load_state_dict(select_prefix(state, "average"))
        for name, parameter, slots in self._iterate_optimizer_states():
            # Fused Adam computes wrong updates unless its moments have the memory layout of their weight.
            slots[parameter] = {
                key: torch.empty_like(saved if key == "step" else parameter, device=self.device).copy_(saved)
                for key, saved in select_prefix(state, f"optimizer/{name}").items()
            }
        self.update_count = int(state["updates"])

    def _iterate_optimizer_states(self) -> Iterator[tuple[str, Tensor, dict]]:
        names = {parameter: name for name, parameter in self.net.named_parameters()}
        for optimizer in self.optimizers:
            for parameter in chain.from_iterable(group["params"] for group in optimizer.param_groups):
                yield names[parameter], parameter, optimizer.state


def _get_running_statistics(net: NetworkModule) -> list:
    return [buffer for name, buffer in net.named_buffers() if name.endswith(("running_mean", "running_var"))]


def _load_partial_weights(net: NetworkModule, weights: Mapping[str, Tensor]) -> None:
    """New classes have the highest indices, so `weights` fill the leading slice of a larger tensor."""
    for name, tensor in net.state_dict().items():
        tensor[tuple(slice(length) for length in weights[name].shape)] = weights[name]
