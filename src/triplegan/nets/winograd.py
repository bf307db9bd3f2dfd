"""3 x 3 convolutions in a quarter of the multiplications: F(4 x 4, 3 x 3) of Lavin and Gray (2016).

Each 6 x 6 tile d of the input gives a 4 x 4 tile of the output, Aᵀ[(G w Gᵀ) ⊙ (Bᵀ d B)]A. Summed over
channels, the 36 products become 36 matrix products. A 2 x 2 mean pool that follows folds into A, where it
cancels 11 of them. GPU libraries choose such algorithms themselves; PyTorch's CPU kernels do not.

Padding, cutting into tiles and applying B or A only mix whole pixels, so together they are one sparse
matrix, applied in one pass over memory. Its transpose gives the gradient.
"""

import math
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

POINTS = (-1.0, 0.0, 1.0, 2.0, -0.5)  # and infinity. Less rounding error than the usual 0, ±1, ±2.
TILES_PER_CHUNK = 256  # enough for efficient products, few enough to stay in the cache


def convolve_winograd(x: Tensor, weight: Tensor, bias: Tensor | None, pooled: bool = False) -> Tensor:
    """`conv2d(x, weight, bias, padding=1)`, then average pooling if `pooled`. Sides: multiples of 4."""
    G = _compute_factors(pooled).G
    filters = torch.kron(G, G).to(weight.dtype) @ weight.permute(2, 3, 0, 1).reshape(9, -1)
    return _Winograd.apply(x, filters.view(-1, *weight.shape[:2]), bias, pooled)


class _Winograd(torch.autograd.Function):
    """Keeps only the input for the backward pass, as a plain convolution does, and transforms it again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, filters: Tensor, bias: Tensor | None, pooled: bool) -> Tensor:
        ctx.save_for_backward(x, filters)
        ctx.pooled = pooled
        size = (len(x), filters.shape[1], x.shape[2] >> pooled, x.shape[3] >> pooled)
        y = torch.empty(size, dtype=x.dtype, memory_format=torch.channels_last)
        shift = x.new_zeros(()) if bias is None else bias
        for rows, B, A in _iterate_chunks(x, pooled):
            products = _multiply_tiles(B.to_tiles(x[rows]), filters)
            torch.add(A.to_pixels(products), shift, out=_flatten_pixels(y[rows]))
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, filters = ctx.saved_tensors
        dx = torch.empty_like(x, memory_format=torch.channels_last) if ctx.needs_input_grad[0] else None
        dfilters = torch.zeros_like(filters) if ctx.needs_input_grad[1] else None
        for rows, B, A in _iterate_chunks(x, ctx.pooled):
            dproducts = A.to_tiles(dy[rows])
            if dfilters is not None:
                for total, left, right in zip(dfilters, dproducts.mT, B.to_tiles(x[rows]).mT, strict=True):
                    total += _apply_linear(left, right)
            if dx is not None:
                _flatten_pixels(dx[rows]).copy_(B.to_pixels(_multiply_tiles(dproducts, filters.mT)))
        return dx, dfilters, _flatten_pixels(dy).sum(0) if ctx.needs_input_grad[2] else None, None


class _Factors(NamedTuple):
    """The algorithm along one axis. Each matrix has a row for each product."""

    B: Tensor
    G: Tensor
    A: Tensor


@cache
def _compute_factors(pooled: bool) -> _Factors:
    def build_vandermonde(term_count: int) -> Tensor:
        """Maps `term_count` polynomial coefficients to the polynomial's values at `POINTS`."""
        finite = torch.tensor(POINTS, dtype=torch.float64)[:, None] ** torch.arange(term_count)
        return torch.cat([finite, torch.eye(term_count)[-1:]])

    B, G, A = build_vandermonde(6).inverse().T, build_vandermonde(3), build_vandermonde(4)
    B = B * (B.abs() > 1e-9)  # zeros must be exact to be skipped
    if pooled:  # at the point −1, neighbors cancel
        return _Factors(B[1:], G[1:], A[1:].view(5, 2, 2).mean(2))
    return _Factors(B, G, A)


class _SparseMatrix:
    """A sparse matrix. `embedding_bag` multiplies by one three times as fast as `torch.sparse` does."""

    def __init__(self, rows: Tensor, columns: Tensor, values: Tensor, height: int) -> None:
        order = rows.argsort(stable=True)
        self.offsets = torch.searchsorted(rows[order], torch.arange(height)).int()
        self.columns, self.values = columns[order].int(), values[order]

    def __matmul__(self, x: Tensor) -> Tensor:
        weights = self.values.to(x.dtype)
        return F.embedding_bag(self.columns, x.detach(), self.offsets, mode="sum", per_sample_weights=weights)


class _Tiling:
    """M d Mᵀ for every tile d in a grid of (images, rows, columns). Tiles start every `stride` pixels."""

    def __init__(self, M: Tensor, stride: int, grid: tuple[int, int, int], dtype: torch.dtype) -> None:
        self.product_count, side = len(M) ** 2, M.shape[1]
        pixels = torch.arange(math.prod(grid) * stride**2).view(grid[0], grid[1] * stride, -1)
        padded = F.pad(pixels, [(side - stride) // 2] * 4, value=-1)
        tiles = padded.unfold(1, side, stride).unfold(2, side, stride).reshape(-1, side**2)

        transform = torch.kron(M.contiguous(), M.contiguous()).to(dtype)
        product, tile, index = ((transform != 0)[:, None] & (tiles >= 0)).nonzero().T
        rows, columns, values = product * len(tiles) + tile, tiles[tile, index], transform[product, index]
        self.matrix = _SparseMatrix(rows, columns, values, self.product_count * len(tiles))
        self.transpose = _SparseMatrix(columns, rows, values, pixels.numel())

    def to_tiles(self, images: Tensor) -> Tensor:
        """Transform images to [product, tile, channel]."""
        return (self.matrix @ _flatten_pixels(images)).unflatten(0, (self.product_count, -1))

    def to_pixels(self, tiles: Tensor) -> Tensor:
        """The transpose of `to_tiles`, to [pixel, channel]."""
        return self.transpose @ tiles.flatten(0, 1)


@lru_cache(64)
def _build_tilings(grid: tuple[int, int, int], pooled: bool, dtype: torch.dtype) -> tuple[_Tiling, _Tiling]:
    B, _, A = _compute_factors(pooled)
    return _Tiling(B, 4, grid, dtype), _Tiling(A, A.shape[1], grid, dtype)


def _iterate_chunks(x: Tensor, pooled: bool) -> Iterator[tuple[slice, _Tiling, _Tiling]]:
    """Slices of the batch, each with its input tiling and its output tiling."""
    row_count, column_count = x.shape[2] // 4, x.shape[3] // 4
    chunk_size = max(1, TILES_PER_CHUNK // (row_count * column_count))
    for start in range(0, len(x), chunk_size):
        grid = min(chunk_size, len(x) - start), row_count, column_count
        yield slice(start, start + chunk_size), *_build_tilings(grid, pooled, x.dtype)


def _flatten_pixels(images: Tensor) -> Tensor:
    """[pixel, channel]: a view of channels-last images."""
    return images.permute(0, 2, 3, 1).flatten(0, 2).contiguous()


def _multiply_tiles(tiles: Tensor, filters: Tensor) -> Tensor:
    products = tiles.new_empty(*tiles.shape[:2], filters.shape[1])
    for product, x, weight in zip(products, tiles, filters, strict=True):
        product.copy_(_apply_linear(x, weight))
    return products


def _apply_linear(x: Tensor, weight: Tensor) -> Tensor:
    """x Wᵀ by oneDNN, as convolutions are. MKL, behind `@`, runs at half that speed on AMD processors."""
    if x.dtype != torch.float32:
        return x @ weight.T
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")
