"""Steerable image descriptors: the descriptor of a flipped or rotated image follows from the original's."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

GRID_SIZE = 12  # cells per side that the gradient maps are pooled to
GRADIENT_ORDERS = torch.arange(5)  # harmonics of the gradient direction
POSITION_ORDERS = torch.tensor([0, 0, 1, -1, 2, -2, 3, -3])  # harmonics of the polar angle of a cell
RADIAL_POWERS = torch.tensor([0, 2, 1, 1, 2, 2, 3, 3])


class Transform(NamedTuple):
    """A reflection about the horizontal axis if `reflects`, then a rotation by `degrees`."""

    reflects: bool
    degrees: float


IDENTITY = Transform(False, 0)


class Descriptor(NamedTuple):
    """Complex moments, a row per image. Rotation by an angle multiplies them by exp(i × orders × angle)."""

    moments: Tensor
    orders: Tensor

    def get_features(self, transform: Transform = IDENTITY) -> Tensor:
        """The real and imaginary parts of the moments of the images after `transform`."""
        phases = torch.exp(1j * math.radians(transform.degrees) * self.orders)
        moments = phases * (self.moments.conj() if transform.reflects else self.moments)
        return torch.view_as_real(moments).flatten(1).double()


class Descriptors(NamedTuple):
    layout: Descriptor  # intensity by position in the frame
    edges: Descriptor  # gradient directions by position in the frame
    shape: Descriptor  # gradient directions by position in the object, whatever its offset and size
    texture: Descriptor  # gradient directions alone


def compute_descriptors(images: Tensor) -> Descriptors:
    """Descriptors of grayscale `images` (NHW). All but `layout` ignore a linear illumination gradient."""
    gradients = torch.cat([_pool_gradient_harmonics(batch) for batch in images.split(50)])
    height, width = images.shape[1:]
    axis = torch.linspace(-1, 1, GRID_SIZE) / max(height, width)
    positions = torch.complex(width * axis, height * axis[:, None]).flatten()[None]
    frame_basis = _compute_basis(2 * positions)

    energy = F.normalize(gradients[:, 0].real.square(), p=1)
    offsets = positions - (energy * positions).sum(1, keepdim=True)
    radii = (energy * offsets.abs().square()).sum(1, keepdim=True).sqrt().clamp(min=1 / GRID_SIZE)
    object_basis = _compute_basis(1.5 * offsets / radii)

    intensity = F.adaptive_avg_pool2d(images, GRID_SIZE).flatten(1)
    intensity = F.normalize(intensity - intensity.mean(1, keepdim=True))
    orders = (GRADIENT_ORDERS[:, None] + POSITION_ORDERS).flatten()
    return Descriptors(
        layout=Descriptor(intensity.to(torch.complex64) @ frame_basis[0], POSITION_ORDERS),
        edges=Descriptor(_normalize_moments(gradients @ frame_basis), orders),
        shape=Descriptor(_normalize_moments(gradients @ object_basis), orders),
        texture=Descriptor(_normalize_moments(gradients.sum(2, keepdim=True)), GRADIENT_ORDERS),
    )


def _pool_gradient_harmonics(images: Tensor) -> Tensor:
    """Mean of magnitude × exp(i × order × direction) of the gradient: (images, GRADIENT_ORDERS, cells)."""
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    dx, dy = padded[..., 2:] - padded[..., :-2], padded[:, 2:] - padded[:, :-2]
    # Scharr weights, whose response hardly depends on the direction.
    dx = 3 * (dx[:, 2:] + dx[:, :-2]) + 10 * dx[:, 1:-1]
    dy = 3 * (dy[..., 2:] + dy[..., :-2]) + 10 * dy[..., 1:-1]
    dx, dy = dx - dx.mean((1, 2), keepdim=True), dy - dy.mean((1, 2), keepdim=True)
    magnitude = torch.hypot(dx, dy).clamp(min=1e-6)
    direction = torch.complex(dx / magnitude, dy / magnitude)
    harmonics = [magnitude.to(torch.complex64)]
    for _ in GRADIENT_ORDERS[1:]:
        harmonics.append(harmonics[-1] * direction)
    rows, columns = (
        F.adaptive_avg_pool1d(torch.eye(size), GRID_SIZE).to(torch.complex64) for size in images.shape[1:]
    )
    return torch.stack([(rows.T @ (harmonic @ columns)).flatten(1) for harmonic in harmonics], 1)


def _compute_basis(positions: Tensor) -> Tensor:
    """Normalized Gaussian-windowed circular harmonics at `positions`: (images, cells, harmonics)."""
    radius, angle = positions.abs()[..., None], positions.angle()[..., None]
    profile = F.normalize(radius**RADIAL_POWERS * torch.exp(-radius.square() / 2), dim=1)
    return torch.complex(profile * (POSITION_ORDERS * angle).cos(), profile * (POSITION_ORDERS * angle).sin())


def _normalize_moments(moments: Tensor) -> Tensor:
    """Flattened and divided by the first, the total gradient magnitude, which removes the contrast."""
    return moments.flatten(1) / moments[:, 0, :1].real.clamp(min=1e-9)
