"""ResNet-26 with shake-shake regularization (Gastaldi, 2017) and Mean Teacher's two heads."""

import torch
from torch import Tensor, nn

from triplegan.nets.augmentation import Augmentation
from triplegan.nets.base import Classifier, InputSpec, Prediction
from triplegan.nets.convolution import Conv3x3
from triplegan.nets.scaled import ScaledNetwork
from triplegan.nets.whitening import Standardize, WhitenedClassifier
from triplegan.utils.settings import setting


class ShakeShake(ScaledNetwork):
    name: str = "shake-shake"
    view: Augmentation = setting("Augmentation inside the network, after standardization.", Augmentation())

    def build(self, shape: InputSpec) -> Classifier:
        self.check_input_size(shape, multiple=4)
        return _Classifier(shape, self)


def shake_branches(first: Tensor, second: Tensor) -> Tensor:
    """A random mixture of two branches for each image, whose gradient is that of another random mixture."""
    forward, backward = torch.rand(2, len(first), 1, 1, 1, device=first.device, dtype=first.dtype)
    return second.lerp(first, backward) + (forward - backward) * (first - second).detach()


class _DiagonalSubsample(nn.Module):
    """Downsample by 2 by concatenating the (even, even) and the (odd, odd) pixels."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x[:, :, ::2, ::2], x[:, :, 1::2, 1::2]], 1)


class _Block(nn.Module):
    def __init__(self, in_width: int, width: int, strided: bool) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(in_width, width, 3, 2, 1, bias=False)
                if strided
                else Conv3x3(in_width, width, False),
                nn.BatchNorm2d(width),
                nn.ReLU(inplace=True),
                Conv3x3(width, width, bias=False),
                nn.BatchNorm2d(width),
            )
            for _ in range(2)
        )
        self.shortcut = nn.Sequential()
        if strided:
            conv = nn.Conv2d(2 * in_width, width, 1, groups=2)
            self.shortcut.extend([_DiagonalSubsample(), nn.ReLU(inplace=True), conv, nn.BatchNorm2d(width)])
        elif in_width != width:
            self.shortcut.extend([nn.Conv2d(in_width, width, 1, bias=False), nn.BatchNorm2d(width)])

    def forward(self, x: Tensor) -> Tensor:
        activated = x.relu()
        first, second = (branch(activated) for branch in self.branches)
        return self.shortcut(x) + (shake_branches(first, second) if self.training else (first + second) / 2)


class _Classifier(WhitenedClassifier):
    def __init__(self, shape: InputSpec, settings: ShakeShake) -> None:
        super().__init__(Standardize(shape), settings.view)
        in_width = settings.scale_width(16)
        self.layers = nn.Sequential(Conv3x3(shape.channels, in_width, bias=False))
        for stage in range(3):
            width = settings.scale_width(96) * 2**stage
            for block in range(4):
                self.layers.append(_Block(in_width, width, strided=stage > 0 and block == 0))
                in_width = width
        self.head, self.second_head = nn.Linear(in_width, shape.classes), nn.Linear(in_width, shape.classes)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out")

    def classify(self, x: Tensor) -> Prediction:
        features = self.layers(x).mean((2, 3))
        return Prediction(self.head(features), features, self.second_head(features))
