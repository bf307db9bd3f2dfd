"""Conversion between stored pixels (NHWC integers) and network inputs (NCHW in [-1, 1])."""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def as_tensor(pixels: np.ndarray) -> Tensor:
    """A tensor that shares memory. uint16 is viewed as int16, which PyTorch can index on every device."""
    with warnings.catch_warnings(action="ignore"):  # about read-only arrays, which are only read here
        return torch.from_numpy(pixels.view(np.int16) if pixels.dtype == np.uint16 else pixels)


def to_images(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    values, max_value = (pixels, 255) if pixels.dtype == torch.uint8 else (pixels.int() & 0xFFFF, 65535)
    return resize_images(values.permute(0, 3, 1, 2).float().div_(max_value / 2).sub_(1), size)


def to_unit_range(images: Tensor) -> np.ndarray:
    """NHWC values in [0, 1]."""
    return images.float().add(1).div_(2).clamp_(0, 1).permute(0, 2, 3, 1).cpu().numpy()


def resize_images(images: Tensor, size: tuple[int, int]) -> Tensor:
    if tuple(images.shape[2:]) == size:
        return images
    return F.interpolate(images, size, mode="bilinear", antialias=size[0] < images.shape[2])
