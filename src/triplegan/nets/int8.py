"""Dynamic int8 quantization of linear layers, for inference on x86 CPUs."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

IS_INT8_SUPPORTED = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in {
    "AVX2",
    "AVX512",
}


class QuantizableLinear(nn.Linear):
    """A linear layer with an int8 path: one scale per output channel and one per input token."""

    _packed: tuple[Tensor, Tensor, Tensor, Tensor] | None = None

    def project(self, tokens: Tensor, int8: bool) -> Tensor:
        """Apply the layer. If `int8` is true, `tokens` is overwritten."""
        if not int8:
            return self(tokens)
        self._packed = self._packed or self._pack_weight()
        weight, scales, zero_points, row_sums = self._packed
        tokens = tokens.float()
        minimum = tokens.amin(-1, keepdim=True)
        step = (tokens.amax(-1, keepdim=True) - minimum).clamp_min_(1e-6) / 254
        offset = (minimum / step).round_()
        # The cast truncates, so 0.5 is added. It is vectorized to int16 but not directly to uint8.
        quantized = tokens.mul_(1 / step).add_(0.5 - offset).to(torch.int16).to(torch.uint8)
        output = torch.ops.onednn.qlinear_pointwise(
            quantized, 1.0, 0, weight, scales, zero_points, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.bias, output.addcmul_(offset, row_sums), step, out=output)

    def _pack_weight(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        weight = self.weight.detach().float()
        # AVX2 adds adjacent uint8 * int8 products in int16. Pair sums of at most 128 cannot saturate it.
        pair_sums = F.pad(weight, (0, self.in_features % 2)).unflatten(1, (-1, 2)).sum(2)
        scales = torch.maximum(weight.abs().amax(1), pair_sums.abs().amax(1)).clamp_min(1e-12) / 127
        quantized = (weight / scales[:, None]).round()
        packed = torch.ops.onednn.qlinear_prepack(quantized.to(torch.int8), None)
        return packed, scales, torch.zeros_like(scales, dtype=torch.long), quantized.sum(1) * scales

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._packed = None
        super()._load_from_state_dict(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_packed": None}  # oneDNN tensors cannot be copied or pickled
