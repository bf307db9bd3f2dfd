"""A classifier made of a frozen pretrained backbone and a linear head on its features."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor

from triplegan.nets.base import Classifier, InputSpec, NetworkConfig, NetworkModule, Prediction
from triplegan.utils.settings import setting

COMPONENT_COUNT = 128
Side = Annotated[int, Field(ge=8, le=512)]


class FrozenBackbone(NetworkConfig):
    name: str = "frozen-backbone"
    extractor: NetworkConfig = setting("Pretrained feature extractor.")
    input_size: tuple[Side, Side] = setting("Height and width of the extractor's input.")
    read_size: tuple[Side, Side] = setting("Height and width at which the original images are read.")
    view_widths: tuple[PositiveInt, ...] = setting("Feature dimension of each extracted layer.", min_length=1)

    def build(self, shape: InputSpec) -> FrozenClassifier:
        return FrozenClassifier(self, self.extractor.build(shape.replace(classes=1)), shape.classes)

    def strip_source(self) -> Self:
        return self.replace(extractor=self.extractor.strip_source())


class FrozenClassifier(Classifier):
    """`extractor.extract_views(images)` gives one feature matrix per extracted layer, the deepest last.

    `projections` stacks one affine map per view, and a second one for the last view. `weights` includes
    the ensemble's mixture weights and the temperature.
    """

    projections: Tensor
    weights: Tensor

    def __init__(self, config: FrozenBackbone, extractor: NetworkModule, class_count: int) -> None:
        super().__init__()
        self.config, widths = config, config.view_widths
        self.extractor: Any = extractor
        self.projection_sizes = [width + 1 for width in (*widths, widths[-1])]
        input_count = len(self.projection_sizes) * COMPONENT_COUNT + widths[-1] + 1
        self.register_buffer("projections", torch.zeros(sum(self.projection_sizes), COMPONENT_COUNT))
        self.register_buffer("weights", torch.zeros(input_count, class_count))

    def extract_features(self, images: Tensor) -> Tensor:
        """The concatenated views of images of any size, rounded to float16 as in the feature cache."""
        size = self.config.input_size
        is_reduced = images.shape[2] > size[0] or images.shape[3] > size[1]
        images = F.interpolate(images, size, mode="bicubic", antialias=bool(is_reduced)).clamp(-1, 1)
        return torch.cat(self.extractor.extract_views(images), 1).half().float()

    def compute_logits(self, features: Tensor) -> Tensor:
        views = features.split(list(self.config.view_widths), 1)
        return build_head_inputs(views, self.projections.split(self.projection_sizes)) @ self.weights

    def classify(self, x: Tensor) -> Prediction:
        features = self.extract_features(x)
        return Prediction(self.compute_logits(features), features)


def append_ones(features: Tensor) -> Tensor:
    return F.pad(features, (0, 1), value=1.0)


def build_head_inputs(views: Sequence[Tensor], projections: Sequence[Tensor]) -> Tensor:
    """Concatenate the unit-length embedding of each projection, the last view and a constant."""
    pairs = zip((*views, views[-1]), projections, strict=True)
    embeddings = [F.normalize(append_ones(view) @ projection) for view, projection in pairs]
    return append_ones(torch.cat([*embeddings, views[-1]], 1))
