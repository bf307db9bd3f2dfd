"""Optimizers whose learning rates follow schedules."""

from collections.abc import Iterable
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from triplegan.schedules import Schedule, evaluate_schedule
from triplegan.utils.settings import RegisteredConfig, setting


class Optimizer(RegisteredConfig):
    rate: Schedule = setting("Learning rate.")

    def build(self, net: nn.Module) -> list[torch.optim.Optimizer]:
        raise NotImplementedError

    def update_group(self, group: dict[str, Any], progress: float) -> None:
        """Set the scheduled hyperparameters of the parameter `group` to their values at `progress`."""
        group["lr"] = evaluate_schedule(self.rate, progress) * group.get("boost", 1.0)


class SGD(Optimizer):
    name: str = "sgd"
    momentum: float = setting("Nesterov momentum.", 0.9)
    l2: NonNegativeFloat = setting("Weight decay (L2 penalty).", 0.0)

    def build(self, net: nn.Module) -> list[torch.optim.Optimizer]:
        sgd = torch.optim.SGD(net.parameters(), momentum=self.momentum, weight_decay=self.l2, nesterov=True)
        return [sgd]


class Adam(Optimizer):
    name: str = "adam"
    beta1: Schedule = setting("β₁: decay of the first moment.", 0.9)
    beta2: Schedule = setting("β₂: decay of the second moment.", 0.999)
    head_l2: NonNegativeFloat = setting("Weight decay (L2 penalty) of the parameter `head.weight`.", 0.0)

    def build(self, net: nn.Module) -> list[torch.optim.Optimizer]:
        return [self._build_adam(dict(net.named_parameters()))]

    def _build_adam(self, parameters: dict[str, nn.Parameter]) -> torch.optim.Optimizer:
        head = [p for name, p in parameters.items() if name == "head.weight"]
        others = [p for name, p in parameters.items() if name != "head.weight"]
        groups: list[dict[str, Any]] = [{"params": others}, {"params": head, "weight_decay": self.head_l2}]
        return torch.optim.Adam(groups, fused=not any(p.is_meta for p in parameters.values()))

    def update_group(self, group: dict[str, Any], progress: float) -> None:
        super().update_group(group, progress)
        group["betas"] = (evaluate_schedule(self.beta1, progress), evaluate_schedule(self.beta2, progress))


class Muon(Adam):
    """Orthogonalized momentum (Jordan et al., 2024) for convolutions, and Adam for everything else."""

    name: str = "muon"
    boost: NonNegativeFloat = setting("Learning-rate multiplier of the convolutions.", 10.0)
    decay: NonNegativeFloat = setting("Decoupled weight decay of the convolutions.", 0.0)

    def build(self, net: nn.Module) -> list[torch.optim.Optimizer]:
        filters = {name: p for name, p in net.named_parameters() if p.ndim == 4}
        others = {name: p for name, p in net.named_parameters() if name not in filters}
        if not filters:
            return super().build(net)
        return [self._build_adam(others), _ConvMuon(filters.values(), self.boost, self.decay)]


class _ConvMuon(torch.optim.Optimizer):
    """PyTorch's own Muon takes only matrices, and works in bf16, which most processors emulate slowly."""

    def __init__(self, filters: Iterable[nn.Parameter], lr_multiplier: float, weight_decay: float) -> None:
        super().__init__(filters, {"lr": 0.0, "boost": lr_multiplier, "decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        beta = group["betas"][0]
        for weight in group["params"]:
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:
                state["momentum"] = torch.zeros_like(weight)
            nesterov = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - beta), beta)
            rows = nesterov.permute(0, 2, 3, 1)  # a view of channels-last memory
            update = _orthogonalize(rows.flatten(1)).reshape(rows.shape).permute(0, 3, 1, 2)
            weight.mul_(1 - group["lr"] * group["decay"]).sub_(update, alpha=group["lr"])


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Push all singular values toward 1 with three Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    # Each step multiplies by a polynomial in the small Gram matrix, so the wide matrix is read only twice.
    gram = matrix @ matrix.T
    identity = product = torch.eye(len(gram), device=gram.device)
    for step in range(3):
        factor = torch.addmm(3.4445 * identity - 4.7750 * gram, gram, gram, alpha=2.0315)
        product = factor @ product if step else factor
        if step < 2:
            gram = factor @ gram @ factor
    return product @ matrix
