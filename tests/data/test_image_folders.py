import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from PIL import Image

from triplegan.data import DataOptions, load_dataset, stream_batches
from triplegan.data.pixels import reader
from triplegan.utils.errors import UserError


def load_path(path, **options):
    return load_dataset(DataOptions(path=path, **options))


def get_labels(data, split_name="train"):
    split = getattr(data, split_name)
    return {
        name: data.classes[index] if index >= 0 else None
        for name, index in zip(split.names, split.labels, strict=True)
    }


def test_class_directories_with_ignored_files_links_and_accents(write_images, tmp_path):
    decomposed = unicodedata.normalize("NFD", "café au lait")
    root = write_images("cat/a.png", "cat/deep/b.JPG", f"{decomposed}/c.png", "UnLabelled/d.png", "e.png")
    write_images("__MACOSX/cat/a.png", "cat/._a.png", "cat/.ipynb_checkpoints/a.png", "run/samples/1.png")
    for name in (".DS_Store", "cat/Thumbs.db", "README.md", "run/config.json"):
        (root / name).write_text("x")
    (root / "dog").symlink_to(write_images("f.png", root=tmp_path / "elsewhere"))
    (root / "cat" / "loop").symlink_to(root)
    (root / "cat" / "up").symlink_to(tmp_path)
    data = load_path(root)
    assert get_labels(data) == {
        "cat/a.png": "cat",
        "cat/deep/b.JPG": "cat",
        f"{decomposed}/c.png": "café au lait",
        "dog/f.png": "dog",
        "UnLabelled/d.png": None,
        "e.png": None,
    }
    assert data.summarize() == {
        "classes": {"café au lait": 1, "cat": 2, "dog": 1},
        "unlabeled": 2,
        "validation": 0,
        "test": 0,
        "image_shape": [8, 8, 3],
        "original_size": [8, 8],
        "range": [0, 255],
        "dtype": "uint8",
        "no_data": [],
        "skipped": [],
        "warnings": [],
    }


def test_split_directories(write_images):
    data = load_path(
        write_images(
            "Train/a/1.png", "Train/b/2.png", "VALID/b/3.png", "test/a/4.png", "test/5.png", "unlabeled/6.png"
        )
    )
    assert get_labels(data) == {"Train/a/1.png": "a", "Train/b/2.png": "b", "unlabeled/6.png": None}
    assert get_labels(data, "val") == {"VALID/b/3.png": "b"}
    assert get_labels(data, "test") == {"test/a/4.png": "a"}
    assert data.warnings == ["1 of the test images have no label, and are not used."]


def test_train_beside_other_directories_is_a_class(write_images):
    assert load_path(write_images("bus/1.png", "car/1.png", "train/1.png")).classes == ["bus", "car", "train"]


@pytest.mark.parametrize("names", [("train/a/1.png", "extra/1.png"), ("a/1.png", "b/1.png", "test/a/1.png")])
def test_a_mixture_of_splits_and_classes_is_refused(write_images, names):
    with pytest.raises(UserError, match="splits or classes"):
        load_path(write_images(*names))


def test_unlabeled_and_test_options_inside_and_outside_data(write_images, tmp_path):
    root = write_images("a/1.png", "b/2.png", "held/b/3.png")
    data = load_path(root, unlabeled=write_images("x/4.png", root=tmp_path / "pool"), test=root / "held")
    assert get_labels(data) == {"a/1.png": "a", "b/2.png": "b", "../pool/x/4.png": None}
    assert get_labels(data, "test") == {"held/b/3.png": "b"}


def test_unreadable_images_are_skipped_unless_labeled(write_images):
    root = write_images("a/1.png", "b/2.png", "unlabeled/4.png")
    (root / "unlabeled/3.png").write_bytes((root / "a/1.png").read_bytes()[:90])
    (root / "unlabeled/5.png").symlink_to("5.png")
    data = load_path(root)
    assert [skipped.path for skipped in data.skipped] == ["unlabeled/3.png", "unlabeled/5.png"]
    assert np.array_equal(data.train.pixels[2], Image.open(root / data.train.names[2]))
    (root / "a/bad.png").touch()
    (root / "b/gone.png").symlink_to("nowhere")
    with pytest.raises(UserError, match=r"(?s)a/bad.png.*b/gone.png"):
        load_path(root)


def test_duplicates_and_leaks_are_reported(write_images):
    root = write_images("train/a/1.png", "train/b/2.png", "test/b/3.png")
    shutil.copy(root / "train/a/1.png", root / "train/b/copy.png")
    shutil.copy(root / "train/b/2.png", root / "test/b/leak.png")
    conflict, leak = load_path(root).warnings
    assert "train/a/1.png (a) and train/b/copy.png (b)" in conflict
    assert "test/b/leak.png = train/b/2.png" in leak


def test_test_split_affects_neither_format_nor_fingerprint(write_images):
    root = write_images("train/a/1.png", "train/b/2.png", "test/a/3.png")
    before = load_path(root)
    Image.new("I;16", (50, 30), 60_000).save(root / "test/a/3.png")
    after = load_path(root)
    assert (after.format, after.compute_fingerprint()) == (before.format, before.compute_fingerprint())
    write_images("train/a/1.png")
    assert load_path(root).compute_fingerprint() != before.compute_fingerprint()


@pytest.mark.parametrize(
    ("names", "expected_message"),
    [
        (["1.png"], "No training image has a label"),
        (["a/1.png"], "only one class, 'a'"),
        (["train/a/1.png", "train/b/1.png", "test/A/1.png"], "no training image has: 'A'"),
    ],
)
def test_untrainable_data_still_loads(write_images, names, expected_message):
    data = load_path(write_images(*names))
    with pytest.raises(UserError, match=expected_message):
        data.require_trainable()


def test_missing_empty_and_unreadable_directories_are_refused(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        load_path(tmp_path / "typo")
    with pytest.raises(UserError, match="holds no images"):
        load_path(tmp_path)
    (tmp_path / "a.png").touch()
    with pytest.raises(UserError, match=r"a\.png.*empty"):
        load_path(tmp_path)


def test_a_models_classes_keep_their_indices(write_images):
    data = load_dataset(DataOptions(path=write_images("a/1.png", "c/2.png")), classes=["c", "b"])
    assert (data.classes, data.train.labels.tolist()) == (["c", "b", "a"], [2, 0])


def test_local_directory_with_images_overrides_a_dataset_name(write_images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = DataOptions(path="demo", labels="t.csv", test="mnist")
    (tmp_path / "demo").mkdir()
    assert options.resolve_paths() == options.replace(labels=str(tmp_path / "t.csv"))
    assert write_images("a/1.png", root=tmp_path / "demo").samefile(options.resolve_paths().path)


@pytest.mark.parametrize("min_file_count", [1, 1000])
def test_batches_account_for_every_file_in_order(write_images, monkeypatch, min_file_count):
    root = write_images("b/2.png", "a.png", "b/1.png", "d.png")
    data = load_path(root)
    (root / "c.png").write_text("no")
    (root / "notes.pdf").write_text("no")
    monkeypatch.setattr(reader, "MIN_PROCESS_POOL_FILES", min_file_count)
    all_batches = list(stream_batches(root, data.format, 2))
    assert [batch.names for batch in all_batches] == [["a.png", "b/1.png"], ["b/2.png"], ["d.png"]]
    assert [skipped.path for batch in all_batches for skipped in batch.skipped] == ["notes.pdf", "c.png"]
    assert np.array_equal(np.concatenate([batch.pixels for batch in all_batches]), data.train.pixels)


def test_heavy_libraries_are_imported_lazily():
    heavy = {"torch", "scipy", "openpyxl", "tifffile"}
    code = f"import sys, triplegan.data; assert {heavy}.isdisjoint(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
