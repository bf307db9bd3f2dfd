import json
import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from triplegan.data import DataOptions, ImageFormat, load_dataset, stream_batches, write_samples
from triplegan.utils.errors import UserError

RGB = ImageFormat(height=8, width=8, channels=3, dtype="uint8", low=0, high=255, layout="last")


@pytest.fixture
def create_layout(write_images):
    """Write one image, named 0.png, into each directory of a space-separated list."""
    return lambda directories: write_images(*(f"{directory}/0.png" for directory in directories.split()))


def get_assignments(root, **options):
    """Image name -> `split:class`, for every image that is used."""
    data = load_dataset(DataOptions(path=root, **options))
    return {
        name: f"{split}:{data.classes[label] if label >= 0 else ''}"
        for split in ("train", "val", "test")
        for name, label in zip(getattr(data, split).names, getattr(data, split).labels, strict=True)
    }


@pytest.mark.parametrize(
    "splits",
    [
        {"Training": "train", "Testing": "test"},
        {"training_set": "train", "ValidationData": "val", "test-set": "test"},
        {"trainimages": "train", "testimages": "test"},
        {"train2017": "train", "dev": "val", "holdout": "test"},
        {"seg_train/seg_train": "train", "seg_test/seg_test": "test"},
        {"train": "train", "test_hard": "test"},
        {"archive/xray/train": "train", "archive/xray/val": "val"},
        {"train/images": "train", "test/images": "test"},
        {"fold1": "train", "Fold_2": "train", "test": "test"},
        {"train/fold_a": "train", "train/fold_b": "train"},
    ],
    ids=str,
)
def test_split_directories_give_split_and_class(write_images, splits):
    expected = {f"{path}/{label}/0.png": f"{splits[path]}:{label}" for path in splits for label in "ab"}
    assert get_assignments(write_images(*expected)) == expected


def test_prediction_split_is_unlabeled(create_layout):
    root = create_layout("seg_train/seg_train/a seg_train/seg_train/b seg_pred/seg_pred")
    assert get_assignments(root) == {
        "seg_train/seg_train/a/0.png": "train:a",
        "seg_train/seg_train/b/0.png": "train:b",
        "seg_pred/seg_pred/0.png": "train:",
    }


def test_splits_inside_class_directories(write_images):
    expected = {f"{label}/{split}/0.png": f"{split}:{label}" for label in "ab" for split in ("train", "test")}
    assert get_assignments(write_images(*expected)) == expected


@pytest.mark.parametrize(
    "directories",
    [
        "valid invalid",
        "freight_train test_tube cat",
        "positive_test negative_test",
        "cat/2023 cat/2024 dog/2023 dog/2024",
        "cat/batch1 cat/batch2 dog/batch1 dog/batch2",
        "cat/images dog/images",
        "cat/siamese cat/unsorted dog/beagle dog/pug",
        "unknown other none",
        "mask no_mask with_mask",
        "face face_mask",
        "mask original helmet",
    ],
)
def test_top_level_directories_remain_classes(create_layout, directories):
    expected = {f"{path}/0.png": f"train:{path.split('/')[0]}" for path in directories.split()}
    assert get_assignments(create_layout(directories)) == expected


@pytest.mark.parametrize(
    "directories",
    [
        "cat dog test",
        "bus train Validation",
        "a/x b/x Testing/a",
        "lernen/a lernen/b pruefen/a pruefen/b",
        "a b extra/a extra/b",
    ],
)
def test_ambiguous_layout_is_refused_and_the_remedy_makes_classes(create_layout, tmp_path, directories):
    root = create_layout(directories)
    with pytest.raises(UserError, match=r"could be splits or classes.*named train"):
        get_assignments(root)
    (tmp_path / "outer").mkdir()
    root.rename(tmp_path / "outer" / "train")
    expected = {f"train/{path}/0.png": f"train:{path.split('/')[0]}" for path in directories.split()}
    assert get_assignments(tmp_path / "outer") == expected


@pytest.mark.parametrize(
    ("directories", "expected_message"),
    [
        ("fold1/train/a fold1/val/a fold2/train/a fold2/val/a", "Pass one of them as DATA, such as .*fold1"),
        ("train_cat train_dog test_cat test_dog", "several training splits: train_cat, train_dog"),
        ("good_label torn_label no_label", "no_label beside good_label, torn_label"),
        ("labeled_bottle unlabeled_bottle", "unlabeled_bottle beside labeled_bottle"),
        ("bottle_labeled bottle_unlabeled", "bottle_unlabeled beside bottle_labeled"),
    ],
)
def test_refusal_names_the_directories(create_layout, directories, expected_message):
    with pytest.raises(UserError, match=expected_message):
        get_assignments(create_layout(directories))


def test_flat_test_directory_can_be_passed_as_unlabeled(create_layout):
    root = create_layout("a b test")
    expected = {"a/0.png": "train:a", "b/0.png": "train:b", "test/0.png": "train:"}
    assert get_assignments(root, unlabeled=root / "test") == expected


def test_label_table_resolves_repeated_directories(create_layout, tmp_path):
    root = create_layout("p/left p/right q/left q/right")
    (tmp_path / "labels.csv").write_text("path,label\np/left/0.png,a\nq/left/0.png,b\n")
    assignments = get_assignments(root, labels=tmp_path / "labels.csv")
    assert list(assignments.values()) == ["train:a", "train:", "train:b", "train:"]


@pytest.mark.parametrize(
    "name",
    [
        *("no_label", "_unlabeled", "Untagged", "unsorted", "not-labelled", "unlabeled_images", "to_label"),
        *("unlabeled_pool", "extra-unlabelled", "unlabled", "not_yet_labeled"),
    ],
)
def test_unlabeled_synonyms_are_not_classes(create_layout, name):
    expected = {"label_0/0.png": "train:label_0", "b/0.png": "train:b", f"{name}/0.png": "train:"}
    assert get_assignments(create_layout(f"label_0 b {name}")) == expected


@pytest.mark.parametrize(
    ("image_pattern", "mask_pattern"),
    [
        ("{}/images/{}.jpg", "{}/masks/{}.png"),
        ("images/{}/{}.png", "GroundTruth/{}/{}.png"),
        ("{}/{}.png", "{}/{}_mask_1.png"),
        ("{}/img_{}.png", "{}/seg_{}.png"),
        ("{}/scans/{}.png", "{}/labels/m{}.png"),
        ("{0}/{0}/{1}.png", "{0}/{0} GT/{1}.png"),
        ("{}/{}.png", "masks/{}{}.png"),
        ("seg_train/{}/{}.png", "seg_train/{}/{}_segmentation.png"),
    ],
)
def test_masks_are_excluded(write_images, create_noise, image_pattern, mask_pattern):
    expected = {image_pattern.format(label, index): f"train:{label}" for label in "xy" for index in range(2)}
    mask_names = [mask_pattern.format(label, index) for label in "xy" for index in range(2)]
    root = write_images(*expected, *mask_names)
    for name in mask_names:
        Image.fromarray(create_noise(8, 8, high=1) * 255).save(root / name)
    assert get_assignments(root) == expected


def test_instance_masks_with_many_values_are_excluded(write_images, create_noise):
    root = write_images("a/images/0.png", "a/masks/0.png", "b/images/0.png")
    Image.fromarray(create_noise(8, 8).repeat(4, 0).repeat(4, 1)).save(root / "a/masks/0.png")
    assert get_assignments(root) == {"a/images/0.png": "train:a", "b/images/0.png": "train:b"}


def test_class_named_mask_does_not_pair_with_loose_images(write_images):
    expected = {"mask/0.png": "train:mask", "face/0.png": "train:face", "0.png": "train:"}
    assert get_assignments(write_images(*expected)) == expected


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("location", ["generated", "a/generated", "unlabeled/generated"])
def test_samples_are_excluded_unless_passed_as_data(create_layout, create_noise, location, dtype):
    root = create_layout("a b")
    for label in "ab":
        write_samples(root / location, label, create_noise(1, 8, 8, 3) / 255, RGB.replace(dtype=dtype))
    assert get_assignments(root) == {"a/0.png": "train:a", "b/0.png": "train:b"}
    assert list(get_assignments(root / location).values()) == ["train:a", "train:b"]
    assert sum(len(batch.names) for batch in stream_batches(root, RGB)) == 4


def test_samples_copied_into_a_class_directory_are_data(create_layout, create_noise, tmp_path):
    root = create_layout("a b")
    shutil.copy(*write_samples(tmp_path / "samples", "a", create_noise(1, 8, 8, 3) / 255, RGB), root / "a")
    assert get_assignments(root)["a/00000.png"] == "train:a"


def test_reserved_class_names_round_trip_through_samples(tmp_path, create_noise):
    names = ["no_label", "_unlabeled", "Training", "testing", "fold1", "valid", "train", "cat"]
    for name in names:
        write_samples(tmp_path, name, create_noise(1, 8, 8, 3) / 255, RGB)
    assert load_dataset(DataOptions(path=tmp_path)).classes == sorted(names)


def test_figures_and_contact_sheets_are_excluded(cli, trained_run, create_layout, tmp_path):
    root = create_layout("a b unlabeled")
    expected = get_assignments(root)
    cli("figure", trained_run, "grid", "--out", root / "figures" / "grid.png")
    cli("suggest", root, "--count", 1, "--out", tmp_path / "labels.csv")
    (tmp_path / "labels.png").rename(root / "a" / "sheet.png")
    assert get_assignments(root) == expected


def test_accented_classes_are_read_and_written_under_an_ascii_locale(create_layout, tmp_path):
    code = """
import json, pathlib, sys
from triplegan.data import DataOptions, load_dataset, write_samples
data = load_dataset(DataOptions(path=sys.argv[1]))
for name in data.classes:
    write_samples(pathlib.Path(sys.argv[2]), name, data.train.pixels[:1] / 255, data.format)
print(json.dumps([data.classes, data.train.names]))
"""
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", code, create_layout("café łódź"), tmp_path / "samples"]
    output = json.loads(subprocess.check_output(command, env=environment))
    assert output == [["café", "łódź"], ["café/0.png", "łódź/0.png"]]
    assert sorted(path.name for path in (tmp_path / "samples").iterdir()) == ["café", "łódź"]
