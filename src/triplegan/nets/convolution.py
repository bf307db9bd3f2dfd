"""The 3 x 3 convolution that dominates the cost of the papers' networks, by the fastest algorithm."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from triplegan.nets.winograd import convolve_winograd

# Minimum channel count and pixels per batch. Below them, Winograd's transforms cost as much as they save.
WINOGRAD_WIDTH = 128
WINOGRAD_PIXELS = 1536


class Conv3x3(nn.Conv2d):
    """A 3 x 3 convolution with same padding, followed by 2 x 2 average pooling if `pooled`."""

    def __init__(self, in_width: int, out_width: int, bias: bool = True, pooled: bool = False) -> None:
        super().__init__(in_width, out_width, 3, padding=1, bias=bias)
        self.pooled = pooled

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight  # read once: each access runs a power iteration of spectral norm
        if self._should_use_winograd(input):
            return convolve_winograd(input, weight, self.bias, self.pooled)
        if self.pooled:  # one 4 x 4 convolution of stride 2, whose kernel is the mean of four shifted copies
            return F.conv2d(input, F.avg_pool2d(F.pad(weight, (1, 1, 1, 1)), 2, 1), self.bias, 2, 1)
        return F.conv2d(input, weight, self.bias, padding=1)

    def _should_use_winograd(self, x: Tensor) -> bool:
        return (
            x.is_cpu
            and torch.backends.mkldnn.is_available()
            and not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
            and min(self.in_channels, self.out_channels) >= WINOGRAD_WIDTH
            and x.numel() >= WINOGRAD_PIXELS * self.in_channels
            and x.shape[2] % 4 == x.shape[3] % 4 == 0
        )
