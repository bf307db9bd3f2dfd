"""Backbone features of a split's original images, computed once."""

import hashlib
import math
import time
import zlib

import numpy as np
import torch
from torch import Tensor

from triplegan.data import Split
from triplegan.features.cache import FeatureCache
from triplegan.nets.frozen import FrozenClassifier
from triplegan.nets.preprocessing import as_tensor, to_images
from triplegan.utils.logging import track_progress

BATCH_SIZE = 128


@torch.no_grad()
def extract_split_features(
    net: FrozenClassifier,
    split: Split,
    title: str | None = None,
    deadline: float = math.inf,
    min_count: int = 1,
) -> Tensor:
    """The features of `split` on the CPU, rounded to float16 as in the cache. `title` enables progress.

    After `min_count` images, extraction stops at `deadline`, a value of `time.monotonic()`.
    """
    cache, extractor_digest, device = FeatureCache(), _hash_extractor(net), net.weights.device
    features, count = torch.empty(len(split), sum(net.config.view_widths)), 0
    with track_progress(enabled=title is not None and len(split) > BATCH_SIZE) as show_progress:
        for pixels in split.iterate_originals(net.config.read_size, BATCH_SIZE):
            prefix = extractor_digest + repr((pixels.shape[1:], pixels.dtype.name)).encode()
            keys = [hashlib.sha256(prefix + image.tobytes()).digest() for image in pixels]
            entries = cache.read(keys)
            if missing := [index for index, key in enumerate(keys) if key not in entries]:
                images = to_images(as_tensor(pixels[missing]).to(device), pixels.shape[1:3])
                rows = net.extract_features(images).half().cpu().numpy()
                computed = {keys[index]: row.tobytes() for index, row in zip(missing, rows, strict=True)}
                cache.write(computed)
                entries |= computed
            block = np.stack([np.frombuffer(entries[key], np.float16) for key in keys])
            features[count : count + len(block)] = torch.from_numpy(block)
            count += len(block)
            if missing:
                show_progress(count / len(split), f"features of {count:,} {title} images")
            if count >= min_count and time.monotonic() > deadline:
                break
    return features[:count]


@torch.no_grad()
def measure_image_seconds(net: FrozenClassifier, channel_count: int) -> float:
    """The extraction time per image: the faster of two trials, of which the first is a warm-up."""
    device, durations = net.weights.device, []
    images = torch.zeros(6 if device.type == "cpu" else BATCH_SIZE, channel_count, 8, 8, device=device)
    for _ in range(2):
        start_time = time.monotonic()
        net.extract_features(images).sum().item()
        durations.append(time.monotonic() - start_time)
    return min(durations) / len(images)


def _hash_extractor(net: FrozenClassifier) -> bytes:
    checksum = 0
    for tensor in net.extractor.state_dict().values():
        checksum = zlib.crc32(tensor.cpu().contiguous().numpy().data, checksum)
    settings = net.config.extractor.strip_source().to_dict(), net.config.input_size, net.weights.device.type
    return hashlib.sha256(repr((settings, checksum)).encode()).digest()
