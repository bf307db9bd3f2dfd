"""Inference-only DINOv2 (Oquab et al., 2023), with int8 linear layers and token merging."""

from collections.abc import Iterator
from typing import Any, Self

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from triplegan.nets import hub
from triplegan.nets.base import InputSpec, NetworkConfig, NetworkModule
from triplegan.nets.int8 import IS_INT8_SUPPORTED, QuantizableLinear
from triplegan.utils.settings import setting

TOKENS_PER_CHUNK = 800  # keeps activations in the CPU cache
MIN_MERGED_TOKEN_COUNT = 200  # with fewer patches, merging costs accuracy
LAST_MERGE_FRACTION = 0.7  # follows the last attention layer, so it cannot change the class token


class Dinov2(NetworkConfig):
    """The architecture fields have the names of the checkpoint's config.json."""

    name: str = "dinov2"
    source: str = setting("Hugging Face name or directory of the weights; empty in model files.", "")
    hidden_size: PositiveInt = setting("Embedding dimension.")
    num_hidden_layers: int = setting("Transformer block count.", ge=1, le=64)
    num_attention_heads: PositiveInt = setting("Attention head count.")
    mlp_ratio: PositiveFloat = setting("MLP width as a multiple of the embedding dimension.", 4)
    patch_size: PositiveInt = setting("Patch side in pixels.", 14)
    image_size: PositiveInt = setting("Image side that the position embeddings were trained for.", 224)
    num_channels: PositiveInt = setting("Input channel count.", 3)
    layer_norm_eps: PositiveFloat = setting("Layer-norm epsilon.", 1e-6)
    merge_fraction: float = setting(
        "Fraction of tokens merged per late block; 0 disables.", 0.33, ge=0, le=0.5
    )
    int8: bool = setting("Dynamic int8 quantization on x86 CPUs.", True)

    @classmethod
    def from_checkpoint(cls, source: str, fields: dict[str, Any]) -> Self | None:
        """None unless `fields`, the content of config.json, describe a variant implemented here."""
        variant = fields["model_type"], fields.get("hidden_act", "gelu"), fields.get("use_swiglu_ffn", False)
        if variant != ("dinov2", "gelu", False):
            return None
        keys = (fields.keys() & cls.model_fields.keys()) - {"name", "source"}
        return cls(source=source, **{key: fields[key] for key in keys})

    def build(self, shape: InputSpec) -> _Transformer:
        return _Transformer(self)

    def strip_source(self) -> Self:
        return self.replace(source="")


def _merge_tokens(tokens: Tensor, sizes: Tensor, weights: Tensor, merge_count: int) -> tuple[Tensor, Tensor]:
    """Average `merge_count` patch tokens into their nearest remaining ones (after Bolya et al., 2023).

    `sizes` [N, T, 1] counts the patches per token. The cost of removing a token is its entry in
    `weights` [N, T, 1] times the cosine distance to the nearest token of greater weight.
    """
    normalized, weights = F.normalize(tokens[:, 1:], dim=-1), weights[:, 1:]
    distances = 1 - normalized @ normalized.mT
    costs = distances.masked_fill(weights >= weights.mT, 2).amin(2, keepdim=True) * weights
    order = costs.argsort(dim=1)
    removed, kept = order[:, :merge_count], order[:, merge_count:]
    distances = distances.gather(1, removed.expand(-1, -1, distances.shape[2]))
    targets = distances.gather(2, kept.mT.expand(-1, merge_count, -1)).argmin(2, keepdim=True)
    sums = torch.cat([tokens * sizes, sizes], 2)
    patches = sums[:, 1:].gather(1, order.expand(-1, -1, sums.shape[2]))
    merged = patches[:, merge_count:].scatter_add(
        1, targets.expand(-1, -1, sums.shape[2]), patches[:, :merge_count]
    )
    sums = torch.cat([sums[:, :1], merged], 1)
    return sums[..., :-1] / sums[..., -1:], sums[..., -1:]


class _Block(nn.Module):
    """A transformer block. LayerScale is folded into `projection` and `fc2`."""

    def __init__(self, config: Dinov2, merge_fraction: float) -> None:
        super().__init__()
        width, mlp_width = config.hidden_size, int(config.hidden_size * config.mlp_ratio)
        self.head_count, self.merge_fraction = config.num_attention_heads, merge_fraction
        self.norm1 = nn.LayerNorm(width, config.layer_norm_eps)
        self.qkv, self.projection = QuantizableLinear(width, 3 * width), QuantizableLinear(width, width)
        self.norm2 = nn.LayerNorm(width, config.layer_norm_eps)
        self.fc1, self.fc2 = QuantizableLinear(width, mlp_width), QuantizableLinear(mlp_width, width)

    def forward(self, tokens: Tensor, sizes: Tensor, int8: bool, merge: bool) -> tuple[Tensor, Tensor]:
        qkv = self.qkv.project(self.norm1(tokens), int8).unflatten(2, (3, self.head_count, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind()
        bias = sizes.log().mT[:, None].contiguous()  # a merged token gets the attention of all its patches
        attended = F.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2).flatten(2)
        tokens = tokens + self.projection.project(attended, int8)
        if merge_count := int(merge * self.merge_fraction * (tokens.shape[1] - 1)):
            class_attention = (query[:, :, :1] @ key.mT / key.shape[3] ** 0.5 + bias).softmax(3).mean(1).mT
            weights = class_attention + sizes / sizes.sum(1, keepdim=True)
            tokens, sizes = _merge_tokens(tokens, sizes, weights, merge_count)
        hidden = self.fc1.project(self.norm2(tokens), int8)
        hidden = torch.ops.aten.gelu_(hidden) if int8 else F.gelu(hidden)
        return tokens + self.fc2.project(hidden, int8), sizes


class _Transformer(NetworkModule):
    """Tokens are merged in the third quarter of the blocks (7 to 9 of 12) and in the last block."""

    def __init__(self, config: Dinov2) -> None:
        super().__init__()
        self.config, width, block_count = config, config.hidden_size, config.num_hidden_layers
        grid_size = config.image_size // config.patch_size
        self.patch_embedding = nn.Conv2d(config.num_channels, width, config.patch_size, config.patch_size)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))  # includes its position embedding
        self.positions = nn.Parameter(torch.zeros(1, width, grid_size, grid_size))
        fractions = [
            config.merge_fraction * (0.5 <= index / block_count < 0.75) for index in range(block_count - 1)
        ]
        self.blocks = nn.ModuleList(
            _Block(config, fraction) for fraction in [*fractions, LAST_MERGE_FRACTION]
        )
        self.norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.normalization: Tensor
        self.register_buffer("normalization", hub.get_normalization(config.num_channels), persistent=False)

    def initialize(self, batches: Iterator[Tensor]) -> None:
        checkpoint = hub.read_weights(self.config.source, "--backbone")
        with hub.translate_errors(self.config.source, "--backbone"):
            try:
                self.load_state_dict(_convert_weights(checkpoint, len(self.blocks)))
            except KeyError as error:
                raise ValueError(f"its safetensors checkpoint lacks the tensor {error}") from None

    def extract_views(self, images: Tensor) -> list[Tensor]:
        """The class token and the mean patch token, concatenated, after each of the last blocks."""
        channel_count = self.config.num_channels
        images = (
            images[:, :channel_count]
            if 1 < channel_count <= images.shape[1]
            else images.mean(1, keepdim=True)
        )
        images = ((images + 1) / 2 - self.normalization[0]) / self.normalization[1]
        grid = [side // self.config.patch_size for side in images.shape[2:]]
        positions = F.interpolate(self.positions, grid, mode="bicubic")
        if not images.is_cpu or torch.compiler.is_exporting():
            return self._run_blocks(images, positions, int8=False)
        chunks = images.split(max(1, TOKENS_PER_CHUNK // (grid[0] * grid[1] + 1)))
        outputs = [
            self._run_blocks(chunk, positions, self.config.int8 and IS_INT8_SUPPORTED) for chunk in chunks
        ]
        return [torch.cat(view) for view in zip(*outputs, strict=True)]

    def _run_blocks(self, images: Tensor, positions: Tensor, int8: bool) -> list[Tensor]:
        patches = (self.patch_embedding(images) + positions).flatten(2).mT
        tokens = torch.cat([self.class_token.expand(patches.shape[0], -1, -1), patches], 1)
        merge = self.config.merge_fraction > 0 and patches.shape[1] >= MIN_MERGED_TOKEN_COUNT
        sizes, views = torch.ones_like(tokens[..., :1]), []
        for index, block in enumerate(self.blocks):
            tokens, sizes = block(tokens, sizes, int8, merge)
            if index in hub.get_view_indices(len(self.blocks)):
                normalized = self.norm(tokens)
                mean_patch = (normalized[:, 1:] * sizes[:, 1:]).sum(1) / patches.shape[1]
                views.append(torch.cat([normalized[:, 0], mean_patch], 1))
        return views


def _convert_weights(checkpoint: dict[str, Tensor], block_count: int) -> dict[str, Tensor]:
    """Convert a `transformers` checkpoint to the state_dict of a `_Transformer` with `block_count` blocks."""
    source = {key.removeprefix("dinov2."): value.float() for key, value in checkpoint.items()}
    positions = source["embeddings.position_embeddings"]
    grid_size = round((positions.shape[1] - 1) ** 0.5)
    weights = {
        "class_token": source["embeddings.cls_token"] + positions[:, :1],
        "positions": positions[:, 1:].mT.unflatten(2, (grid_size, grid_size)).contiguous(),
    }
    for kind, shape in (("weight", (-1, 1)), ("bias", (-1,))):
        weights[f"patch_embedding.{kind}"] = source[f"embeddings.patch_embeddings.projection.{kind}"]
        weights[f"norm.{kind}"] = source[f"layernorm.{kind}"]
        for index in range(block_count):
            prefix = f"encoder.layer.{index}"
            scale1, scale2 = (source[f"{prefix}.layer_scale{n}.lambda1"].view(shape) for n in (1, 2))
            projection = source[f"{prefix}.attention.output.dense.{kind}"] * scale1
            keys = [f"{prefix}.attention.attention.{name}.{kind}" for name in ("query", "key", "value")]
            if kind == "bias" and keys[0] not in source:  # qkv_bias=False
                source |= dict.fromkeys(keys, torch.zeros_like(projection))
            layers = {
                "norm1": source[f"{prefix}.norm1.{kind}"],
                "qkv": torch.cat([source[key] for key in keys]),
                "projection": projection,
                "norm2": source[f"{prefix}.norm2.{kind}"],
                "fc1": source[f"{prefix}.mlp.fc1.{kind}"],
                "fc2": source[f"{prefix}.mlp.fc2.{kind}"] * scale2,
            }
            weights |= {f"blocks.{index}.{name}.{kind}": value for name, value in layers.items()}
    return weights
