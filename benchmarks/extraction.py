"""Feature extraction against plain fp32 `transformers`: images per core-second, and linear-probe error.

Only training images are read. Both implementations get the same inputs and the same label draws.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
import transformers
from measurement import format_table
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score
from torch import Tensor

from triplegan.data import DataOptions, load_dataset
from triplegan.features.backbone_loading import DEFAULT_BACKBONE, load_backbone, load_extractor
from triplegan.features.teacher import order_by_priority
from triplegan.nets import hub
from triplegan.nets.preprocessing import as_tensor, to_images
from triplegan.utils.devices import CPU, configure_malloc

BATCH_SIZE = 6  # near the fastest for `transformers` on a CPU
LABELS_PER_CLASS = 10


def measure_probe_error(features: Tensor, labels: np.ndarray) -> float:
    draws = StratifiedShuffleSplit(20, train_size=LABELS_PER_CLASS * len(set(labels)), random_state=0)
    return 1 - cross_val_score(LogisticRegression(max_iter=1000), features.numpy(), labels, cv=draws).mean()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", help="color images, all labeled")
    parser.add_argument("--resolution", type=int, default=224)
    parser.add_argument("--count", type=int, default=250)
    options = parser.parse_args()
    configure_malloc()
    torch.set_num_threads(1)

    data = load_dataset(DataOptions(path=options.data))
    sample = data.train.take(order_by_priority(data.train)[: options.count])
    reference = transformers.Dinov2Model.from_pretrained(DEFAULT_BACKBONE)
    (mean, std), width = hub.get_normalization(3), reference.config.hidden_size
    config = load_backbone(DEFAULT_BACKBONE, data, CPU).config.extractor

    def build_extractor(**settings: object) -> Callable[[Tensor], Tensor]:
        extractor = load_extractor(config.replace(**settings), data, CPU)
        return lambda images: extractor.extract_views(images)[-1][:, :width]

    extractors = {  # each returns the last class token
        "transformers, fp32": lambda images: reference(((images + 1) / 2 - mean) / std).pooler_output,
        "int8": build_extractor(merge_fraction=0),
        "int8 and token merging (default)": build_extractor(),
    }
    size = (options.resolution,) * 2
    features, seconds = {name: [] for name in extractors}, {name: [] for name in extractors}
    for pixels in sample.iterate_originals(size, BATCH_SIZE):
        images = to_images(as_tensor(pixels), size)
        for name, extract in extractors.items():  # alternating equalizes any other load
            start_time = time.process_time()
            features[name].append(extract(images))
            seconds[name].append((time.process_time() - start_time) / len(images))
    rates = {name: 1 / np.median(durations) for name, durations in seconds.items()}
    errors = {name: measure_probe_error(torch.cat(rows), sample.labels) for name, rows in features.items()}
    rows = [
        [name, f"{rate:.1f}", f"{rate / next(iter(rates.values())):.2f}x", f"{errors[name]:.1%}"]
        for name, rate in rates.items()
    ]
    print(format_table(["Extractor", "Images per core-second", "Speed", "Linear-probe error"], rows))


if __name__ == "__main__":
    main()
