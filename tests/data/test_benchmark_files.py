import gzip
import hashlib
import os
import pickle
import shutil
import struct
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from triplegan.data import BENCHMARKS, DataOptions, download, load_dataset
from triplegan.utils.errors import UserError

CIFAR_FILES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
ABC_CHECKSUM = f"sha256:{hashlib.sha256(b'abc').hexdigest()}"


def encode_idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()


def write_cifar(directory, images, protocol=None):
    directory.mkdir(parents=True)
    for label, (name, image) in enumerate(zip(CIFAR_FILES, images, strict=True)):
        row = image.transpose(2, 0, 1).reshape(1, -1)
        if protocol:
            (directory / name).write_bytes(pickle.dumps({b"data": row, b"labels": [label % 5]}, protocol))
        else:
            (directory / f"{name}.bin").write_bytes(bytes([label % 5]) + row.tobytes())


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".gz", bytes)])
def test_idx_files_are_loaded(tmp_path, create_noise, suffix, pack):
    images = create_noise(3, 8, 9)
    for prefix, rows in (("train", slice(2)), ("t10k", slice(2, 3))):
        (tmp_path / f"{prefix}-images-idx3-ubyte{suffix}").write_bytes(pack(encode_idx(images[rows])))
        (tmp_path / f"{prefix}-labels-idx1-ubyte{suffix}").write_bytes(
            pack(encode_idx(np.array([4, 1, 4])[rows]))
        )
    data = load_dataset(DataOptions(path=tmp_path))
    assert np.array_equal(np.concatenate([data.train.pixels, data.test.pixels])[..., 0], images)
    assert (data.class_values, data.train.labels.tolist(), data.test.labels.tolist()) == ([1, 4], [1, 0], [1])


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["images-idx3", "labels-idx1"]), st.integers(0, 20), st.integers(0, 255))
@example("images-idx3", 20, 7)
@example("labels-idx1", 9, 7)
@example("images-idx3", 0, 7)
def test_mutated_idx_payload_is_read_and_mutated_header_is_refused(tmp_path_factory, target, offset, value):
    directory = tmp_path_factory.getbasetemp() / "idx"
    directory.mkdir(exist_ok=True)
    originals = {"images-idx3": encode_idx(np.ones((2, 8, 8))), "labels-idx1": encode_idx(np.arange(2))}
    contents = {name: bytearray(content) for name, content in originals.items()}
    offset %= len(contents[target])
    contents[target][offset] = value
    for name, content in contents.items():
        (directory / f"train-{name}-ubyte").write_bytes(content)
    options = DataOptions(path=directory)
    if contents == originals or offset >= (16 if target == "images-idx3" else 8):
        data = load_dataset(options)
        assert data.train.pixels.shape == (2, 8, 8, 1)
        assert [data.class_values[index] for index in data.train.labels] == list(contents["labels-idx1"][8:])
        assert data.train.pixels.tobytes() == contents["images-idx3"][16:]
    else:
        with pytest.raises(UserError):
            load_dataset(options)


@pytest.mark.parametrize("protocol", [None, 2, 4, 5])
def test_cifar_binary_and_pickle_formats_are_loaded(tmp_path, create_noise, protocol):
    write_cifar(tmp_path / "cifar", images := create_noise(6, 32, 32, 3), protocol)
    data = load_dataset(DataOptions(path=tmp_path / "cifar"))
    assert np.array_equal(np.concatenate([data.train.pixels, data.test.pixels]), images)
    assert [data.classes[index] for index in data.train.labels] == [
        "airplane",
        "automobile",
        "bird",
        "cat",
        "deer",
    ]


def test_a_pickle_cannot_call_anything(tmp_path, create_noise):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_cifar(tmp_path / "cifar", create_noise(6, 32, 32, 3), 2)
    (tmp_path / "cifar" / "data_batch_2").write_bytes(pickle.dumps(CreatesDirectory()))
    with pytest.raises(UserError, match=r"data_batch_2.*only arrays"):
        load_dataset(DataOptions(path=tmp_path / "cifar"))
    assert not (tmp_path / "ran").exists()


def test_svhn_label_10_is_digit_0(tmp_path, create_noise):
    images = create_noise(2, 32, 32, 3)
    savemat(tmp_path / "train_32x32.mat", {"X": images.transpose(1, 2, 3, 0), "y": np.array([[3], [10]])})
    data = load_dataset(DataOptions(path=tmp_path))
    assert np.array_equal(data.train.pixels, images)
    assert (data.classes, data.train.labels.tolist()) == (["0", "3"], [1, 0])


def test_full_tiny_imagenet_is_filtered_to_paper_classes(write_images):
    lion, other = "n02129165", "n00000000"
    root = write_images(
        *(f"train/{wnid}/images/0.JPEG" for wnid in (lion, other)), "val/images/1.JPEG", "val/images/2.JPEG"
    )
    (root / "val/val_annotations.txt").write_text(
        f"1.JPEG\t{other}\t0\t0\t7\t7\n2.JPEG\t{lion}\t0\t0\t7\t7\n"
    )
    assert load_dataset(DataOptions(path=root)).classes == [other, lion]
    for number in range(1, 199):
        (root / f"train/n{number:08d}").mkdir()
    data = load_dataset(DataOptions(path=root))
    assert (data.classes, data.test.names) == ([lion], ["val/images/2.JPEG"])


class FlakyHandler(SimpleHTTPRequestHandler):
    """Answers with the server's queued failures first."""

    def do_GET(self):
        if not self.server.failures:
            return super().do_GET()
        self.send_response(self.server.failures.pop(0))
        self.send_header("Content-Length", "100")  # with status 200, a truncated body
        return self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A local HTTP server for tmp_path/site."""
    monkeypatch.setenv("TRIPLEGAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # the delay between retries
    (tmp_path / "site").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(FlakyHandler, directory=tmp_path / "site")) as server:
        server.failures = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def base_url(server):
    return f"http://127.0.0.1:{server.server_port}/"


@pytest.mark.parametrize(("kind", "name"), [("gztar", "c.tar.gz"), ("zip", "c.zip")])
def test_a_benchmark_is_downloaded_once(base_url, tmp_path, create_noise, monkeypatch, kind, name):
    write_cifar(tmp_path / "source" / "cifar-10-batches-py", images := create_noise(6, 32, 32, 3), 2)
    shutil.make_archive(tmp_path / "site" / "c", kind, tmp_path / "source")
    checksum = hashlib.md5((tmp_path / "site" / name).read_bytes()).hexdigest()
    monkeypatch.setitem(BENCHMARKS, "cifar10", (base_url, {name: f"md5:{checksum}"}))
    DataOptions(path="demo", unlabeled="cifar10").download()
    (tmp_path / "site" / name).unlink()
    assert np.array_equal(load_dataset(DataOptions(path="cifar10")).train.pixels, images[:5])


def test_a_failed_download_names_the_files_and_the_cache_directory(base_url, tmp_path, monkeypatch):
    monkeypatch.setitem(BENCHMARKS, "svhn", (base_url, BENCHMARKS["svhn"][1]))
    with pytest.raises(UserError, match=r"cache.svhn.*train_32x32.mat, test_32x32.mat"):
        load_dataset(DataOptions(path="svhn"))


def test_a_wrong_checksum_leaves_no_file(base_url, tmp_path):
    (tmp_path / "site" / "w.bin").write_bytes(b"abc")
    with pytest.raises(UserError, match="checksum"):
        download(base_url + "w.bin", "sha256:" + "0" * 64)
    assert not (tmp_path / "cache" / "w.bin").exists()
    assert download(base_url + "w.bin", ABC_CHECKSUM).read_bytes() == b"abc"


def test_download_retries_and_shows_progress_on_stderr(server, base_url, tmp_path, capsys):
    (tmp_path / "site" / "w.bin").write_bytes(b"abc")
    server.failures = [503, 200]
    assert download(base_url + "w.bin", ABC_CHECKSUM).read_bytes() == b"abc"
    stdout, stderr = capsys.readouterr()
    assert (server.failures, stdout) == ([], "")
    assert "100%" in stderr


def test_truncated_cache_file_is_downloaded_again(base_url, tmp_path):
    (tmp_path / "site" / "w.bin").write_bytes(b"abc")
    download(base_url + "w.bin", ABC_CHECKSUM).write_bytes(b"a")
    assert download(base_url + "w.bin", ABC_CHECKSUM).read_bytes() == b"abc"
