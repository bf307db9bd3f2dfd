"""Batched data augmentation, with random parameters per image and one resampling for all geometry."""

from functools import cache
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor

from triplegan.utils.devices import disable_autocast
from triplegan.utils.settings import Settings, setting

ELASTIC_KNOTS = 5


class Augmentation(Settings):
    """A random transform of images in [-1, 1]. Magnitudes are maxima; the default is the identity."""

    mirror: bool = setting("Horizontal flip.", False)
    flip: bool = setting("Vertical flip.", False)
    transpose: bool = setting("Transposition; with both flips, it gives all 90° rotations.", False)
    shift: NonNegativeInt = setting("Maximum translation, in pixels.", 0)
    rotate: NonNegativeFloat = setting("Maximum rotation, in degrees.", 0.0)
    stretch: NonNegativeFloat = setting("Affine jitter: maximum scale and shear.", 0.0)
    elastic: NonNegativeFloat = setting("Elastic deformation, as a fraction of half the shorter side.", 0.0)
    fill: Literal["zeros", "border", "reflection"] = setting("Padding mode.", "zeros")
    brightness: NonNegativeFloat = setting("Brightness jitter.", 0.0)
    contrast: NonNegativeFloat = setting("Contrast jitter.", 0.0)
    color: NonNegativeFloat = setting("Saturation and tint jitter.", 0.0)
    cutout: float = setting("Maximum Cutout side, as a fraction of the image side.", 0.0, ge=0, le=1)

    def __call__(self, x: Tensor) -> Tensor:
        with disable_autocast(x):  # coordinates need full precision
            if self.mirror or self.flip or self.transpose or self.shift or self._needs_interpolation:
                x = self._resample(x.float())
            if self.brightness or self.contrast or self.color:
                x = self._jitter_color(x)
            if self.cutout:
                x = self._apply_cutout(x)
        return x.contiguous(memory_format=torch.channels_last)

    def get_flips(self) -> Augmentation:
        """The augmentation with only these flips and this transposition."""
        return Augmentation(mirror=self.mirror, flip=self.flip, transpose=self.transpose)

    def get_test_time_views(self, x: Tensor) -> list[Tensor]:
        """Test-time augmentation: `x`, and up to three of its enabled flips and rotations."""
        copies = [x, x.flip(3)] if self.mirror else [x]
        if self.flip:
            is_transposed = self.transpose and x.shape[2] == x.shape[3]
            copies += [(copy.mT if is_transposed else copy).flip(2) for copy in copies]
        return [copy.contiguous(memory_format=torch.channels_last) for copy in copies]

    @property
    def _needs_interpolation(self) -> bool:
        return bool(self.rotate or self.stretch or self.elastic)

    def _resample(self, x: Tensor) -> Tensor:
        count, _, height, width = x.shape
        basis, pixel_size = _build_grid_basis(height, width, x.device)
        # One row per output axis, in pixels: source = matrix @ position + offset + elastic displacement.
        matrix = torch.eye(2, device=x.device) + self.stretch * _sample_uniform(x, 2, 2)
        if self.rotate:
            angle = torch.deg2rad(self.rotate * _sample_uniform(x))
            cos, sin = angle.cos(), angle.sin()
            matrix = matrix @ torch.stack([cos, -sin, sin, cos], 1).view(count, 2, 2)
        if self.transpose and height == width:
            matrix = torch.where(_sample_uniform(x, 1, 1) < 0, matrix.flip(1), matrix)
        for axis, is_enabled in enumerate([self.mirror, self.flip]):
            if is_enabled:
                matrix[:, axis] *= torch.where(_sample_uniform(x, 1) < 0, -1, 1)
        offset = torch.randint(-self.shift, self.shift + 1, (count, 2, 1), device=x.device)
        parts = [matrix, offset]
        if self.elastic:
            parts.append(self.elastic * min(height, width) / 2 * _sample_uniform(x, 2, ELASTIC_KNOTS**2))
        weights = torch.cat(parts, 2) * pixel_size
        grid = (weights @ basis[: weights.shape[2]]).mT.reshape(count, height, width, 2)
        padding_mode = self.fill
        if padding_mode == "border":  # by clamping, because Apple's MPS lacks this mode
            edge = 1 - pixel_size.T / 2
            grid, padding_mode = grid.clamp(-edge, edge), "zeros"
        mode = "bilinear" if self._needs_interpolation else "nearest"
        return F.grid_sample(x, grid, mode, padding_mode, align_corners=False)

    def _jitter_color(self, x: Tensor) -> Tensor:
        channels = x.shape[1]
        mean = x.mean((1, 2, 3), keepdim=True)
        gain = torch.exp(self.contrast * _sample_uniform(x, 1, 1, 1))
        offset = mean * (1 - gain) + self.brightness * _sample_uniform(x, 1, 1, 1)
        if self.color and channels > 1:
            x = torch.lerp(x, x.mean(1, keepdim=True), self.color * _sample_uniform(x, 1, 1, 1))
            offset = offset + self.color / 8 * _sample_uniform(x, channels, 1, 1)
        return torch.addcmul(offset, x, gain).clamp(-1, 1)

    def _apply_cutout(self, x: Tensor) -> Tensor:
        half_side = self.cutout * torch.rand(len(x), 1, device=x.device)
        rows, columns = (
            (torch.linspace(-1, 1, side, device=x.device) - _sample_uniform(x, 1)).abs() < half_side
            for side in x.shape[2:]
        )
        inside = rows[:, None, :, None] & columns[:, None, None, :]
        return torch.where(inside, x.mean((2, 3), keepdim=True), x)


def _sample_uniform(x: Tensor, *shape: int) -> Tensor:
    """Samples of U(−1, 1), of size `shape` for each image in `x`."""
    return torch.empty(len(x), *shape, device=x.device).uniform_(-1, 1)


@cache
def _build_grid_basis(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The basis functions (x, y, 1 and a bicubic one per knot), and the pixel size in grid units."""
    y, x = torch.meshgrid(*(torch.arange(side) - (side - 1) / 2 for side in (height, width)), indexing="ij")
    knots = torch.eye(ELASTIC_KNOTS**2).view(1, -1, ELASTIC_KNOTS, ELASTIC_KNOTS)
    splines = F.interpolate(knots, (height, width), mode="bicubic", align_corners=True)[0]
    basis = torch.cat([torch.stack([x, y, torch.ones_like(x)]), splines]).flatten(1)
    return basis.to(device), torch.tensor([[2 / width], [2 / height]], device=device)
