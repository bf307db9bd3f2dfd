"""From the name of a pretrained model to a `FrozenClassifier` for a data set."""

import math
from pathlib import Path
from typing import Any

import torch

from triplegan.data import Dataset
from triplegan.data.format import MAX_SIDE
from triplegan.nets import hub
from triplegan.nets.backbones import FAMILIES, Pretrained
from triplegan.nets.base import InputSpec, NetworkConfig, NetworkModule, move_to_device
from triplegan.nets.dinov2 import Dinov2
from triplegan.nets.frozen import FrozenBackbone, FrozenClassifier
from triplegan.utils.devices import CPU, fork_rng

DEFAULT_BACKBONE = "facebook/dinov2-small"
DEFAULT_RESOLUTION = 224
MAX_ASPECT_RATIO = 4


@torch.no_grad()
def load_backbone(source: str, data: Dataset, device: torch.device) -> FrozenClassifier:
    """The pretrained model `source`, with a head that is not fitted yet."""
    source = str(Path(source).resolve()) if Path(source).is_dir() else source  # for `resume`
    fields = hub.read_config(source, FAMILIES, "--backbone")
    config = Dinov2.from_checkpoint(source, fields) or Pretrained.from_checkpoint(source, fields)
    extractor: Any = load_extractor(config, data, device)
    views = extractor.extract_views(torch.zeros(1, data.format.channels, 112, 112, device=device))
    size, widths = (DEFAULT_RESOLUTION, DEFAULT_RESOLUTION), tuple(view.shape[1] for view in views)
    frozen = FrozenBackbone(extractor=config, input_size=size, read_size=size, view_widths=widths)
    net = FrozenClassifier(frozen, extractor, len(data.classes)).to(device)
    return set_resolution(net, DEFAULT_RESOLUTION, data)


@torch.no_grad()
def load_extractor(config: NetworkConfig, data: Dataset, device: torch.device) -> NetworkModule:
    with fork_rng(CPU):
        extractor = config.build(InputSpec(channels=data.format.channels, height=1, width=1, classes=1))
    extractor.initialize(iter([]))
    return move_to_device(extractor, device).eval()


def set_resolution(net: FrozenClassifier, resolution: int, data: Dataset) -> FrozenClassifier:
    """`net` with about `resolution` squared input pixels, in the aspect ratio of the images."""
    height, width = data.original_size
    stretch = math.sqrt(min(max(height / width, 1 / MAX_ASPECT_RATIO), MAX_ASPECT_RATIO))
    patch_size = getattr(net.config.extractor, "patch_size", 1)
    rows, columns = (
        patch_size * max(1, round(resolution * factor / patch_size)) for factor in (stretch, 1 / stretch)
    )
    read_size = max(8, min(rows, height, MAX_SIDE)), max(8, min(columns, width, MAX_SIDE))
    config = net.config.replace(input_size=(rows, columns), read_size=read_size)
    return FrozenClassifier(config, net.extractor, len(data.classes)).to(net.weights.device).eval()
