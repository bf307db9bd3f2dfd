"""Synthetic images that a network learns in a few steps."""

import numpy as np
from PIL import Image

CLASSES = ["bar", "cross", "ring"]


def make_shapes(count, side=12, channels=1, seed=0):
    """NHWC uint8 images and labels that cycle through CLASSES. `side` may be (height, width)."""
    height, width = (side, side) if isinstance(side, int) else side
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    y, x = (axis + rng.uniform(-0.2, 0.2, (count, 1, 1)) for axis in (y, x))
    bar = (abs(y) < 0.2) & (abs(x) < 0.7)
    masks = np.stack([bar, bar | (abs(x) < 0.2) & (abs(y) < 0.7), abs(np.hypot(x, y) - 0.6) < 0.17])
    foreground = masks[labels, np.arange(count), ..., None] * rng.uniform(140, 215, (count, 1, 1, channels))
    return (foreground + rng.uniform(0, 40, foreground.shape)).astype(np.uint8), labels


def write_data_directory(root, labeled_count=12, unlabeled_count=150, test_count=60, classes=CLASSES):
    images, labels = make_shapes(labeled_count + unlabeled_count + test_count)
    splits = ["train"] * labeled_count + ["unlabeled"] * unlabeled_count + ["test"] * test_count
    for index, (image, label, split) in enumerate(zip(images, labels, splits, strict=True)):
        directory = root / split / ("" if split == "unlabeled" else classes[label])
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(directory / f"{index:04d}.png")
    return root
