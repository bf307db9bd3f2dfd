"""Helpers for the tests of label tables."""

import unicodedata

from triplegan.data import DataOptions, load_dataset

LABELS = {"a/1.png": "NA", "a/é 2.png": "007", "b/3.png": "crème, brûlée", "b/4.png": None, "5.png": "NA"}


def load_labels(root, table, **options):
    data = load_dataset(DataOptions(path=root, labels=table, **options))
    pairs = zip(data.train.names, data.train.labels, strict=True)
    return {unicodedata.normalize("NFC", name): data.classes[k] for name, k in pairs if k >= 0}


def load_text_labels(root, text, encoding="utf-8", **options):
    (table := root.parent / "labels.csv").write_text(text, encoding)
    return load_labels(root, table, **options)
