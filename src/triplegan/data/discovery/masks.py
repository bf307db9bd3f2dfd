"""Distinguish segmentation masks from the images that they annotate."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from triplegan.data.decoders.base import ImageDecodeError
from triplegan.data.decoders.dispatch import decode_image
from triplegan.data.naming import split_words

MASK_WORD = re.compile(r"masks?|seg|segs|segmentations?|segmaps?|gt|labels?|annotations?|trimaps?")
IMAGE_WORD = re.compile(r"images?|imgs?|rgb|raw|originals?|inputs?")
GROUND_TRUTH = re.compile(r"ground[\W_]?truths?", re.IGNORECASE)
PROBE_COUNT = 5
MASK_VALUE_COUNT = 8
# The fraction of pixels that have one of an image's MASK_VALUE_COUNT most frequent values.
MIN_MASK_FLATNESS, MAX_IMAGE_FLATNESS = 0.9, 0.5
MIN_TEXTURE = 0.5


class ParsedName(NamedTuple):
    key: tuple[str, ...]  # the words that an image and its mask have in common
    prefix: tuple[str, ...]  # those before the last mask word: `a_mask_2` belongs to `a`
    mask_word_count: int


def find_masks(root: Path, names: Sequence[str]) -> set[str]:
    """The masks among `names`.

    A mask word alone is no evidence: `mask` and `face_mask` may be classes. The files of one directory that
    have such a word in their paths are masks if two of these hold:
    - most have a counterpart whose path differs only by mask words and image words;
    - the word is in the file name, or is a directory's whole name;
    - they consist of a few values, and the other images do not.
    Textured images with the word only in a directory name are never masks: `mask/1` beside `original/1`.
    """
    if not MASK_WORD.search(text := "\n".join(names).lower()) and not GROUND_TRUTH.search(text):
        return set()
    parse_directory = cache(_parse_name)
    groups: dict[tuple[str, int], list[tuple[str, ParsedName]]] = defaultdict(list)
    min_counts: dict[tuple, int] = {}
    other_names = []

    def get_key(directory: str, words: tuple[str, ...]) -> tuple:
        return bool(directory), parse_directory(directory).key, words  # `mask/1` does not pair with `1`

    for name in names:
        directory, _, file_name = name.rpartition("/")
        stem = _parse_name(file_name.rpartition(".")[0])
        count = parse_directory(directory).mask_word_count + stem.mask_word_count
        key = get_key(directory, stem.key)
        min_counts[key] = min(count, min_counts.get(key, count))
        if count:
            groups[directory, count].append((name, stem))
        else:
            other_names.append(name)

    @cache
    def are_other_images_textured() -> bool:
        return _probe_images(root, other_names, _measure_flatness) <= MAX_IMAGE_FLATNESS

    masks: set[str] = set()
    for (directory, count), members in groups.items():
        member_names = [name for name, _ in members]
        paired_count = sum(
            any(min_counts.get(get_key(directory, key), count) < count for key in (stem.key, stem.prefix))
            for _, stem in members
        )
        is_paired = paired_count > len(members) / 2
        is_in_file_name = count > parse_directory(directory).mask_word_count
        is_explicit = is_in_file_name or any(
            parsed.mask_word_count and not parsed.key for parsed in map(parse_directory, directory.split("/"))
        )
        if is_paired and is_explicit:
            if is_in_file_name or not _probe_images(root, member_names, _measure_texture) > MIN_TEXTURE:
                masks.update(member_names)
        elif (
            (is_paired or is_explicit)
            and are_other_images_textured()
            and _probe_images(root, member_names, _measure_flatness) >= MIN_MASK_FLATNESS
        ):
            masks.update(member_names)
    return masks


def _parse_name(name: str) -> ParsedName:
    key: list[str] = []
    prefix_length = mask_word_count = 0
    for word in split_words(GROUND_TRUTH.sub("_gt_", name)):
        if MASK_WORD.fullmatch(word):
            prefix_length, mask_word_count = len(key), mask_word_count + 1
        elif not IMAGE_WORD.fullmatch(word):
            key.append(word)
    return ParsedName(tuple(key), tuple(key[: prefix_length or None]), mask_word_count)


def _measure_flatness(plane: np.ndarray) -> float:
    _, counts = np.unique(plane, return_counts=True)
    return float(np.sort(counts)[-MASK_VALUE_COUNT:].sum() / counts.sum())


def _measure_texture(plane: np.ndarray) -> float:
    """Low for a few values, and for the constant regions of an instance mask, which has many values."""
    edge_fraction = np.count_nonzero(plane[:, 1:] != plane[:, :-1]) / plane.size
    return min(1 - _measure_flatness(plane), float(edge_fraction))


def _probe_images(root: Path, names: Sequence[str], measure: Callable[[np.ndarray], float]) -> float:
    """The median over a few evenly spaced images. NaN, which fails every comparison, if none decodes."""
    fractions = []
    for name in names[:: len(names) // PROBE_COUNT + 1]:
        with suppress(ImageDecodeError):  # reported when the data set is loaded
            fractions.append(measure(decode_image(root / name).values[..., 0]))
    return median(fractions) if fractions else np.nan
