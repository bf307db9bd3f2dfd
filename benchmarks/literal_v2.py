"""One iteration of Triple-GAN-V2 on CIFAR-10, without optimizations.

It uses standard PyTorch modules in the default memory layout, runs the same passes as the authors' code, and
imports nothing from the library. It is the baseline of `iteration.py`, and the tests' oracle.
"""

import copy
import math
from collections.abc import Iterator
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import spectral_norm
from torch.nn.utils.parametrizations import weight_norm

CLASS_COUNT, LATENT_SIZE = 10, 256


class BatchProvider(Protocol):
    def labeled(self, count: int) -> tuple[Tensor, Tensor]: ...

    def unlabeled(self, count: int) -> Tensor: ...


class ConditionalNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(CLASS_COUNT, width))
        self.shift = nn.Parameter(torch.zeros(CLASS_COUNT, width))
        self.norm = nn.BatchNorm2d(width, affine=False)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.scale[y, :, None, None] * self.norm(x) + self.shift[y, :, None, None]


class UpBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1 = ConditionalNorm(width)
        self.conv1 = nn.Conv2d(width, width, 3, padding=1)
        self.norm2 = ConditionalNorm(width)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)
        self.shortcut = nn.Conv2d(width, width, 1)
        self.upsample = nn.Upsample(scale_factor=2, mode="bilinear")

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        h = self.conv1(self.upsample(F.relu(self.norm1(x, y))))
        h = self.conv2(F.relu(self.norm2(h, y)))
        return h + self.shortcut(self.upsample(x))


class Generator(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(LATENT_SIZE, width * 4 * 4)
        self.blocks = nn.ModuleList(UpBlock(width) for _ in range(3))
        self.norm = nn.BatchNorm2d(width)
        self.to_rgb = nn.Conv2d(width, 3, 1)

    def forward(self, z: Tensor, y: Tensor) -> Tensor:
        h = self.projection(z).view(len(z), -1, 4, 4)
        for block in self.blocks:
            h = block(h, y)
        return torch.tanh(self.to_rgb(F.relu(self.norm(h))))


class DownBlock(nn.Module):
    def __init__(self, in_channels: int, width: int, is_first: bool) -> None:
        super().__init__()
        self.is_first = is_first
        self.conv1 = spectral_norm(nn.Conv2d(in_channels, width, 3, padding=1))
        self.conv2 = spectral_norm(nn.Conv2d(width, width, 3, padding=1))
        self.shortcut = spectral_norm(nn.Conv2d(in_channels, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        if self.is_first:
            return F.avg_pool2d(self.conv2(F.relu(self.conv1(x))), 2) + self.shortcut(F.avg_pool2d(x, 2))
        return F.avg_pool2d(self.conv2(F.relu(self.conv1(F.relu(x)))), 2) + F.avg_pool2d(self.shortcut(x), 2)


class Discriminator(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(DownBlock(width if i else 3, width, is_first=i == 0) for i in range(4)))
        self.score = spectral_norm(nn.Linear(width, 1))
        self.embedding = spectral_norm(nn.Embedding(CLASS_COUNT, width))

    def forward(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        """d(x, y), or without y, d(x, k) for every class k."""
        h = F.relu(self.blocks(x)).sum((2, 3))
        if y is None:
            return self.score(h) + h @ self.embedding(torch.arange(CLASS_COUNT, device=x.device)).T
        return self.score(h)[:, 0] + (self.embedding(y) * h).sum(1)


class Classifier(nn.Module):
    mean: Tensor
    zca: Tensor

    def __init__(self, width: int, augment: bool) -> None:
        super().__init__()
        self.augment = augment
        self.register_buffer("mean", torch.zeros(3072))
        self.register_buffer("zca", torch.eye(3072))

        def conv(in_channels: int, out_channels: int, kernel_size: int = 3, padding: int = 1) -> nn.Module:
            layer = weight_norm(nn.Conv2d(in_channels, out_channels, kernel_size, padding=padding))
            return nn.Sequential(layer, nn.BatchNorm2d(out_channels), nn.LeakyReLU(0.1))

        half = width // 2
        self.layers = nn.Sequential(
            *(conv(3, half), conv(half, half), conv(half, half), nn.MaxPool2d(2), nn.Dropout(0.5)),
            *(conv(half, width), conv(width, width), conv(width, width), nn.MaxPool2d(2), nn.Dropout(0.5)),
            *(conv(width, 2 * width, 3, 0), conv(2 * width, width, 1, 0), conv(width, half, 1, 0)),
        )
        self.head = weight_norm(nn.Linear(half, CLASS_COUNT))

    def forward(self, x: Tensor) -> Tensor:
        x = ((x.flatten(1) - self.mean) @ self.zca).view(x.shape)
        if self.augment:
            crops = []
            for image in F.pad(x, (2, 2, 2, 2)):
                top, left = torch.randint(5, (2,)).tolist()
                crop = image[:, top : top + 32, left : left + 32]
                crops.append(crop.flip(2) if torch.rand(()) < 0.5 else crop)
            x = torch.stack(crops)
        return self.head(self.layers(x).mean((2, 3)))


def compute_ramp_up(t: int, start: int, end: int) -> float:
    return 0.0 if t < start else math.exp(-5 * (1 - min(1, (t - start) / (end - start))) ** 2)


class LiteralV2:
    def __init__(
        self,
        data: BatchProvider,
        device: torch.device,
        scale: float = 1,
        batch_size: int = 100,
        augment: bool = True,
    ) -> None:
        self.data, self.device, self.batch_size = data, device, batch_size
        width = round(256 * scale)
        self.G, self.D = Generator(width).to(device), Discriminator(width).to(device)
        self.C = Classifier(width, augment).to(device)
        self.T = copy.deepcopy(self.C).requires_grad_(False)
        self.optimizers = {
            self.G: torch.optim.Adam(self.G.parameters(), 1e-4, (0.0, 0.99)),
            self.D: torch.optim.Adam(self.D.parameters(), 1e-4, (0.0, 0.99)),
            self.C: torch.optim.Adam(self.C.parameters()),
        }

    def sample_noise(self) -> Tensor:
        return torch.randn(self.batch_size, LATENT_SIZE, device=self.device)

    def minimize(self, net: nn.Module, loss: Tensor) -> float:
        self.optimizers[net].zero_grad()
        loss.backward()
        self.optimizers[net].step()
        return loss.item()

    def iteration(self, t: int) -> Iterator[tuple[nn.Module, float]]:
        """Run the seven updates of iteration t. After each, yield the network and its loss."""
        G, D, C, T, data = self.G, self.D, self.C, self.T, self.data
        batch_size, labeled_count = self.batch_size, max(1, self.batch_size // 10)

        for _ in range(5):
            (x_l, y_l), x_u = data.labeled(batch_size), data.unlabeled(batch_size)
            with torch.no_grad():
                q = C(x_u).softmax(1)
                x_g = G(self.sample_noise(), y_l)
                x_v = data.unlabeled(batch_size)
                y_v = C(x_v).argmax(1)
            x_p = torch.cat([x_l[:labeled_count], x_v[:-labeled_count]])
            y_p = torch.cat([y_l[:labeled_count], y_v[:-labeled_count]])
            real = F.relu(1 - D(x_p, y_p)).mean()
            generated = F.relu(1 + D(x_g, y_l)).mean()
            classified = (q * F.relu(1 + D(x_u))).sum(1).mean()
            yield D, self.minimize(D, real + generated / 2 + classified / 2)

        yield G, self.minimize(G, -D(G(self.sample_noise(), y_l), y_l).mean())

        x, y = data.labeled(labeled_count)
        x = torch.cat([x, data.unlabeled(batch_size - labeled_count)])
        logits = C(x)
        consistency = F.mse_loss(logits.softmax(1), T(x).softmax(1))
        ramp_up = compute_ramp_up(t, 0, 40_000)
        mean_teacher = F.cross_entropy(logits[:labeled_count], y) + 50 * ramp_up * consistency
        adversarial = -(C(x_u).softmax(1) * D(x_u)).sum(1).mean()
        with torch.no_grad():
            x_g = G(self.sample_noise(), y_l)
        synthetic = F.cross_entropy(C(x_g), y_l)
        decay = 0.99 if t < 40_000 else 0.999
        self.optimizers[C].param_groups[0].update(lr=3e-3 * ramp_up, betas=(0.9, decay))
        game_weight = compute_ramp_up(t, 50_000, 70_000)
        loss = self.minimize(C, mean_teacher + game_weight * (0.03 * adversarial + 3 * synthetic))
        for teacher, student in zip(T.parameters(), C.parameters(), strict=True):
            teacher.copy_(decay * teacher + (1 - decay) * student.detach())
        yield C, loss
