import numpy as np
import pytest
from PIL import Image

from triplegan.data import (
    DataOptions,
    ImageFormat,
    hash_images,
    load_arrays,
    load_dataset,
    storage,
    stream_batches,
)
from triplegan.training.validation_split import split_validation
from triplegan.utils.errors import UserError

FORMS = {
    "uint8": lambda x: x,
    "first": lambda x: x.transpose(0, 3, 1, 2),
    "gray": lambda x: x[..., 0],
    "flat": lambda x: x[:, :, :8, 0].reshape(-1, 64),
    "int64": lambda x: x.astype(np.int64),
    "uint16": lambda x: x * np.uint16(257),
    "unit": lambda x: x / np.float32(255),
    "signed": lambda x: x / 127.5 - 1,
    "float bytes": lambda x: x.astype(np.float32),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_arrays_round_trip_with_dtype_and_layout(create_noise, form):
    images = form(create_noise(5, 8, 10, 3))
    data = load_arrays(images)
    restored = data.format.to_arrays(data.train.pixels / np.iinfo(data.train.pixels.dtype).max)
    assert (restored.dtype, restored.shape) == (images.dtype, images.shape)
    assert np.allclose(restored, images, atol=1e-4)
    assert ImageFormat(**data.format.to_dict()) == data.format


@pytest.mark.parametrize("form", [form for name, form in FORMS.items() if name not in ("gray", "flat")])
def test_any_array_form_converts_to_model_format(create_noise, form):
    images = create_noise(5, 8, 10, 3)
    (batch,) = stream_batches(form(images), load_arrays(images).format)
    assert np.array_equal(batch.pixels, images) and batch.names == list("01234")


def test_lists_and_tensors_are_loaded(create_noise):
    class Tensor:
        dtype = "torch.uint8"
        detach = cpu = lambda self: self
        numpy = lambda self: images  # noqa: E731

    images = create_noise(3, 8, 8, 3)
    for container in (Tensor(), list(images), [Image.fromarray(image) for image in images]):
        assert np.array_equal(load_arrays(container).train.pixels, images)
    assert load_arrays([*images, create_noise(20, 9)]).train.pixels.shape == (4, 8, 8, 3)
    assert np.shares_memory(load_arrays(images).train.pixels, images)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.full((2, 8, 8), 200.0), "run from 0 to 1"),
        (np.full((2, 8, 8), np.nan), "NaN"),
        (np.zeros((8, 8, 3)), "single image"),
        (np.zeros((2, 8, 8, 5)), "5 bands"),
        (np.zeros((2, 8, 8), complex), "numbers"),
    ],
)
def test_arrays_that_would_be_misread_are_refused(images, message):
    with pytest.raises(UserError, match=message):
        list(stream_batches(images, ImageFormat(height=8, width=8, channels=1, dtype="float32", high=1)))


@pytest.mark.parametrize(
    ("training_shape", "shape", "expected_count"),
    [
        ((2, 16, 16), (16, 16), 1),
        ((2, 16, 16), (20, 30), 1),
        ((2, 64, 64), (64, 64), 1),
        ((2, 16, 16), (16, 16, 1), 1),
        ((2, 16, 16, 3), (20, 30, 3), 1),
        ((2, 3, 16, 16), (3, 16, 16), 1),
        ((2, 16, 16, 13), (16, 16, 13), 1),
        ((2, 16, 16, 13), (13, 16, 16), 1),
        ((2, 16, 16), (3, 16, 16), 3),
        ((2, 16, 16), (16, 16, 16), 16),
        ((2, 16, 16), (200, 256), 200),
        ((2, 64), (64, 64), 64),
    ],
)
def test_single_image_is_distinguished_from_batch(create_noise, training_shape, shape, expected_count):
    (batch,) = stream_batches(create_noise(*shape), load_arrays(create_noise(*training_shape)).format)
    assert len(batch.pixels) == expected_count


@pytest.mark.parametrize("shape", [(64, 64), (256, 256), (75, 100), (3, 16, 16), (16, 16, 13)])
def test_ambiguous_shape_is_refused(tmp_path, create_noise, shape):
    format = load_arrays(create_noise(2, 16, 16, 3)).format
    np.savez(tmp_path / "image.npz", x=create_noise(*shape))
    for source in (create_noise(*shape), tmp_path / "image.npz"):
        with pytest.raises(UserError, match="single image or a batch"):
            stream_batches(source, format)


@pytest.mark.parametrize(
    ("labels", "classes", "values", "indices"),
    [
        ([10, 2, -1], ["2", "10"], [2, 10], [1, 0, -1]),
        (np.array([[10], [2], [-1]]), ["2", "10"], [2, 10], [1, 0, -1]),
        (np.array([1.0, np.nan, 0.0]), ["0", "1"], [0, 1], [1, -1, 0]),
        (["dog", -1, "cat"], ["cat", "dog"], ["cat", "dog"], [1, -1, 0]),
        (["-1", None, "NA"], ["-1", "NA"], ["-1", "NA"], [0, -1, 1]),
        (np.array([b"b", b"a", b""]), ["a", "b"], ["a", "b"], [1, 0, -1]),
        ([[0, 1], [0, 0], [1, 0]], ["0", "1"], [0, 1], [1, -1, 0]),
    ],
)
def test_labels_are_encoded_as_class_indices(create_noise, labels, classes, values, indices):
    data = load_arrays(create_noise(3, 8, 8), labels)
    assert (data.classes, data.class_values, data.train.labels.tolist()) == (classes, values, indices)


@pytest.mark.parametrize("labels", [[0, 1], [0.5, 1, 2], [[1, 1], [0, 1], [1, 0]]])
def test_invalid_labels_are_refused(create_noise, labels):
    with pytest.raises(UserError, match="label"):
        load_arrays(create_noise(3, 8, 8), labels)


def test_class_count_above_limit_is_refused(create_noise):
    with pytest.raises(UserError, match="1,001 classes"):
        load_arrays(create_noise(1001, 8, 8), np.arange(1001)).require_trainable()


@pytest.mark.parametrize(
    "keys", ["x_train y_train x_test y_test", "train_images train_labels test_images test_labels"]
)
def test_npz_key_conventions_are_loaded(tmp_path, create_noise, keys):
    arrays = [
        np.asfortranarray(create_noise(3, 8, 9)),
        np.array([[7], [-1], [3]]),
        create_noise(1, 8, 9),
        np.array([7]),
    ]
    np.savez_compressed(tmp_path / "a.npz", **dict(zip(keys.split(), arrays, strict=True)))
    data = load_dataset(DataOptions(path=tmp_path / "a.npz"))
    assert np.array_equal(data.train.pixels[..., 0], arrays[0])
    assert (data.classes, data.train.labels.tolist(), data.test.labels.tolist()) == (
        ["3", "7"],
        [1, -1, 0],
        [1],
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([{}])}, "Python objects"),
        ({"arr_0": np.zeros((1, 8, 8))}, "arr_0"),
        ({"x": np.zeros((0, 8, 8))}, "no images"),
        ({"x": np.zeros((2, 8, 8)), "y": np.zeros(3)}, "one label per image"),
    ],
)
def test_invalid_npz_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=message):
        load_dataset(DataOptions(path=tmp_path / "a.npz"))


def test_large_data_is_memory_mapped(tmp_path, create_noise, monkeypatch):
    np.savez_compressed(tmp_path / "a.npz", x=create_noise(200, 8, 8) / 255, y=np.arange(200) % 2)
    small = load_dataset(DataOptions(path=tmp_path / "a.npz"))
    monkeypatch.setattr(storage, "IN_MEMORY_BYTES", 1000)
    monkeypatch.setattr(storage, "BLOCK_BYTES", 1000)
    large = load_dataset(DataOptions(path=tmp_path / "a.npz"))
    large = split_validation(large, 0, None)
    assert isinstance(large.train.pixels, np.memmap)
    assert large.compute_fingerprint() == split_validation(small, 0, None).compute_fingerprint()
    streamed = [batch.pixels for batch in stream_batches(tmp_path / "a.npz", small.format, 64)]
    assert np.array_equal(np.concatenate(streamed), small.train.pixels)


def test_demo_and_keep_labels():
    first, repeated, other = (
        load_dataset(DataOptions(path="demo", keep_labels=100), seed) for seed in (1, 1, 2)
    )
    summary = first.summarize()
    assert summary["classes"] == {str(digit): 10 for digit in range(10)}
    assert (summary["unlabeled"], summary["warnings"]) == (3900, [])
    assert first.test.count_labels(10).tolist() == [100] * 10
    assert first.compute_fingerprint() == repeated.compute_fingerprint() != other.compute_fingerprint()
    assert split_validation(first, 0, None) is first


@pytest.mark.parametrize(("count", "message"), [(15, "multiple of 10"), (4010, "at most 4000")])
def test_unsatisfiable_keep_labels_is_refused(count, message):
    with pytest.raises(UserError, match=message):
        load_dataset(DataOptions(path="demo", keep_labels=count))


def test_validation_split_is_stratified_and_disjoint(create_noise):
    data = load_arrays(images := create_noise(200, 8, 8, 1), [0] * 60 + [1] * 100 + [-1] * 40)
    data = split_validation(data, 3, None)
    assert data.val.count_labels(2).tolist() == [9, 15] and data.summarize()["unlabeled"] == 40
    assert np.array_equal(data.val.pixels, images[[int(name) for name in data.val.names]])
    assert sorted([*hash_images(data.train.pixels), *hash_images(data.val.pixels)]) == sorted(
        hash_images(images)
    )
    assert split_validation(data, 4, None) is data


@pytest.mark.parametrize(("marker", "dtype"), [("NaN", str), ("nan", object), ("<NA>", object)])
def test_missing_value_converted_to_text_is_refused(create_noise, marker, dtype):
    with pytest.raises(UserError, match=f"the label '{marker}' is what"):
        load_arrays(create_noise(3, 8, 8), np.array(["cat", "dog", marker], dtype))
