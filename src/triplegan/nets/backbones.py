"""Backbones through `transformers`: frozen extractors, and the classifiers of stored fine-tuned models."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any, Literal, get_args

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from triplegan.nets import hub
from triplegan.nets.base import Classifier, InputSpec, NetworkConfig, Prediction
from triplegan.utils.errors import UserError
from triplegan.utils.settings import setting

Family = Literal["convnext", "convnextv2", "dinov2", "resnet", "vit"]
FAMILIES = get_args(Family)
MAX_LAYERS = 64
HEAD_GAIN = 20  # logit multiplier: raises the head's effective learning rate above the backbone's


class Pretrained(NetworkConfig):
    name: str = "pretrained"
    source: str = setting("Hugging Face ID or directory of the initial weights; not stored in models.", "")
    family: Family = setting("The `model_type` in transformers.")
    architecture: dict[str, bool | int | float | str | list[int] | None] = setting("Its layer configuration.")
    side: int = setting("Input resolution.", ge=16, le=512)
    depth: PositiveInt | None = setting("Number of transformer blocks or convolutional stages to keep.", None)
    standardized: bool = setting("Batch norm on the features, whose large means slow down the head.", False)

    @classmethod
    def from_checkpoint(cls, source: str, fields: dict[str, Any]) -> Pretrained:
        """`fields` is the content of the checkpoint's config.json."""
        config = hub.import_transformers().CONFIG_MAPPING[fields["model_type"]].from_dict(fields)
        valid_keys = _get_architecture_keys(type(config))
        architecture = {key: value for key, value in config.to_dict().items() if key in valid_keys}
        return cls(source=source, family=config.model_type, architecture=architecture, side=224)

    def build(self, shape: InputSpec) -> BackboneClassifier:
        return BackboneClassifier(self, shape)

    def get_backbone(self) -> Pretrained:
        return self

    def strip_source(self) -> Pretrained:
        return self.replace(source="")

    def get_truncated_architecture(self) -> dict[str, Any]:
        """The architecture without the layers beyond `depth`."""
        truncated: dict[str, Any] = dict(self.architecture)
        for key in truncated.keys() & {"depths", "hidden_sizes"}:
            truncated[key] = truncated[key][: self.depth]
        for key in truncated.keys() & {"num_hidden_layers", "num_stages"}:
            truncated[key] = min(truncated[key], self.depth or truncated[key])
        return truncated


def _get_architecture_keys(config_class: type) -> set[str]:
    """The model-specific keys. Those of the base class can name remote code, so all are excluded."""
    base_keys = {field.name for field in fields(hub.import_transformers().PreTrainedConfig)}
    keys = {field.name for field in fields(config_class)} - base_keys
    return {key for key in keys if not key.startswith(("_", "out_"))}


class BackboneClassifier(Classifier):
    mean: Tensor
    deviation: Tensor

    def __init__(self, settings: Pretrained, shape: InputSpec) -> None:
        super().__init__()
        self.settings = settings
        transformers = hub.import_transformers()
        config_class = transformers.CONFIG_MAPPING[settings.family]
        valid_keys, architecture = _get_architecture_keys(config_class), settings.get_truncated_architecture()
        config = config_class(**{key: value for key, value in architecture.items() if key in valid_keys})
        if sum(getattr(config, "depths", None) or [config.num_hidden_layers]) > MAX_LAYERS:
            raise UserError(f"A backbone may have at most {MAX_LAYERS} layers.")
        self.options: dict[str, Any] = {"interpolate_pos_encoding": True} if settings.family == "vit" else {}
        # With so few patches, eager attention is faster than fused attention.
        build_model = transformers.AutoModel.from_config
        self.base = build_model(config, trust_remote_code=False, attn_implementation="eager")
        # Maps the image channels to the backbone's: the leading ones if there are enough, else their mean.
        channels = config.num_channels
        size = channels, shape.channels
        mapping = torch.eye(*size) if 1 < channels <= shape.channels else torch.ones(size) / shape.channels
        self.bands = nn.Parameter(mapping)
        is_vit = settings.family == "vit"
        mean, std = torch.full((2, channels, 1, 1), 0.5) if is_vit else hub.get_normalization(channels)
        self.register_buffer("mean", mean.clone())
        self.register_buffer("deviation", std.clone())
        feature_count = config.hidden_sizes[-1] if hasattr(config, "hidden_sizes") else config.hidden_size
        self.norm = nn.BatchNorm1d(feature_count, affine=False) if settings.standardized else nn.Identity()
        self.head = nn.Linear(feature_count, shape.classes, bias=False)
        nn.init.zeros_(self.head.weight)

    def initialize(self, batches: Iterator[Tensor]) -> None:
        weights = hub.load_model(self.settings.source, "--backbone").state_dict()
        for name, tensor in self.base.state_dict().items():
            if tensor.shape == weights[name].shape:  # all but the unused last norm of a truncated ConvNeXt
                tensor.copy_(weights[name])

    def classify(self, x: Tensor) -> Prediction:
        x = F.interpolate(x, (self.settings.side,) * 2, mode="bilinear")
        features = self.norm(_pool_features(self.base(self._normalize(x), **self.options).last_hidden_state))
        return Prediction(HEAD_GAIN * self.head(features), features)

    def extract_views(self, x: Tensor) -> list[Tensor]:
        layers = self.base(self._normalize(x), output_hidden_states=True, **self.options).hidden_states[1:]
        return [_pool_features(layers[index]) for index in hub.get_view_indices(len(layers))]

    def _normalize(self, x: Tensor) -> Tensor:
        return ((torch.einsum("oc,nchw->nohw", self.bands, x) + 1) / 2 - self.mean) / self.deviation


def _pool_features(hidden: Tensor) -> Tensor:
    pooled = hidden.mean((2, 3)) if hidden.ndim == 4 else hidden[:, 0] + hidden[:, 1:].mean(1)
    return F.layer_norm(pooled, pooled.shape[1:])
