"""User-supplied labels -> class names and indices."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from triplegan.utils.errors import UserError

Label = str | int | float | bool
UNLABELED = -1
MAX_CLASSES = 1_000
TEXT_MARKERS = ("-1", "-1.0", "None", "nan", "NaN", "<NA>")


def convert_tensor(values: Any) -> Any:
    """A tensor as an array, without importing torch. Anything else passes through."""
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    return (values.float() if "bfloat" in str(values.dtype) else values).numpy()


def normalize_labels(
    labels: Any, count: int, origin: str, classes: Sequence[Label] = ()
) -> list[Label | None]:
    """One plain Python value per image; None where the user wrote -1, None, NaN or nothing."""
    if labels is None:
        return [None] * count
    if isinstance(labels, list | tuple):
        labels = [convert_tensor(label) for label in labels]
        if all(isinstance(label, np.str_ | np.unsignedinteger) for label in labels):
            labels = np.array(labels)
    labels = convert_tensor(labels)
    if hasattr(labels, "__array__"):  # such as a pandas Series
        labels = np.asanyarray(labels)
    if np.ma.is_masked(labels):
        labels = labels.tolist()
    if isinstance(labels, np.ndarray) and (marker := _find_cast_marker(labels, classes)) is not None:
        raise UserError(
            f"{origin}: the label {marker!r} is what -1, None or NaN becomes in an array of {labels.dtype}. "
            "Mark unlabeled images with -1 in a signed integer array, '' in a string array, or None in a "
            "list. If it is a class, rename it, or pass the labels as a list (labels.tolist())."
        )
    values = np.asarray(labels, dtype=object)  # as objects, a -1 among strings stays a number
    if values.ndim == 2 and 1 in values.shape and values.size == count:
        values = values.ravel()
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(1) <= 1).all():
        values = np.where(values.sum(1) == 1, values.argmax(1), UNLABELED)  # one-hot rows
    if values.shape != (count,):
        raise UserError(
            f"{origin}: {count:,} images have labels of shape {values.shape}. "
            "Give one label per image, with -1 or None where there is none."
        )
    return [_normalize_label(value, origin) for value in values.tolist()]


def _find_cast_marker(labels: np.ndarray, classes: Sequence[Label]) -> Label | None:
    """The value that -1, None or NaN took when it was stored in this array's dtype, if it is present."""
    if labels.dtype.kind == "O":  # holds None and -1 as they are, but pandas' astype(str) converts NaN
        texts = {label for label in labels.flat if isinstance(label, str)}
        return min(texts.intersection(("nan", "NaN", "<NA>")).difference(classes), default=None)
    if labels.dtype.kind not in "SUTiu":
        return None
    counts = Counter(
        {_normalize_label(value, ""): count for value, count in zip(*np.unique_counts(labels), strict=True)}
    )
    markers: list[Any]
    if labels.dtype.kind == "u":  # -1 wraps around. In 0 to 255, or beside 0 alone, 255 is a class
        max_value = np.iinfo(labels.dtype).max
        markers = [max_value] if max_value - 1 not in counts and len(counts) > 2 else []
    elif labels.dtype.kind == "i":
        markers = [np.iinfo(np.int32).min, np.iinfo(np.int64).min]  # NaN
    else:
        # A narrow dtype truncates "None" to "N" or "No". Those are plausible classes, unless they dominate.
        markers, ranked = list(TEXT_MARKERS), counts.most_common(3)
        if len(ranked) == 3 and ranked[0][1] >= 2 * ranked[1][1]:
            markers += {ranked[0][0]} & set(np.array(TEXT_MARKERS).astype(labels.dtype).astype(str).tolist())
    return next((marker for marker in markers if marker in counts and marker not in classes), None)


def _normalize_label(value: Any, origin: str) -> Label | None:
    if isinstance(value, np.generic | np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return value if value.strip() else None
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return None if value == UNLABELED else value
    if value is None or str(value) in ("nan", "<NA>"):
        return None
    raise UserError(f"{origin}: the label {value!r} is not a class. Use whole numbers or strings.")


def get_class_name(label: Label) -> str:
    # macOS and Windows use different Unicode normalization forms in file names.
    return unicodedata.normalize("NFC", str(int(label) if isinstance(label, float) else label))


class ClassIndex:
    """An append-only list of classes: existing classes keep their indices."""

    def __init__(self, values: Sequence[Label] = ()) -> None:
        self._values = {get_class_name(value): value for value in values}

    @property
    def names(self) -> list[str]:
        return list(self._values)

    @property
    def values(self) -> list[Label]:
        """The classes in the type that the user gave. Beside integers, a directory named "7" is 7."""
        values = list(self._values.values())
        has_numbers = not all(isinstance(value, str) for value in values)
        if has_numbers and all(re.fullmatch("0|[1-9][0-9]*", name) for name in self._values):
            return [int(value) if isinstance(value, str) else value for value in values]
        return values

    def encode(self, labels: Iterable[Label | None]) -> np.ndarray:
        """Class indices. New classes are appended in scikit-learn's order: sorted by value."""
        labels = list(labels)
        names = {value: name for name, value in self._values.items()}  # 1 and True are the same key
        distinct = {label for label in labels if label is not None}
        for label in sorted(distinct, key=lambda label: (isinstance(label, str), label)):
            name = names.setdefault(label, get_class_name(label))
            if isinstance(self._values.get(name, name), str):
                self._values[name] = label
        indices = {name: index for index, name in enumerate(self._values)}
        return np.array([UNLABELED if label is None else indices[names[label]] for label in labels], np.int64)
