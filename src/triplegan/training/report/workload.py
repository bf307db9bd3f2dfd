"""Cost estimate of the report, which is reserved in advance from the `--time` budget."""

from triplegan.data import Dataset
from triplegan.data.subsets import get_scored_split
from triplegan.inference.calibration import MAX_CALIBRATION_IMAGES
from triplegan.inference.model import Model, get_diagnostic_image_count

REPORT_OVERHEAD_SECONDS = 4  # excludes forward passes; 2 s are for importing matplotlib and drawing charts


def count_classified_images(data: Dataset, with_baseline: bool, model: Model) -> int:
    """Return an upper bound on the forward passes of calibration and the report, in images."""
    max_count, scored = get_diagnostic_image_count(model), get_scored_split(data)
    labeled_count = int(data.train.count_labels(len(data.classes)).sum())
    return (
        (len(scored[1]) if scored else 0) * (1 + with_baseline)
        + min(len(data.val), MAX_CALIBRATION_IMAGES)
        + min(labeled_count, max_count)
        + min(len(data.train) - labeled_count, max_count)
        + 3 * min(10 * len(data.classes), max_count)
    )
