"""Pretrained feature extractors for comparing generated and real images."""

import hashlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from triplegan.data import download
from triplegan.nets import hub
from triplegan.utils.devices import CPU, fork_rng
from triplegan.utils.errors import UserError, import_extra
from triplegan.utils.formatting import format_error

DINOV2 = "facebook/dinov2-small"
DINOV2_INPUT_SIZE = 224
INCEPTION_URL = (
    "https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/"
    "weights-inception-2015-12-05-6726825d.pth"
)
INCEPTION_SHA256 = "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2"


class Extractor(NamedTuple):
    name: str
    extract: Callable[[Tensor], tuple[Tensor, ...]]  # uint8 RGB images, NCHW -> features, and any logits
    is_standard_inception: bool = False


def load_dinov2(source: str, device: torch.device) -> Extractor:
    """Load a DINOv2 from Hugging Face or a directory. Features are its class token (Stein et al., 2023)."""
    hub.import_transformers()  # fail before the download
    channels = hub.read_config(source, ["dinov2"], "--features").get("num_channels", 3)
    net = hub.load_model(source, "--features").to(device).eval()
    mean, std = hub.get_normalization(channels).to(device)

    def extract(images: Tensor) -> tuple[Tensor]:
        x = F.interpolate(images / 255, (DINOV2_INPUT_SIZE,) * 2, mode="bicubic", antialias=True).clamp(0, 1)
        x = x if channels == 3 else x.mean(1, keepdim=True)
        return (net((x.to(device) - mean) / std).pooler_output,)

    return Extractor(source, extract)


def load_inception(weights: Path | None, device: torch.device) -> Extractor:
    """TensorFlow's Inception of 2015, the network that defines FID and the Inception Score."""
    architecture = import_extra("torch_fidelity", "fid", "FID").FeatureExtractorInceptionV3
    if weights is None:
        weights = download(INCEPTION_URL, f"sha256:{INCEPTION_SHA256}")
    try:
        content = weights.read_bytes()
        # torch-fidelity unpickles its input, so pass it a copy that contains only tensors.
        tensors = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        sanitized = io.BytesIO()
        torch.save({str(name): tensor.detach() for name, tensor in tensors.items()}, sanitized)
        sanitized.seek(0)
        with fork_rng(CPU):
            net = architecture("inception", ["2048", "logits_unbiased"], sanitized).to(device)
    except Exception as error:  # an invalid file can raise any exception type
        reason = format_error(error) if isinstance(error, OSError) else "it has no Inception weights"
        raise UserError(
            f"--inception-weights {weights} cannot be used: {reason}. Download them from {INCEPTION_URL}"
        ) from error
    is_standard = hashlib.sha256(content).hexdigest().startswith(INCEPTION_SHA256)
    name = "inception-2015-12-05" if is_standard else f"Inception with nonstandard weights ({weights.name})"
    return Extractor(name, lambda images: net(images.to(device)), is_standard)
