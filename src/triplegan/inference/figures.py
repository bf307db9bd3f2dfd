"""Generator figures, and image grids for display."""

import io
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from triplegan.data import MAX_CLASSES, ImageFormat, Split, create_png_info
from triplegan.data.subsets import sample_indices
from triplegan.game import Method
from triplegan.inference.metrics.pixel_metrics import find_nearest, normalize_pixels
from triplegan.inference.model import Model
from triplegan.nets.augmentation import Augmentation
from triplegan.nets.preprocessing import as_tensor, resize_images, to_images, to_unit_range
from triplegan.utils.devices import CPU, fork_rng
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import escape_control_characters

FIGURE_KINDS = ("grid", "interpolation", "neighbors")
COLUMN_COUNT = 10
UNCONDITIONAL_ROW_COUNT = 6
MIN_TILE_SIZE, MAX_TILE_SIZE = 48, 128
GAP = 2
MAX_TITLE_LENGTH = 24
CONTACT_TILE_SIZE = 96  # large enough for manual labeling


class FigureRow(NamedTuple):
    title: str
    images: np.ndarray  # NHWC in [0, 1]
    label: int | None = None  # the class index that the generator was conditioned on


def draw_figure(
    model: Model,
    kind: str,
    seed: int,
    bad: bool,
    train: Split | None = None,
    augmentations: Sequence[Augmentation] = (),
) -> Image.Image:
    """Draw a figure with one row per class. Only the kind "neighbors" requires `train`."""
    if kind not in FIGURE_KINDS:
        raise UserError(f"There is no figure '{kind}'. Choose from: {', '.join(FIGURE_KINDS)}.")
    generate_rows = generate_interpolations if kind == "interpolation" else generate_grid
    rows = generate_rows(model, MAX_CLASSES * COLUMN_COUNT, seed, bad)
    if kind == "neighbors":
        if not train:
            raise UserError("The figure 'neighbors' requires the training images. Pass them as DATA or X.")
        rows = find_neighbors(model, rows, train, augmentations)
    return draw_sheet(rows, model.metadata.image)


def generate_grid(model: Model, max_count: int, seed: int = 0, bad: bool = False) -> list[FigureRow]:
    """Fig. 3: one row per class and one latent code per column, so that each column shares a style.

    To generate at most `max_count` images, columns are dropped first and then classes.
    """
    labels = _select_row_labels(model, max_count // 4, bad)
    column_count = min(COLUMN_COUNT, max_count // len(labels))
    if labels[0] is None:
        z = model.sample_noise(len(labels) * column_count, seed, bad=bad).unflatten(0, (-1, column_count))
    else:
        z = model.sample_noise(COLUMN_COUNT, seed, bad=bad)[:column_count].expand(len(labels), -1, -1)
    return _generate_rows(model, z, labels, bad)


def generate_interpolations(
    model: Model, max_count: int, seed: int = 0, bad: bool = False
) -> list[FigureRow]:
    """Fig. 10: linear interpolation between two latent codes, one row per class."""
    labels = _select_row_labels(model, max_count // COLUMN_COUNT, bad)
    start, end = model.sample_noise(2 * len(labels), seed, bad=bad)[:, None].chunk(2)
    z = torch.lerp(start, end, torch.linspace(0, 1, COLUMN_COUNT)[:, None])
    return _generate_rows(model, z, labels, bad)


def find_neighbors(
    model: Model,
    samples: Sequence[FigureRow],
    train: Split,
    augmentations: Sequence[Augmentation],
    candidate_indices: np.ndarray | None = None,
) -> list[FigureRow]:
    """Fig. 2: each row's first sample, its nearest training image, and augmented copies of that image."""
    queries = np.stack([row.images[0] for row in samples])
    indices, _ = find_nearest(queries, train.pixels, candidate_indices)
    neighbors = augment_examples(model, train.pixels[indices], augmentations, copy_count=4)
    pairs = zip(samples, neighbors, strict=True)
    return [FigureRow(row.title, np.concatenate([row.images[:1], copies])) for row, copies in pairs]


def augment_examples(
    model: Model, pixels: np.ndarray, augmentations: Sequence[Augmentation], copy_count: int
) -> np.ndarray:
    """Return each image followed by its augmented copies, with shape [image, 1 + copy_count, H, W, C]."""
    if not augmentations:
        return normalize_pixels(pixels)[:, None]
    shape = model.metadata.shape
    images = to_images(as_tensor(np.repeat(pixels, copy_count, 0)), (shape.height, shape.width))
    with fork_rng(CPU, 0):
        for augmentation in augmentations:
            images = augmentation(images)
    augmented = to_unit_range(resize_images(images, model.metadata.image.shape[:2]))
    copies = augmented.reshape(-1, copy_count, *pixels.shape[1:])
    return np.concatenate([normalize_pixels(pixels)[:, None], copies], 1)


def get_training_augmentations(method: Method) -> list[Augmentation]:
    """Return the augmentations of the classifier's input, including one built into its network."""
    player = method.get_players().get("classifier")
    options = method.weak, method.strong, player and getattr(player.network, "view", None)
    return [option for option in options if isinstance(option, Augmentation) and option != Augmentation()]


def draw_sheet(rows: Sequence[FigureRow], format: ImageFormat) -> Image.Image:
    """Stack `rows` vertically, with their titles on the left."""
    font = _load_font(13)
    titles = [_truncate_title(row.title) for row in rows]
    margin = round(max(map(font.getlength, titles))) + 12 if any(titles) else 0
    strips = [draw_strip(row.images, format) for row in rows]
    pitch = max(strips[0].height, 14) + GAP
    sheet = Image.new("RGB", (margin + max(row.width for row in strips), pitch * len(rows) - GAP), "white")
    draw = ImageDraw.Draw(sheet)
    for index, (title, strip) in enumerate(zip(titles, strips, strict=True)):
        sheet.paste(strip, (margin, index * pitch))
        draw.text((6, index * pitch + pitch // 2 - 9), title, "black", font)
    return sheet


def draw_contact_sheet(images: np.ndarray, captions: Sequence[str], format: ImageFormat) -> Image.Image:
    """Draw `images` in a grid, each above a two-line caption."""
    tiles, font = [draw_tile(image, format, CONTACT_TILE_SIZE) for image in images], _load_font(11)
    width, height = max(tiles[0].width, CONTACT_TILE_SIZE) + 12, tiles[0].height + 40
    size = 12 + width * min(len(tiles), COLUMN_COUNT), 12 + height * -(-len(tiles) // COLUMN_COUNT)
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    for index, (tile, caption) in enumerate(zip(tiles, captions, strict=True)):
        left, top = 12 + index % COLUMN_COUNT * width, 12 + index // COLUMN_COUNT * height
        sheet.paste(tile, (left, top))
        for line_index, line in enumerate(escape_control_characters(caption).split("\n")[:2]):
            while font.getlength(line) > width - 8:  # keep the suffix, where file names differ
                line = "..." + line[4:]
            draw.text((left, top + tile.height + 2 + 14 * line_index), line, "black", font)
    return sheet


def draw_strip(images: np.ndarray, format: ImageFormat) -> Image.Image:
    """Concatenate `images` horizontally."""
    tiles = [draw_tile(image, format) for image in images]
    pitch = tiles[0].width + GAP
    row = Image.new("RGB", (pitch * len(tiles) - GAP, tiles[0].height), "white")
    for index, tile in enumerate(tiles):
        row.paste(tile, (index * pitch, 0))
    return row


def draw_tile(image: np.ndarray, format: ImageFormat, min_size: int = MIN_TILE_SIZE) -> Image.Image:
    """Resize `image` for display. Upscaling uses an integer factor, so that pixels stay sharp."""
    tile = Image.fromarray(format.to_rgb(image))
    factor = -(-min_size // max(tile.size))
    tile = tile.resize((tile.width * factor, tile.height * factor), Image.Resampling.NEAREST)
    tile.thumbnail((MAX_TILE_SIZE, MAX_TILE_SIZE))
    return tile


def encode_png(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "PNG", compress_level=3, pnginfo=create_png_info())
    return content.getvalue()


def _select_row_labels(model: Model, max_count: int, bad: bool) -> Sequence[int | None]:
    if not model.get_generator(bad).conditional:
        return [None] * min(max_count, UNCONDITIONAL_ROW_COUNT)
    return sample_indices(len(model.metadata.classes), max_count).tolist()


def _generate_rows(model: Model, z: torch.Tensor, labels: Sequence[int | None], bad: bool) -> list[FigureRow]:
    """Generate one row per label from latent codes `z` of shape [row, column, latent]."""
    y = torch.tensor([label or 0 for label in labels]).repeat_interleave(z.shape[1])
    rows = np.split(model.generate(z.flatten(0, 1), y, bad), len(labels))
    return [
        FigureRow("" if label is None else model.metadata.classes[label], images, label)
        for label, images in zip(labels, rows, strict=True)
    ]


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Prefer a system font, because Pillow's default font has only unaccented Latin glyphs."""
    for name in ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf"):
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def _truncate_title(title: str) -> str:
    title = escape_control_characters(title).replace("\n", " ")
    return title if len(title) <= MAX_TITLE_LENGTH else title[: MAX_TITLE_LENGTH - 3] + "..."
